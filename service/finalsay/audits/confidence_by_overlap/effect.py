"""The difference in differences: its cutoffs, randomization tests and regressions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from finalsay.audits.confidence_by_overlap.adjusted_effect import estimate_adjusted_effect
from finalsay.audits.confidence_by_overlap.scale_limits import find_crowded_rating
from finalsay.audits.confidence_by_overlap.schema import (
    MAX_OVERLAP,
    OverlapCoefficient,
    OverlapQuery,
    OverlapRegression,
    RowLevel,
)
from finalsay.audits.core.experiments import map_units_to_strata
from finalsay.audits.core.outcomes import find_truncation_reason
from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Column
from finalsay.stats.clusters import ClusterDimension, Clusters
from finalsay.stats.intervals import Statistic, compute_mean, subtract_statistics, to_mean_estimate
from finalsay.stats.randomization_tests import permute_units, shuffle_rows
from finalsay.stats.regression import fit_linear
from finalsay.stats.stratified import compute_stratified_difference

RATINGS = np.arange(1.0, 6)
NO_CONTROL_REASON = "there is no control arm that sees the advice without its factors"
NO_TREATED_REASON = "no arm that sees the factors has decisions here"
NO_COMMON_SUPPORT_REASON = (
    "the arms have too few cases with the same model and about the same score"
)


@dataclass(frozen=True)
class ComparedArms:
    """Masks of the compared arms, and the unit of assignment."""

    treated: BoolArray
    control: BoolArray
    """Both masks cover every row of the dataset."""
    unit: str


def build_unknown_effects(reason: str) -> dict[str, Any]:
    """Return the effect fields of `OverlapFigures`, all unknown for `reason`."""
    effects = ("effect", "adjusted_effect", "effect_at_low", "effect_at_high", "decision_effect")
    return {name: Estimate.unknown(reason) for name in effects} | {"reason": reason}


def estimate_effects(
    rows: Rows, counts: Column, contrast: ComparedArms, query: OverlapQuery
) -> dict[str, Any]:
    """Return the fields of `OverlapFigures` that compare the arms.

    `counts` has the overlap of every row of the dataset.
    """
    treated, control = contrast.treated[rows.index], contrast.control[rows.index]
    if reason := find_truncation_reason(rows):
        return build_unknown_effects(reason)
    if not control.any():
        return build_unknown_effects(NO_CONTROL_REASON)
    if not treated.any():
        return build_unknown_effects(NO_TREATED_REASON)
    unit = contrast.unit
    rows = rows.filter((treated | control) & (unit == "case" or ~rows.is_missing(unit)))
    if not len(rows):
        return build_unknown_effects(f"arms go by {unit}, and no decision names its {unit}")

    treated, overlap = contrast.treated[rows.index], counts[rows.index]
    confidence = rows["confidence"]
    cells = (treated * (MAX_OVERLAP + 1) + overlap) * len(RATINGS) + confidence - 1
    cell_counts = np.bincount(cells, minlength=2 * (MAX_OVERLAP + 1) * len(RATINGS))
    tallies = cell_counts.reshape(2, MAX_OVERLAP + 1, len(RATINGS))
    clusters = rows.build_clusters(unit)
    units = clusters.unit or ClusterDimension.from_labels(rows["case"])
    in_treated, in_control = units.sum_by_cluster(treated) > 0, units.sum_by_cluster(~treated) > 0
    no_interval_reason = (
        f"needs two {unit}s an arm" if min(in_treated.sum(), in_control.sum()) < 2 else None
    )
    fields: dict[str, Any] = {
        "units": len(units.ids),
        "crowded_rating": find_crowded_rating(tallies.sum(axis=1)),
        "continuous": _fit_interaction_model(
            treated, overlap, confidence, clusters, no_interval_reason
        ),
    }

    cutoffs = choose_cutoffs(tallies.sum(axis=2), query.k, query.l)
    if cutoffs is None:
        return fields | build_unknown_effects(
            "in one arm, the factors match about equally on every case"
        )
    high, low = overlap >= cutoffs[0], overlap <= cutoffs[1]
    compared_indices = np.flatnonzero(high | low)
    regression = _fit_interaction_model(
        treated[compared_indices],
        high[compared_indices],
        confidence[compared_indices],
        clusters.take(compared_indices),
        no_interval_reason,
    )
    if regression is None:
        return fields | build_unknown_effects("there are too few decisions to compare")
    by_side = [tallies[:, : cutoffs[1] + 1].sum(axis=1), tallies[:, cutoffs[0] :].sum(axis=1)]
    shuffled = shuffle_rows(np.stack(by_side, axis=1), RATINGS)
    fields |= {
        "k": cutoffs[0],
        "l": cutoffs[1],
        "effect": Estimate(**regression.interaction.model_dump(exclude={"independent_se"})),
        "regression": regression,
        "row_level": RowLevel(p_value=shuffled.p_value, q95=shuffled.q95, q99=shuffled.q99),
    }
    strata = map_units_to_strata(unit, rows)
    for name, side in (("effect_at_low", low), ("effect_at_high", high)):
        treated_mean, control_mean = (
            compute_mean(confidence, clusters, side & arm) for arm in (treated, ~treated)
        )
        assert treated_mean and control_mean
        unstratified = subtract_statistics(treated_mean, control_mean)
        stratified = (
            None
            if strata is None
            else compute_stratified_difference(unstratified, treated_mean, control_mean, strata)
        )
        fields[name] = _to_effect_estimate(stratified or unstratified, no_interval_reason)

    fields["decision_effect"] = _estimate_decision_effect(
        rows, treated, high, (high | low) & rows["may_override"], unit, no_interval_reason
    )
    adjusted = estimate_adjusted_effect(
        rows.take(compared_indices),
        treated[compared_indices],
        high[compared_indices],
        clusters.take(compared_indices),
        strata,
    )
    if adjusted is None:
        return fields | {
            "adjusted_effect": Estimate.unknown(NO_COMMON_SUPPORT_REASON),
            "reason": NO_COMMON_SUPPORT_REASON,
        }
    fields["adjusted_effect"] = _to_effect_estimate(
        adjusted.effect, no_interval_reason, with_p_value=True
    )
    if (in_treated & in_control).any():
        return fields | {"reason": f"some {unit}s are in both arms"}
    unit_strata = None if strata is None else strata[units.ids]
    unadjusted_test = permute_units(
        np.column_stack([units.sum_by_cluster(side) for side in (low, high)]),
        np.column_stack([units.sum_by_cluster(side * confidence) for side in (low, high)]),
        in_treated,
        unit_strata,
    )
    test = adjusted.run_randomization_test(units.take(compared_indices), in_treated, unit_strata)
    return fields | {
        "p_value": test.p_value,
        "p_below": test.p_below,
        "unadjusted_p_value": unadjusted_test.p_value,
        "smallest_p": test.smallest_p,
        "exact": test.exact,
    }


def _estimate_decision_effect(
    rows: Rows,
    treated: BoolArray,
    high: BoolArray,
    mask: BoolArray,
    unit: str,
    no_interval_reason: str | None,
) -> Estimate:
    """Estimate the adjusted effect on following the advice, over the rows in `mask`."""
    indices = np.flatnonzero(mask)
    is_followed = ~rows["override"][indices]
    cell_count = len(np.unique(treated[indices] * 2 + high[indices]))
    if cell_count < 4 or is_followed.all():
        return Estimate.unknown("too few decisions could depart from the advice, or none did")
    adjusted = estimate_adjusted_effect(
        rows.take(indices),
        treated[indices],
        high[indices],
        rows.build_clusters(unit).take(indices),
        map_units_to_strata(unit, rows),
        is_followed.astype(float),
    )
    if adjusted is None:
        return Estimate.unknown(NO_COMMON_SUPPORT_REASON)
    return _to_effect_estimate(adjusted.effect, no_interval_reason, with_p_value=True)


def _to_effect_estimate(
    statistic: Statistic, no_interval_reason: str | None, with_p_value: bool = False
) -> Estimate:
    """Convert `statistic` to an estimate, without an interval if `no_interval_reason` is set."""
    if no_interval_reason:
        return Estimate(
            value=statistic.value,
            n=statistic.n,
            reason=f"no interval: a contrast {no_interval_reason}",
        )
    return to_mean_estimate(statistic, with_p_value=with_p_value)


def choose_cutoffs(
    sizes: Column, fixed_high: int | None, fixed_low: int | None
) -> tuple[int, int] | None:
    """Return the cutoffs (k, l) that put closest to a quarter of the rows on each side.

    `sizes` is arms × overlap. Returns None if no cutoffs leave both arms rows on both sides.
    """
    at_most, at_least = sizes.cumsum(axis=1), sizes[:, ::-1].cumsum(axis=1)[:, ::-1]
    quarter = sizes.sum() / 4
    pairs = [
        (above, below)
        for above in range(MAX_OVERLAP + 1)
        for below in reversed(range(above))
        if fixed_high in (None, above) and fixed_low in (None, below)
        if at_least[:, above].all() and at_most[:, below].all()
    ]

    def compute_distance(pair: tuple[int, int]) -> float:
        upper, lower = at_least[:, pair[0]].sum(), at_most[:, pair[1]].sum()
        return float(abs(upper - quarter) + abs(lower - quarter))

    return min(pairs, key=compute_distance, default=None)


def _fit_interaction_model(
    treated: BoolArray,
    overlap: Column,
    confidence: Column,
    clusters: Clusters,
    no_interval_reason: str | None,
) -> OverlapRegression | None:
    """Fit confidence ~ treated * overlap by least squares, or return None if unidentified."""
    columns = [np.ones_like(treated), treated, overlap, treated * overlap]
    fit = fit_linear(np.stack(columns, dtype=np.float64).T, confidence, clusters)
    if fit is None:
        return None
    coefficients = {}
    for name, slope, independent_se in zip(
        OverlapRegression.model_fields, fit.coefficients, fit.independent_se, strict=True
    ):
        estimate = _to_effect_estimate(slope, no_interval_reason)
        coefficients[name] = OverlapCoefficient(**dict(estimate), independent_se=independent_se)
    return OverlapRegression(**coefficients)
