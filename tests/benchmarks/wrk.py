"""Generate load with wrk on one core, against a loopback server pinned to another."""

import contextlib
import json
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]


@contextlib.contextmanager
def pin_to_core(core):
    """Pin this process, and any child started within the block, to `core`."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def run_load_test(port, requests, *, connections, seconds, key=""):
    """Send `requests`, which are (path, body) pairs, in a loop.

    Returns the request count, the rate per second, and the median and p99 latency in milliseconds.
    """
    with tempfile.NamedTemporaryFile("w") as file, pin_to_core(LOAD_CORE):
        file.writelines(f"{path}\t{json.dumps(body)}\n" for path, body in requests)
        file.flush()
        command = [
            *("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "20s"),
            *("-H", "Content-Type: application/json", "-H", f"Authorization: Bearer {key}"),
            *("-s", Path(__file__).with_name("load.lua"), f"http://127.0.0.1:{port}"),
            *("--", file.name, uuid.uuid4().hex[:8]),
        ]
        result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    if result["errors"]:
        raise SystemExit(f"{result['errors']} of {result['requests']} requests failed.")
    return result


def build_assessment_requests(table):
    """Return a request for each row of `table`. load.lua replaces "#" with a unique case ID."""
    return [
        (
            "/v1/programs/bench/assessments",
            {
                "case_id": "#",
                "counselor": f"k{index % 50}",
                "office": f"o{index % 6}",
                "features": row,
            },
        )
        for index, row in enumerate(table.to_dicts())
    ]
