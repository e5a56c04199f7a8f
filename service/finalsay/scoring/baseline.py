"""Summarize a model's training or check data as the reference for drift detection."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from finalsay.program import Program
from finalsay.schemas.cards import Baseline, FeatureBaseline, Tails
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.layout import Layout
from finalsay.stats.arrays import Floats

_MAX_BIN_COUNT = 10
MIN_COMMON_VALUE_SHARE = 0.05
MAX_BASELINE_CATEGORY_COUNT = 100
_MAX_SCORE_QUANTILE_COUNT = 500


def compute_baseline(
    layout: Layout, features: pl.DataFrame, probability: Floats, program: Program | None = None
) -> Baseline | None:
    """Summarize the distribution of each input and of the predicted probability.

    Args:
        program: Supplies the special codes, which are counted separately from real values.

    Returns:
        None if `features` has too few rows to summarize without identifying anyone.
    """
    if features.height < MIN_GROUP_SIZE:
        return None
    quantile_count = min(_MAX_SCORE_QUANTILE_COUNT, len(probability) // 2)
    special_codes = (
        {name: feature.special for name, feature in program.features.items()} if program else {}
    )
    return Baseline(
        rows=features.height,
        features={
            model_input.feature: _summarize_numeric_column(
                features[model_input.feature], special_codes.get(model_input.feature, [])
            )
            if model_input.type == "number"
            else _summarize_categorical_column(features[model_input.feature])
            for model_input in layout.inputs
        },
        score_quantiles=np.quantile(probability, (np.arange(quantile_count) + 0.5) / quantile_count)
        .round(6)
        .tolist(),
    )


def _summarize_numeric_column(column: pl.Series, special_codes: Sequence[float]) -> FeatureBaseline:
    """Build a quantile histogram in which every frequent value starts a bin."""
    row_count, values = (
        len(column),
        np.sort(column.cast(pl.Float64).drop_nulls().drop_nans().to_numpy()),
    )
    real_values = values[~np.isin(values, special_codes)]
    distinct_values, counts = np.unique(real_values, return_counts=True)
    common_values = distinct_values[
        counts >= max(MIN_GROUP_SIZE, MIN_COMMON_VALUE_SHARE * row_count)
    ]
    other_values = real_values[~np.isin(real_values, common_values)]
    bin_count = min(_MAX_BIN_COUNT, len(other_values) // MIN_GROUP_SIZE)
    quantile_edges = other_values[
        np.arange(1, bin_count) * (len(other_values) - 1) // max(bin_count, 1)
    ]
    edges = np.union1d(quantile_edges, common_values)
    edges = edges[edges > real_values.min(initial=np.inf)]
    counts = np.bincount(edges.searchsorted(values, "right"), minlength=len(edges) + 1)
    return FeatureBaseline(
        missing=1 - len(values) / row_count,
        edges=edges.tolist(),
        shares=(counts / row_count).tolist(),
        common=[
            (value, np.sum(values == value) / row_count)
            for value in np.union1d(common_values, special_codes).tolist()
        ],
        tails=_compute_tails(real_values, row_count),
    )


def _compute_tails(sorted_values: Floats, row_count: int) -> Tails | None:
    """Return the range of `sorted_values` and the share of rows on each side of it.

    The range excludes the extremes, because each of those could be one person's value.
    """
    if len(sorted_values) < 2 * MIN_GROUP_SIZE:
        return None
    low, high = sorted_values[MIN_GROUP_SIZE - 1], sorted_values[-MIN_GROUP_SIZE]
    return Tails(
        low=low,
        high=high,
        below=np.sum(sorted_values < low) / row_count,
        above=np.sum(sorted_values > high) / row_count,
    )


def _summarize_categorical_column(column: pl.Series) -> FeatureBaseline:
    """Compute each frequent category's share of the rows, and pool the rest as `other`."""
    category_counts = dict(count_common_categories(column)[:MAX_BASELINE_CATEGORY_COUNT])
    return FeatureBaseline(
        missing=column.null_count() / len(column),
        categories={name: count / len(column) for name, count in category_counts.items()},
        other=(column.count() - sum(category_counts.values())) / len(column),
    )


def count_common_categories(column: pl.Series) -> list[tuple[str, int]]:
    """Return the categories that may be stored with a model, with counts, in descending order.

    A model's ledger entry cannot be erased, so it must not name a value that few people have.
    """
    counts = column.cast(pl.String).drop_nulls().rename("value").value_counts()
    counts = counts.filter(pl.col("count") >= MIN_GROUP_SIZE)
    return counts.sort("count", "value", descending=[True, False]).rows()
