"""Planted truths for `drift`: a year of cases against a model's baseline."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
from scipy.special import expit

from finalsay.audits.core.dataset import ModelSnapshot
from finalsay.registry.state import ModelRecord, ProgramState
from finalsay.scoring.baseline import compute_baseline
from finalsay.scoring.layout import Layout, ModelInput
from tests.audits.planted.harness import Situation, build_situation_test
from tests.support.datasets import make_dataset, make_program

NOISE_FEATURES = [f"x{index}" for index in range(20)]
TOWNS = [f"t{index}" for index in range(80)]
FEATURES = {
    "months_since_late": {"type": "number", "special": [999]},
    "credit_limit": {"type": "number"},
    "income": {"type": "number"},
    "town": {"type": "category"},
    **{name: {"type": "number"} for name in NOISE_FEATURES},
}
LAYOUT = Layout(
    inputs=[
        ModelInput(feature=name, type=definition["type"]) for name, definition in FEATURES.items()
    ],
    columns=[],
)


class Scorecard:
    features = tuple(FEATURES)

    def predict(self, frame):
        return expit(frame.select(pl.col("x0") + pl.col("x1").fill_null(0) / 3).to_numpy()[:, 0])


def generate_cases(rng, row_count):
    return pl.DataFrame(
        {
            "months_since_late": np.where(
                rng.random(row_count) < 0.45, 999.0, rng.integers(0, 80, row_count)
            ),
            "credit_limit": np.where(
                rng.random(row_count) < 0.4, 5000, rng.uniform(0, 5000, row_count)
            ),
            "income": rng.lognormal(10, 0.5, row_count),
            "town": rng.choice(TOWNS, row_count),
            **{name: rng.normal(size=row_count) for name in NOISE_FEATURES},
        }
    )


def convert_to_legacy_baseline(feature_baseline, column):
    """Return `feature_baseline` in the 0.1.0 format: decile edges, with no common values or
    tails.
    """
    if column.dtype == pl.String:
        return feature_baseline
    values = column.to_numpy()
    deciles = np.quantile(values, np.arange(1, 10) / 10, method="lower")
    edges = np.unique(deciles[deciles > values.min()])
    shares = np.bincount(edges.searchsorted(values, "right")) / len(values)
    return type(feature_baseline)(missing=0, edges=edges.tolist(), shares=shares.tolist())


def build_simulator(
    cases_per_month=200,
    training_row_count=3000,
    months=(11, 12),
    use_legacy_baseline=False,
    added_feature=None,
    log_columns=None,
    **changes,
):
    """Return a simulator in which the expressions in `changes` replace features during `months`."""

    def simulate(seed):
        rng = np.random.default_rng(seed)
        program = make_program(features=FEATURES, thresholds=[0.5])
        training, row_count = generate_cases(rng, training_row_count), 12 * cases_per_month
        model_baseline = compute_baseline(LAYOUT, training, Scorecard().predict(training), program)
        if use_legacy_baseline:
            model_baseline.features = {
                name: convert_to_legacy_baseline(feature_baseline, training[name])
                for name, feature_baseline in model_baseline.features.items()
            }
        month = np.repeat(np.arange(1, 13), cases_per_month)
        cases = generate_cases(rng, row_count).with_columns(
            uniform=rng.random(row_count), month=month
        )
        is_changed = pl.col("month").is_in(months)
        cases = cases.with_columns(
            pl.when(is_changed).then(value).otherwise(name).alias(name)
            for name, value in changes.items()
        )
        scores = Scorecard().predict(cases)
        dates = [datetime(2025, month_number, 15, tzinfo=UTC) for month_number in range(1, 13)]
        dataset = make_dataset(
            program,
            features={name: cases[name] for name in FEATURES},
            model_probability=scores,
            model_level=scores >= 0.5,
            final_level=scores >= 0.5,
            decided_at=pl.Series(dates).gather(month - 1),
            office=pl.Series(rng.choice(6, row_count, p=[0.6, 0.2, 0.1, 0.05, 0.03, 0.02])),
            **(log_columns or {}),
        )
        card = {
            "source": "trained",
            "rows": training_row_count,
            "trees": 1,
            "depth": 1,
            "line": 0.5,
        }
        card |= {"features": [], "explainer": "tables", "calibration": {"passed": None}}
        record = ModelRecord("1", 0, dates[0], "test", "", {}, card | {"baseline": model_baseline})
        first_program = make_program(
            features={
                name: definition for name, definition in FEATURES.items() if name != added_feature
            }
        )
        state = ProgramState(
            version=2,
            versions={1: first_program, 2: program},
            applied_at={1: 0, 2: len(months) * cases_per_month},
            models={"1": record},
            active="1",
        )
        return replace(dataset, models=lambda: ModelSnapshot(state, lambda version: Scorecard()))

    return simulate


def read_drifted_features(report):
    """Return the features that an `attention` summary names, "passed" for ended drift, or None."""
    if report.status != "attention":
        return "passed" if "has passed" in report.summary else None
    # The summary may start with a sentence on a trend.
    feature_list = report.summary.partition("was made for, in ")[2].split(". ")[0]
    return set(feature_list.replace(" and ", ", ").split(", "))


def build_situation(description, truth=None, query=None, read=read_drifted_features, **options):
    return Situation(
        "drift",
        description,
        build_simulator(**options),
        read,
        truth,
        query=query or {},
        quick_run_count=3,
    )


def replace_value(name, old_value, new_value):
    return {name: pl.when(pl.col(name) == old_value).then(new_value).otherwise(name)}


SPECIAL_CODE_REPLACED = replace_value(
    "months_since_late", 999, 70 + (10 * pl.col("uniform")).floor()
)
MAXIMUM_INFLATED = replace_value("credit_limit", 5000, 500_000.0)
NULL = pl.lit(None, pl.Float64)
ALL_MONTHS = range(1, 13)

SITUATIONS = [
    build_situation("Nothing changes; 24 features over 12 months"),
    build_situation("Nothing changes; 35 cases a month", cases_per_month=35),
    build_situation("Nothing changes; the model had only 150 rows", training_row_count=150),
    build_situation("Nothing changes; most towns are too rare to be named", training_row_count=650),
    build_situation("Nothing changes; six offices of very unequal size", query={"by": "office"}),
    build_situation("Nothing changes; a baseline from 0.1.0", use_legacy_baseline=True),
    build_situation(
        "45% of cases move from a special code to real values",
        {"months since late"},
        **SPECIAL_CODE_REPLACED,
    ),
    build_situation(
        "40% move from the training maximum to 100 times it", {"credit limit"}, **MAXIMUM_INFLATED
    ),
    build_situation(
        "The special code moves; a baseline from 0.1.0",
        {"months since late"},
        use_legacy_baseline=True,
        **replace_value("months_since_late", 999, 9999.0),
    ),
    build_situation(
        "The maximum moves; a baseline from 0.1.0",
        {"credit limit"},
        use_legacy_baseline=True,
        **MAXIMUM_INFLATED,
    ),
    build_situation(
        "The highest tenth of incomes is sent in cents",
        {"income"},
        income=pl.when(pl.col("income") > 42_000).then(100 * pl.col("income")).otherwise("income"),
    ),
    build_situation(
        "A feed leaves 15% of incomes blank, in the last month only",
        {"income"},
        months=[12],
        income=pl.when(pl.col("uniform") > 0.15).then("income"),
    ),
    build_situation(
        "A fifth of the towns get new codes",
        {"town"},
        town=pl.when(pl.col("town").is_in(TOWNS[:16])).then(pl.col("town") + "b").otherwise("town"),
    ),
    build_situation(
        "Applicants slowly become riskier",
        {"x0", "the predicted risk"},
        months=ALL_MONTHS,
        x0=pl.col("x0") + pl.col("month") / 12,
    ),
    build_situation("A feed broke in March and was mended", "passed", months=[3], income=NULL),
    build_situation(
        "An input was first recorded in July", months=range(1, 7), added_feature="x1", x1=NULL
    ),
    build_situation(
        "An imported log lacks one input",
        months=ALL_MONTHS,
        log_columns={"imported": True},
        x1=NULL,
    ),
    build_situation(
        "An imported log holds only the low risks that were granted",
        months=ALL_MONTHS,
        log_columns={"imported": True, "truncated": True},
        x0=-pl.col("x0").abs(),
    ),
    build_situation(
        "Applicants are riskier, but there are only 36 cases: it must not be called sound",
        read=lambda report: "sound" if report.status == "sound" else None,
        cases_per_month=3,
        months=ALL_MONTHS,
        x0=pl.col("x0") + 0.5,
    ),
]

test_truths = build_situation_test(SITUATIONS)
