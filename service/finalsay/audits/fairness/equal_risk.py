"""Compare each group's overrides with the reference group's at equal model risk."""

from math import isqrt

import numpy as np

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import encode_advice_cells, encode_score_bands
from finalsay.audits.fairness.schema import Scale
from finalsay.audits.reliance.metrics import compute_advice_weights
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Codes, Column
from finalsay.stats.intervals import (
    compute_mean,
    subtract_rates,
    subtract_statistics,
    to_mean_estimate,
)

EQUAL_RISK_GAP_FIELDS = ("up_gap", "down_gap", "influence_gap")
MIN_BAND_COUNT = 5
MAX_BAND_COUNT = 100


class EqualRiskComparison:
    """Direct standardization of the reference group to another group's levels and scores."""

    def __init__(self, all_rows: Rows, reference: Rows, scale: Scale) -> None:
        """Stratify `all_rows`, of which `reference` and every compared group are subsets."""
        strata = _assign_strata(all_rows, len(reference), scale)
        self._stratum_count = int(strata.max()) + 1
        self._strata_by_dataset_row = np.zeros(all_rows.dataset.rows.height, dtype=np.intp)
        self._strata_by_dataset_row[all_rows.index] = strata
        self._reference_clusters = reference.clusters
        self._reference_strata = self._strata_by_dataset_row[reference.index]
        self._reference_values = _collect_gap_values(reference)
        self._reference_counts = {
            name: self._count_by_stratum(self._reference_strata, values_and_mask[1])
            for name, values_and_mask in self._reference_values.items()
        }

    def _count_by_stratum(self, strata: Codes, mask: BoolArray) -> Codes:
        return np.bincount(strata.compress(mask), minlength=self._stratum_count)

    def compute_gaps(self, rows: Rows) -> dict[str, Estimate]:
        """Return the difference from the reweighted reference group for each gap field.

        Rows in a stratum that has no reference row are ignored.
        """
        strata, gaps = self._strata_by_dataset_row[rows.index], {}
        for field, (values, mask) in _collect_gap_values(rows).items():
            (reference_values, reference_mask) = self._reference_values[field]
            reference_counts = self._reference_counts[field]
            weights = (self._count_by_stratum(strata, mask) / reference_counts.clip(min=1))[
                self._reference_strata
            ]
            group_mean = compute_mean(values, rows.clusters, mask & (reference_counts > 0)[strata])
            reference_mean = compute_mean(
                reference_values, self._reference_clusters, reference_mask & (weights > 0), weights
            )
            subtract = subtract_statistics if field == "influence_gap" else subtract_rates
            gap = subtract(group_mean, reference_mean) if group_mean and reference_mean else None
            gaps[field] = to_mean_estimate(
                gap,
                "no such rows at the same model risk in both",
                (-np.inf, np.inf) if field == "influence_gap" else (-1, 1),
                with_p_value=True,
            )
        return gaps


def _assign_strata(rows: Rows, reference_row_count: int, scale: Scale) -> Codes:
    """Return each row's stratum: its advice, crossed with a band of the model's probability.

    The logit scale uses quantile bands, because bands of equal width are too coarse where most
    scores lie close together.
    """
    if scale == "logit":
        rows_per_band = len(rows) / max(isqrt(reference_row_count), MIN_BAND_COUNT)
        return encode_score_bands(
            rows, encode_advice_cells(rows), max(rows_per_band, 1), MAX_BAND_COUNT
        )
    band_count = min(max(isqrt(reference_row_count) // 2, MIN_BAND_COUNT), MAX_BAND_COUNT)
    band = np.nan_to_num(rows["model_probability"] * band_count, nan=band_count + 1)
    strata: Codes = rows["model_level"].astype(np.intp) * (band_count + 2) + band.astype(np.intp)
    return strata


def _collect_gap_values(rows: Rows) -> dict[str, tuple[Column, BoolArray]]:
    """Return each gap field's per-row values and the mask of rows for which they are defined."""
    advice_weights, is_advised = compute_advice_weights(rows), rows["advice"] & ~is_automatic(rows)
    values = (
        (rows["up"], is_advised),
        (rows["down"], is_advised),
        (advice_weights, ~np.isnan(advice_weights) & ~is_automatic(rows)),
    )
    return dict(zip(EQUAL_RISK_GAP_FIELDS, values, strict=True))
