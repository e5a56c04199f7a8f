"""Measure request latency while a simulated log and its outcomes are imported concurrently.

    python -m tests.benchmarks.importing [--rows 1000000] [--store sqlite postgresql]

Each of a few counselors assesses and decides one case after another, through a real server.
"""

import argparse
import contextlib
import itertools
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from finalsay.settings import Settings
from tests.benchmarks import world
from tests.benchmarks.scale import time_command, write_log
from tests.support.postgres import Postgres
from tests.support.processes import ServerProcess

COUNSELOR_COUNT = 4
THINK_TIME_SECONDS = 0.1
_case_numbers = itertools.count()


def decide_until_stopped(url, key, counselor, stop_event):
    """Assess and decide cases until `stop_event` is set, without retries.

    Returns the status code and the seconds of each request.
    """
    features, results = world.generate_cases("large", 1).row(0, named=True), []
    base, headers = f"{url}/v1/programs/bench", {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=base, headers=headers, timeout=120, trust_env=False) as client:

        def post_timed(path, body):
            response = client.post(path, json=body)
            results.append((response.status_code, response.elapsed.total_seconds()))
            return response

        while not stop_event.wait(THINK_TIME_SECONDS):
            case = {
                "case_id": f"live-{next(_case_numbers)}",
                "counselor": counselor,
                "office": "o1",
            }
            assessment = post_timed("/assessments", case | {"features": features})
            if assessment.is_success:
                decision = {"level": "high", "confidence": 3}
                post_timed(f"/assessments/{assessment.json()['id']}/decision", decision)
    return results


def measure_latency_during(server, key, job):
    """Run `job` while counselors decide cases, and print their statuses and latencies."""
    stop_event = threading.Event()
    with ThreadPoolExecutor(COUNSELOR_COUNT) as pool:
        futures = [
            pool.submit(decide_until_stopped, server.url, key, f"k{number}", stop_event)
            for number in range(COUNSELOR_COUNT)
        ]
        try:
            job()
        finally:
            stop_event.set()
    statuses, seconds = zip(
        *(result for future in futures for result in future.result()), strict=True
    )
    p50, p99, maximum = np.percentile(seconds, [50, 99, 100])
    print(f"    {dict(Counter(statuses))}, p50 {p50:.3f} s, p99 {p99:.3f} s, max {maximum:.3f} s")


def benchmark_store(store, log_path, outcomes_path, model):
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = (
            stack.enter_context(Postgres(durable=True)).build_url()
            if store == "postgresql"
            else None
        )
        settings = Settings(home=home, database_url=url)
        key = world.install_program(settings, "large", model)
        server = stack.enter_context(ServerProcess(settings))
        for name in ("warming up", "alone"):
            print(f"  {name}")
            measure_latency_during(server, key, lambda: time.sleep(5))
        measure_latency_during(
            server, key, lambda: time_command(settings, "import", "bench", log_path)
        )
        measure_latency_during(
            server, key, lambda: time_command(settings, "outcomes", "bench", outcomes_path)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    stores = ["sqlite", "postgresql"]
    parser.add_argument("--store", nargs="+", choices=stores, default=stores)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        log_path, outcomes_path = Path(directory, "log.csv"), Path(directory, "outcomes.csv")
        write_log(log_path, options.rows)
        every_tenth_row = (
            pl.scan_csv(log_path).select("case_id", ~pl.col("outcome")).gather_every(10)
        )
        every_tenth_row.sink_csv(outcomes_path)
        model = world.train_model_file("large")
        for store in options.store:
            print(f"\n{options.rows:,} rows on {store}", flush=True)
            benchmark_store(store, log_path, outcomes_path, model)


if __name__ == "__main__":
    main()
