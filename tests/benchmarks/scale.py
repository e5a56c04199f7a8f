"""Time the commands and the server on simulated logs of several sizes.

    python -m tests.benchmarks.scale [--rows 1000 1000000] [--store sqlite] [--size small]

Times are wall seconds. A command's memory is its peak; the server's is the peak of all its
processes together, with shared pages counted once.
"""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from finalsay.audits.catalog import AUDITS
from finalsay.client import Client
from finalsay.settings import Settings
from tests.benchmarks import world
from tests.benchmarks.wrk import build_assessment_requests, run_load_test
from tests.support.postgres import Postgres
from tests.support.processes import COMMAND, ServerProcess, build_environment

# Every audit that fits no lasso, with what it needs.
QUERIES = {name: {} for name, audit in AUDITS.items() if audit.cost != "fit"} | {
    "fairness": {"by": "region"},
    "confidence-by-overlap": {"causes": "n0,n1,n2,b0,b1,b2,b3"},
}
CHUNK_SIZE = 500_000


def write_log(path, row_count, size="large", seed=2):
    """Write a simulated decision log of `row_count` rows to the CSV file at `path`."""
    with Path(path).open("wb") as stream:
        for start in range(0, row_count, CHUNK_SIZE):
            row_indices = np.arange(start, min(start + CHUNK_SIZE, row_count))
            chunk = add_log_columns(
                world.generate_cases(size, len(row_indices), start),
                row_indices,
                row_count,
                seed + start,
            )
            chunk.write_csv(stream, include_header=not start)


def add_log_columns(table, row_indices, total_row_count, seed):
    """Return the cases in `table` with simulated advice, decisions and outcomes."""
    rng, row_count = np.random.default_rng([seed, 1]), table.height
    risk = 1 / (1 + np.exp(-table["n0"].to_numpy() - 0.5 * table["n1"].to_numpy()))
    initial_probability = np.clip(risk + rng.normal(scale=0.2, size=row_count), 0, 1)
    counselor = rng.integers(400, size=row_count)
    factor_lists = ["|".join(rng.choice(table.columns[:30], 6, replace=False)) for _ in range(500)]
    timestamps = datetime(2025, 1, 1, tzinfo=UTC).timestamp() + row_indices * (
        365 * 86_400 / total_row_count
    )
    return table.with_columns(
        case_id=pl.format("case-{}", pl.Series(row_indices)),
        counselor=pl.format("k{}", pl.Series(counselor)),
        office=pl.format("o{}", pl.Series(counselor % 20)),
        arm=pl.Series(["control", "shown"])[counselor % 2],
        region=pl.Series(["north", "east", "south", "west"])[rng.integers(4, size=row_count)],
        model_probability=risk.round(4),
        initial_probability=initial_probability.round(2),
        final_probability=((initial_probability + risk) / 2).round(2),
        confidence=rng.integers(1, 6, size=row_count),
        factors=pl.Series(factor_lists)[rng.integers(500, size=row_count)],
        seconds=rng.lognormal(3, size=row_count).round(1),
        decided_at=pl.from_epoch(pl.Series(timestamps.astype(np.int64))),
        outcome=rng.random(row_count) < risk,
    )


def time_command(settings, *arguments, label=None, run_count=1):
    """Run a finalsay command, and print its median wall time and peak memory.

    GNU time measures the peak, because a child's own counter starts at its parent's value.
    """
    timed_command = ["/usr/bin/time", "-f", "%e %M", *COMMAND, *map(str, arguments)]
    measurements = []
    for _ in range(run_count):
        process = subprocess.run(
            timed_command, env=build_environment(settings), capture_output=True, text=True
        )
        if process.returncode:
            raise SystemExit(process.stderr)
        measurements.append([float(field) for field in process.stderr.split()[-2:]])
    seconds, kilobytes = statistics.median_low(measurements)
    label = label or " ".join(Path(part).name for part in arguments)
    print(f"  {label:44}{seconds:7.2f} s {kilobytes / 1e6:6.2f} GB", flush=True)


def measure_seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def read_memory_kilobytes(pid):
    """Return the proportional set size of process `pid` and its descendants, in kilobytes."""
    total = 0
    with contextlib.suppress(OSError, IndexError):
        total = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(read_memory_kilobytes, children.read_text().split()))
    return total


@contextlib.contextmanager
def report_peak_memory(pid):
    """Sample the memory of process `pid` during the block, and print the peak."""
    samples, stop_event = [], threading.Event()

    def sample_memory():
        while not stop_event.wait(0.5):
            samples.append(read_memory_kilobytes(pid))

    threading.Thread(target=sample_memory, daemon=True).start()
    yield
    stop_event.set()
    print(f"  the server's memory {max(samples, default=0) / 1e6:.2f} GB", flush=True)


def time_audits_over_http(server, key, size, run_count):
    """Print each audit's time over HTTP. A new decision before each run defeats the cache."""
    case, case_numbers = world.generate_cases(size, 1).row(0, named=True), iter(range(10**6))
    with Client(server.url, key, timeout=600) as client:
        bench = client.program("bench")

        def time_warm_run(name, query):
            assessment = bench.assess(
                f"live-{next(case_numbers)}", case, counselor="k1", office="o1"
            )
            bench.decide(assessment, "high", 3)
            return measure_seconds(bench.audit, name, **query)

        for name, query in QUERIES.items():
            line = f"  GET {name:24} first {measure_seconds(bench.audit, name, **query):6.2f} s"
            for label, split in (("warm", {}), ("by counselor", {"by": "counselor"})):
                seconds = statistics.median(
                    time_warm_run(name, query | split) for _ in range(run_count)
                )
                line += f", {label} {seconds:5.2f} s"
            print(line, flush=True)


def measure_throughput_during_audits(server, key, size):
    """Print the assessment throughput without and with concurrent audits."""
    requests = build_assessment_requests(world.generate_cases(size, 1000, seed=7))
    with Client(server.url, key, timeout=600) as client:
        audit, stop_event = client.program("bench").audit, threading.Event()

        def audit_until_stopped():
            for _ in range(1000):
                if not stop_event.is_set():
                    audit("performance")

        run_load_test(server.port, requests, connections=32, seconds=2, key=key)
        baseline = run_load_test(server.port, requests, connections=32, seconds=10, key=key)
        auditor = threading.Thread(target=audit_until_stopped)
        auditor.start()
        with_audits = run_load_test(server.port, requests, connections=32, seconds=10, key=key)
        stop_event.set()
        auditor.join()
    for name, result in (("alone", baseline), ("beside audits", with_audits)):
        print(f"  assessing {name:14}{result['rate']:6.0f}/s, p99 {result['p99']:5.1f} ms")


def benchmark_log_size(settings, directory, row_count, options):
    key = world.install_program(settings, options.size, world.train_model_file(options.size))
    run_count = 3 if row_count <= 1_000_000 else 1
    write_log(directory / "log.csv", row_count, options.size, options.seed)
    time_command(settings, "import", "bench", directory / "log.csv")
    time_command(settings, "verify")
    time_command(
        settings, "audit", "bench", "reliance", label="the first audit, which makes the cache"
    )
    time_command(settings, "check", "bench", label="the first check, which reads every feature")
    for name, query in QUERIES.items():
        flags = [f"--{option}={value}" for option, value in query.items()]
        time_command(
            settings, "audit", "bench", name, *flags, label=f"audit {name}", run_count=run_count
        )
    time_command(settings, "verify", label="verify, with the cache")
    time_command(settings, "export", "bench", "--out", directory / "out.parquet")
    with ServerProcess(settings) as server:
        with report_peak_memory(server.process.pid):
            time_audits_over_http(server, key, options.size, run_count)
        measure_throughput_during_audits(server, key, options.size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 1_000_000])
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument(
        "--size", choices=list(world.MODEL_SIZES), default="small", help="of the model"
    )
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    for row_count in options.rows:
        print(f"\n{row_count:,} decisions on {options.store}", flush=True)
        with contextlib.ExitStack() as stack:
            directory, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
            if options.store == "postgresql":
                url = stack.enter_context(Postgres(durable=True)).build_url()
            benchmark_log_size(
                Settings(home=directory / "home", database_url=url), directory, row_count, options
            )


if __name__ == "__main__":
    main()
