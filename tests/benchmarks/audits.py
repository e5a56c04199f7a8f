"""Time each audit that fits no lasso, and the monitors, on a large simulated log.

    python -m tests.benchmarks.audits [--rows N] [--seed N] [--fairlearn PYTHON] [AUDIT ...]

The unsplit audit is timed with an empty dataset cache, as in a new process. The splits run after
it and reuse the cache, as they would in a running server. The log has no hosted model, so drift
skips its comparison with the baseline, whose sample has a fixed size.
`--fairlearn` names the Python of an environment that has Fairlearn.
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from finalsay.analytics.staff import ANSWER_SCHEMA, StaffRecords
from finalsay.audits.catalog import AUDITS
from finalsay.monitoring.monitors import replay_monitors
from tests.support.datasets import NOW, compute_audit, make_dataset, make_program, simulate_columns

FEATURES = {f"n{i}": {"type": "number"} for i in range(10)} | {
    f"b{i}": {"type": "boolean"} for i in range(20)
}
SCENARIOS = {
    "every outcome seen": {"observed": "always"},
    "denials hidden, each case judged about three times": {"observed": "granted", "repeats": 3},
    "denials hidden, 3% lottery": {"observed": "granted", "lottery": 0.03},
    "the same, with arms drawn by case": {"observed": "granted", "lottery": 0.03, "unit": "case"},
}
SPLITS = (None, "region", "month", "counselor")
# With its causes given, this audit fits no lasso.
PARAMETERS = {"confidence-by-overlap": {"causes": "n0,n1,n2,b0,b1,b2,b3"}}
AUDIT_NAMES = [name for name, entry in AUDITS.items() if entry.cost != "fit" or name in PARAMETERS]
DAYS = 730


def generate_log(
    row_count, observed, repeats=None, lottery=0.0, unit="counselor", counselors=400, seed=0
):
    """Return a simulated dataset of about `row_count` rows over `DAYS` days."""
    experiment = {"unit": unit, "arms": {"a": {"explain": False}, "b": {}}}
    program = make_program(observed, groups=["region"], features=FEATURES, experiment=experiment)
    case_count = repeats and row_count // repeats
    columns = simulate_columns(
        program, seed, counselors, row_count // counselors, case_count, lottery=lottery
    )
    # A log has one row for a counselor on a case.
    pairs = pl.DataFrame({name: columns[name] for name in ("counselor", "case")})
    distinct_indices = pairs.to_struct().is_first_distinct().arg_true().to_numpy()
    rng, distinct_count = np.random.default_rng([seed, 1]), len(distinct_indices)
    # Shuffle, because concurrent counselors' rows are interleaved in a real log.
    shuffled = rng.permutation(distinct_indices)
    columns = {name: values[shuffled] for name, values in columns.items()}
    columns["case"] = columns["case"] if repeats else np.arange(distinct_count)
    features = {
        name: rng.normal(size=distinct_count)
        if name[0] == "n"
        else rng.random(distinct_count) < 0.3
        for name in FEATURES
    }
    counselor_ids = columns["counselor"].cast(pl.Int64)
    start_microseconds = int((NOW - timedelta(DAYS)).timestamp() * 1e6)
    names = pl.Series(list(FEATURES), dtype=pl.Categorical)
    factors = (
        rng.integers(30, size=(distinct_count, 1))
        + np.arange(6) * rng.integers(1, 6, (distinct_count, 1))
    ) % 30
    log = make_dataset(
        program,
        groups={
            "region": pl.Series(["north", "east", "south", "west"])[
                rng.integers(4, size=distinct_count)
            ]
        },
        features=features,
        arm=((pl.Series(columns["case"]) if unit == "case" else counselor_ids) % 2).replace_strict(
            {0: "a", 1: "b"}
        ),
        office=(counselor_ids % 20).cast(pl.String),
        decided_at=start_microseconds
        + np.arange(distinct_count) * (DAYS * 86_400_000_000 // distinct_count),
        factors=names[factors.ravel()].reshape((distinct_count, 6)).arr.to_list(),
        **columns,
    )
    staff = StaffRecords(counselor_ids, {}, _generate_answers(counselors, rng))
    return replace(log, staff=lambda: staff)


def _generate_answers(counselor_count, rng):
    """Return one questionnaire answer for each counselor, dated at the end of the log."""
    columns = {"confidence": rng.integers(1, 6, counselor_count)}
    columns |= {name: rng.random(counselor_count) for name in ("own_accuracy", "changed")}
    columns["trust"] = rng.integers(2, size=counselor_count)
    counselor_ids = np.arange(counselor_count)
    return (
        pl.DataFrame({"who": counselor_ids, "position": counselor_ids, **columns})
        .with_columns(recorded_at=NOW, answered_at=NOW, erased=False)
        .select(list(ANSWER_SCHEMA))
        .cast(ANSWER_SCHEMA)
    )


def measure_seconds(function):
    """Call `function` and return its wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall, time.process_time() - cpu


def run_audit_to_json(name, log, by):
    return compute_audit(name, log, by=by, **PARAMETERS.get(name, {})).model_dump_json()


def list_runs(name, log):
    """Return a callable for each of `SPLITS`, or None where the split is unsupported or skipped."""
    if name == "monitors":
        return [partial(replay_monitors, log, NOW), None, None, None]
    skipped_splits = {
        "fairness": [None],
        "counselors": SPLITS[1:],
        "perception": ["region", "counselor"],
    }
    if log.program.experiment.unit == "case":
        # The permutation test runs thousands of times for each group, which takes minutes in total.
        skipped_splits["confidence-by-overlap"] = SPLITS[1:]
    return [
        None if by in skipped_splits.get(name, ()) else partial(run_audit_to_json, name, log, by)
        for by in SPLITS
    ]


def time_audits(row_count, seed, names):
    warm_up_log = generate_log(8_000, "always", seed=seed)
    for name in names:
        # Warm up, to exclude import time.
        next(filter(None, list_runs(name, warm_up_log)))()
    for scenario, settings in SCENARIOS.items():
        log = generate_log(row_count, **settings, seed=seed)
        print(f"\n{log.rows.height:,} rows, 400 counselors; {scenario}")
        print(f"{'wall (processor) s':22}" + "".join(f"{by or 'no split':>15}" for by in SPLITS))
        for name in names:
            log.memo.clear()
            cells = [
                "{:.2f} ({:.2f})".format(*measure_seconds(run)) if run else ""
                for run in list_runs(name, log)
            ]
            print(f"{name:22}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def compare_with_fairlearn(python, seed, row_count=100_000, resamples=20):
    """Print the CPU time of the fairness audit and of Fairlearn's bootstrap on the same rows."""
    log = generate_log(row_count, "always", seed=seed)
    audit_seconds = min(
        measure_seconds(partial(run_audit_to_json, "fairness", replace(log, memo={}), "region"))[1]
        for _ in range(3)
    )
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "rows.csv")
        log.rows.select("outcome", "final_level", region="group:region").write_csv(table_path)
        peer_command = [
            python,
            Path(__file__).with_name("audits_fairlearn.py"),
            table_path,
            str(resamples),
        ]
        peer_seconds = float(
            subprocess.run(peer_command, check=True, stdout=subprocess.PIPE).stdout
        )
    print(f"\nGrouped error rates with intervals, {log.rows.height:,} rows")
    print(f"Fairlearn, {resamples} resamples: {peer_seconds:.1f} s")
    print(
        f"The whole fairness audit: {audit_seconds:.3f} s, {peer_seconds / audit_seconds:.0f} "
        "times as fast"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audits", nargs="*", default=[*AUDIT_NAMES, "monitors"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fairlearn", metavar="PYTHON")
    options = parser.parse_args()
    time_audits(options.rows, options.seed, options.audits)
    if options.fairlearn:
        compare_with_fairlearn(options.fairlearn, options.seed)
