"""Find the features that the model and the counselors weigh, and how outcomes go with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.discretion import is_discretionary
from finalsay.audits.core.rows import Rows
from finalsay.model_guide.outcome_rates import (
    MIN_EFFECTIVE_CASES,
    compute_outcome_weights,
)
from finalsay.program import Program
from finalsay.schemas.model_guide import CounselorFeature, WeighedFeature
from finalsay.stats.arrays import BoolArray, Codes, Floats

MAX_WEIGHED_COUNT = 8
MAX_COUNSELOR_FEATURE_COUNT = 5
_MAX_SAMPLE_SIZE = 50_000
_MAX_CATEGORY_COUNT = 10
_SCORE_STRATUM_COUNT = 40
_SCREEN_ALPHA = 0.05
_OUTCOME_Z_SCORE = 2.58
_SIMILAR_DIFFERENCE = 0.05


class _Difference(NamedTuple):
    value: float
    error: float


def list_weighed_features(rows: Rows) -> list[WeighedFeature]:
    """Return the features that are most often among the model's factors."""
    factors = rows.get_series("factors").drop_nulls()
    names = factors.list.explode(empty_as_null=False).cast(pl.String)
    counts = sorted(names.value_counts().rows(), key=lambda count: (-count[1], count[0]))
    return [
        WeighedFeature(
            feature=name,
            label=rows.program.get_feature_label(name),
            cases=round(100 * count / len(factors)),
        )
        for name, count in counts[:MAX_WEIGHED_COUNT]
    ]


def list_counselor_features(rows: Rows) -> list[CounselorFeature]:
    """Return the splits that go most with overrides at equal score, by a Bonferroni screen.

    The program's groups are omitted, so that the guide never gives a reason to weigh one.
    """
    program, rows = rows.program, rows.sample(_MAX_SAMPLE_SIZE)
    names = [name for name in program.features if name not in program.groups]
    if not (names and len(rows)):
        return []
    scores = np.nan_to_num(rows["model_probability"]) * _SCORE_STRATUM_COUNT
    strata = scores.astype(np.intp) * len(program.levels) + rows["model_level"]
    adjustments = np.sign(rows["final_level"] - rows["model_level"]).astype(float)
    is_free = (is_discretionary(rows) & ~is_automatic(rows)).astype(float)
    features = rows.load_features(names)
    candidates = [
        (difference.value / difference.error, name, value, indicator, has_value)
        for name in names
        for has_value in [features[name].is_not_null().to_numpy()]
        for value, indicator in _iter_splits(program, features[name])
        if (difference := _estimate_difference(adjustments, indicator, strata, is_free * has_value))
    ]
    min_z_score = -ndtri(_SCREEN_ALPHA / 2 / max(len(candidates), 1))
    weights, selected = compute_outcome_weights(rows), dict[str, CounselorFeature]()
    for z_score, name, value, indicator, has_value in sorted(
        candidates, key=lambda candidate: -abs(candidate[0])
    ):
        if abs(z_score) > min_z_score and name not in selected:
            outcome = rows["outcome"].astype(float)
            difference = _estimate_difference(outcome, indicator, strata, weights * has_value)
            selected[name] = CounselorFeature(
                feature=name,
                label=program.get_feature_label(name),
                value=value,
                above=program.features[name].type == "number",
                counselors="higher" if z_score > 0 else "lower",
                outcomes=_classify_difference(difference) if difference else None,
                difference=round(100 * difference.value) if difference else None,
            )
    return list(selected.values())[:MAX_COUNSELOR_FEATURE_COUNT]


def _iter_splits(
    program: Program, values: pl.Series
) -> Iterator[tuple[bool | float | str, BoolArray]]:
    """Yield the value and the flags of each two-way split of a feature."""
    feature, present = program.features[values.name], values.drop_nulls()
    if feature.type == "number":
        quantities = present.filter(~present.is_in(feature.special))
        if (median := quantities.quantile(0.5, "lower")) is not None:
            is_above = (values > median) & ~values.is_in(feature.special)
            yield median, is_above.fill_null(False).to_numpy()
        return
    counts = sorted(present.alias("value").value_counts().rows(), key=lambda row: (-row[1], row[0]))
    common_values = [value for value, _ in counts[:_MAX_CATEGORY_COUNT]]
    for value in [True] if feature.type == "boolean" else common_values:
        yield value, values.eq_missing(value).to_numpy()


def _estimate_difference(
    values: Floats, indicator: BoolArray, strata: Codes, weights: Floats
) -> _Difference | None:
    """Return the weighted within-stratum slope of `values` on `indicator`, with its HC0 error."""
    sizes = np.bincount(strata, weights).clip(min=1e-12)
    centered_flags, centered_values = (
        column - (np.bincount(strata, weights * column) / sizes)[strata]
        for column in (indicator, values)
    )
    smaller_side = min(np.count_nonzero(weights[side]) for side in (indicator, ~indicator))
    if smaller_side < MIN_EFFECTIVE_CASES or (spread := weights @ centered_flags**2) < 1:
        return None
    slope = weights @ (centered_flags * centered_values) / spread
    influence = weights * centered_flags * (centered_values - slope * centered_flags) / spread
    error = float(np.sqrt(influence @ influence))
    return _Difference(float(slope), error) if error else None


def _classify_difference(difference: _Difference) -> str:
    margin = _OUTCOME_Z_SCORE * difference.error
    if abs(difference.value) > margin:
        return "higher" if difference.value > 0 else "lower"
    return "similar" if abs(difference.value) + margin < _SIMILAR_DIFFERENCE else "unclear"
