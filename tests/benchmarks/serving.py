"""Compare HTTP throughput and latency with KServe, with both pinned to the same core.

    python -m tests.benchmarks.serving --peer PYTHON [--sizes large small] [--stores ...]

PostgreSQL shares that core too. Every finalsay request has a key, validation, six factors and a
durable commit.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from finalsay.client import Client
from finalsay.settings import Settings
from tests.benchmarks import world
from tests.benchmarks.wrk import (
    LOAD_CORE,
    SERVER_CORE,
    build_assessment_requests,
    pin_to_core,
    run_load_test,
)
from tests.support.postgres import Postgres, find_free_port
from tests.support.processes import ServerProcess

ROUND_COUNT = 7


def run_round(port, concurrent_requests, serial_requests, seconds, key=""):
    """Run `concurrent_requests` on 32 connections, then `serial_requests` on one."""
    concurrent_result = run_load_test(
        port, concurrent_requests, connections=32, seconds=seconds, key=key
    )
    serial_result = run_load_test(port, serial_requests, connections=1, seconds=1, key=key)
    return concurrent_result | {
        "serial_median": serial_result["median"],
        "serial_request_count": serial_result["requests"],
    }


def print_results(name, rounds, peer_rounds):
    """Print medians over `rounds`. Each ratio is to the peer's result in the same round."""
    rate, median_ms, p99, serial_ms = (
        median(result[metric] for result in rounds)
        for metric in ("rate", "median", "p99", "serial_median")
    )
    ratios = [
        result["rate"] / peer_result["rate"]
        for result, peer_result in zip(rounds, peer_rounds, strict=False)
    ]
    ratio = f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})" if ratios else ""
    print(
        f"  {name:24}{rate:6.0f}/s {ratio:18} median {median_ms:5.1f} ms  p99 {p99:5.1f} ms  "
        f"one caller {serial_ms:4.2f} ms",
        flush=True,
    )


@contextlib.contextmanager
def start_kserve(python, model, directory):
    """Start KServe on loopback and yield its port."""
    (directory / "model.json").write_bytes(model)
    port, script = find_free_port(), Path(__file__).with_name("peer_kserve.py")
    with pin_to_core(SERVER_CORE):
        process = subprocess.Popen([python, script, directory / "model.json", str(port)])
    try:
        for _ in range(600):
            with contextlib.suppress(httpx.TransportError):
                httpx.get(f"http://127.0.0.1:{port}/v1/models/bench")
                break
            time.sleep(0.1)
        yield port
    finally:
        process.terminate()
        process.wait()


def measure_assessments(server, key, table, seconds):
    return run_round(
        server.port,
        build_assessment_requests(table),
        build_assessment_requests(table),
        seconds,
        key,
    )


def measure_decisions(server, key, table, seconds):
    """Measure one round of decisions.

    An assessment is decided once, so each round creates its own.
    """
    case = {"counselor": "k1", "office": "o1"}
    run_id, rows = uuid.uuid4().hex[:8], table.to_dicts()
    with Client(server.url, key) as client:
        requests = [
            (
                f"/v1/programs/bench/assessments/{assessment.id}/decision",
                {"level": "high", "confidence": 4},
            )
            for batch_index in range(3 + 7 * seconds)
            for assessment in client.program("bench").assess_batch(
                case | {"case_id": f"{run_id}-{batch_index}-{index}", "features": row}
                for index, row in enumerate(rows)
            )
        ]
    serial_count = 3 * len(rows)
    result = run_round(server.port, requests[serial_count:], requests[:serial_count], seconds, key)
    if (
        result["requests"] > len(requests) - serial_count
        or result["serial_request_count"] > serial_count
    ):
        raise SystemExit("Ran out of open assessments.")
    return result


def measure_client(store, server, key, table):
    """Print the Python client's latency for single calls and its throughput for batches."""
    rows = table.to_dicts()
    with Client(server.url, key) as client, pin_to_core(LOAD_CORE):
        bench, start = client.program("bench"), time.perf_counter()
        for index, row in enumerate(rows):
            bench.assess(f"one-{index}", row, counselor="k1", office="o1")
        batch_start = time.perf_counter()
        for batch_index in range(5):
            bench.assess_batch(
                {
                    "case_id": f"{batch_index}-{index}",
                    "counselor": "k1",
                    "office": "o1",
                    "features": row,
                }
                for index, row in enumerate(rows)
            )
        seconds_per_call = (batch_start - start) / len(rows)
        rate = 5 * len(rows) / (time.perf_counter() - batch_start)
    print(
        f"  client, {store}: {seconds_per_call * 1000:.2f} ms a call; in batches, {rate:.0f} "
        "cases/s"
    )


@contextlib.contextmanager
def start_finalsay(store, size, model, directory):
    """Start a finalsay server on `SERVER_CORE`, and yield it with an admin's key."""
    with contextlib.ExitStack() as stack:
        with pin_to_core(SERVER_CORE):
            url = (
                stack.enter_context(Postgres(durable=True)).build_url()
                if store != "sqlite"
                else None
            )
        settings = Settings(home=directory / store, database_url=url)
        key = world.install_program(settings, size, model)
        with pin_to_core(SERVER_CORE):
            server = stack.enter_context(ServerProcess(settings))
        yield server, key


def compare_servers(size, options, directory, stack):
    """Run every server in each round, because a shared machine's speed varies over time."""
    model, table = world.train_model_file(size), world.generate_cases(size, 1000, seed=7)
    benchmarks, servers = {}, {}
    if options.peer:
        port = stack.enter_context(start_kserve(options.peer, model, directory))
        requests = [("/v1/models/bench:predict", {"instances": [row]}) for row in table.to_dicts()]
        benchmarks["KServe"] = partial(run_round, port, requests, requests)
    for store in options.stores:
        servers[store] = stack.enter_context(start_finalsay(store, size, model, directory))
        benchmarks[f"assessments, {store}"] = partial(measure_assessments, *servers[store], table)
        benchmarks[f"decisions, {store}"] = partial(measure_decisions, *servers[store], table)
    results = {name: [] for name in benchmarks}
    for _ in range(1 + ROUND_COUNT):
        for name, benchmark in benchmarks.items():
            results[name].append(benchmark(options.seconds))
    # The first round warms up.
    for name, rounds in results.items():
        print_results(name, rounds[1:], results.get("KServe", [])[1:] if name != "KServe" else [])
    for store, served in servers.items():
        measure_client(store, *served, table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the Python of an environment with KServe and XGBoost")
    parser.add_argument("--sizes", nargs="+", default=list(world.MODEL_SIZES))
    parser.add_argument("--stores", nargs="*", default=["sqlite", "postgresql"])
    parser.add_argument("--seconds", type=int, default=2, help="of load in each round")
    options = parser.parse_args()
    for size in options.sizes:
        print(f"\n{size} model: {world.MODEL_SIZES[size]}", flush=True)
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
            compare_servers(size, options, Path(name), stack)


if __name__ == "__main__":
    main()
