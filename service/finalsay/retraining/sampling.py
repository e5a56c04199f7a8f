"""Sample ledger cases that represent all applicants."""

from collections.abc import Iterable

import polars as pl

from finalsay.retraining.decided_cases import DecidedCases
from finalsay.scoring.card import CaseSample

_MAX_SAMPLE_SIZE = 20_000
IS_TRUNCATED = pl.col("truncated")


def filter_representative(
    cases: DecidedCases, rows: pl.DataFrame, inputs: Iterable[str]
) -> pl.DataFrame:
    """Drop rows from truncated logs and from before the program recorded all of `inputs`."""
    return rows.filter(
        ~IS_TRUNCATED, pl.col("position") > cases.state.find_features_start_position(inputs)
    )


def load_case_sample(cases: DecidedCases, rows: pl.DataFrame) -> CaseSample:
    """Load the features, outcomes and groups of `rows`."""
    return CaseSample(cases.load_features(rows), rows["outcome"], cases.load_groups(rows))


def draw_case_sample(cases: DecidedCases, rows: pl.DataFrame) -> CaseSample:
    """Load a reproducible random sample of at most `_MAX_SAMPLE_SIZE` of `rows`."""
    return load_case_sample(
        cases, rows.sample(min(_MAX_SAMPLE_SIZE, rows.height), seed=0).sort("position")
    )
