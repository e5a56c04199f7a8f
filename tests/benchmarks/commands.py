"""Time commands on small simulated data, against their latency targets.

    python -m tests.benchmarks.commands [--runs 5]

Times are the median wall seconds and processor seconds of whole commands, after one untimed run.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from finalsay.audits.catalog import AUDITS
from finalsay.demo.building import build
from finalsay.settings import Settings
from tests.benchmarks import scale, world
from tests.support.processes import run_cli

SMALL_LOG_COMMANDS = [
    "programs",
    "verify",
    "check bench",
    "rows bench --out rows.csv",
    "export bench --out export.csv",
    "audit bench reliance --json",
    *(
        f"audit bench {audit.name}{' --by region' * audit.needs_split}"
        for audit in AUDITS.values()
        if audit.cost == "quick"
    ),
]


def generate_wide_table(row_count, column_count=1000):
    """Return a table with `column_count` columns of five types, and a boolean outcome `y`."""
    rng = np.random.default_rng(0)
    generators = [
        lambda: rng.normal(size=row_count).round(3),
        lambda: rng.integers(100, size=row_count),
        lambda: pl.Series(["north", "east", "south", "west"])[rng.integers(4, size=row_count)],
        lambda: pl.Series(rng.integers(18_000, 20_000, size=row_count)).cast(pl.Date),
        lambda: rng.random(row_count) < 0.3,
    ]
    table = {f"c{index}": generators[index % len(generators)]() for index in range(column_count)}
    return pl.DataFrame(table | {"y": rng.random(row_count) < 0.3})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    run_count = parser.parse_args().runs
    # Installed packages have bytecode, so let the warm-up run write it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def time_command(settings, command, target, options=""):
        wall, cpu = [], []
        for _ in range(run_count + 1):
            start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
            process = run_cli(settings, *f"{command} {options}".split(), check=False, cwd=directory)
            assert process.returncode == 0 or (command, process.returncode) == ("check bench", 3), (
                process
            )
            wall.append(time.perf_counter() - start)
            cpu.append(sum(os.times()[2:4]) - cpu_start)
        wall, cpu = statistics.median(wall[1:]), statistics.median(cpu[1:])
        verdict = f"{'under' if wall < target else 'OVER'} {target} s"
        print(f"  {command:40}{wall:6.2f} s, processor {cpu:5.2f} s  {verdict}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        small, demo = Settings(home=directory / "small"), Settings(home=directory / "demo")
        world.install_program(small, "large", world.train_model_file("large"))
        scale.write_log(directory / "log.csv", 1000)
        run_cli(small, "import", "bench", directory / "log.csv")
        print("A thousand decisions")
        for command in SMALL_LOG_COMMANDS:
            time_command(small, command, 1)

        build(demo)
        print("The demo")
        for program in ("jobseekers", "credit"):
            time_command(demo, f"report {program}", 4, "--out report.html")

        print("A thousand columns")
        init_options = "--outcome y --grants low --observed always --out wide.toml --force"
        for row_count in (2000, 20_000):
            table = generate_wide_table(row_count)
            for file_format in ("csv", "parquet"):
                getattr(table, f"write_{file_format}")(
                    directory / f"{row_count}-rows.{file_format}"
                )
                time_command(small, f"init {row_count}-rows.{file_format}", 5, init_options)


if __name__ == "__main__":
    main()
