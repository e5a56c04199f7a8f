"""Reliance metrics on the rows where the initial judgement disagreed with the model."""

from dataclasses import replace

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Exclusions
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.intervals import Statistic, combine_rates
from finalsay.stats.outcome_bounds import Bounds, Outcomes, bound_conditional_rate

MIN_PROBABILITY_GAP = 0.05
MIN_ROWS_PER_DIRECTION = 10
NO_PROBABILITIES = "no probabilities from both counselor and model"

UNADVISED_EXCLUSIONS: Exclusions = {
    "advice_hidden": lambda rows: ~rows["advice"] | rows["unfetched"]
}
RELIANCE_EXCLUSIONS: Exclusions = {
    **UNADVISED_EXCLUSIONS,
    "not_free_to_choose": lambda rows: rows["forced"] | rows["by_supervisor"],
    "not_blind": lambda rows: (rows["initial_level"] >= 0) & ~rows["blind"],
}


def get_reliance_mask(rows: Rows) -> BoolArray:
    """Return the mask of rows with advice, a free choice, and a blind initial judgement if any."""
    is_included: BoolArray = ~np.logical_or.reduce(
        [is_excluded(rows) for is_excluded in RELIANCE_EXCLUSIONS.values()]
    )
    return is_included


def compute_rair_and_rsr(
    rows: Rows, outcomes: Outcomes, indices: Codes | None = None
) -> tuple[Bounds | None, Bounds | None]:
    """Return the relative AI reliance (RAIR) and the relative self-reliance (RSR).

    RAIR is the share of correct advice that was followed, and RSR is the share of wrong advice that
    was rejected. Both use the disagreements at `indices`, by default all of them. A rate with no
    eligible row is None.
    """
    indices = _find_disagreements(rows) if indices is None else indices
    model_positive = rows["model_positive"][indices]
    followed = rows["final_positive"][indices] == model_positive
    row_arguments = (
        outcomes.take(indices),
        rows.clusters.take(indices),
        np.ones(len(indices), dtype=bool),
    )
    return bound_conditional_rate(followed, model_positive, *row_arguments), bound_conditional_rate(
        ~followed, ~model_positive, *row_arguments
    )


def compute_discernment(rows: Rows, outcomes: Outcomes) -> Bounds | None:
    """Return RAIR + RSR - 1 (Youden's J), averaged over the two directions of advice.

    If the directions were pooled, always choosing the more likely side would score above zero.
    """
    indices = _find_disagreements(rows)
    model_positive = rows["model_positive"][indices]
    rates_by_direction = (
        compute_rair_and_rsr(rows, outcomes, indices[model_positive == side])
        for side in (True, False)
    )
    measured_pairs = [(rair, rsr) for rair, rsr in rates_by_direction if rair and rsr]
    # Drop a direction with few rows if the other has enough, because it only adds variance.
    large_pairs = [
        pair for pair in measured_pairs if min(rate.n for rate in pair) >= MIN_ROWS_PER_DIRECTION
    ]
    rates = [rate for pair in large_pairs or measured_pairs for rate in pair]
    if not rates:
        return None

    def combine_bounds(bounds: list[Statistic]) -> Statistic:
        combined = combine_rates([(2 / len(bounds), bound) for bound in bounds])
        return replace(combined, value=combined.value - 1)

    lower = combine_bounds([rate.lower for rate in rates])
    if not (unidentified_rates := [rate for rate in rates if not rate.identified]):
        return Bounds.from_point(lower)
    return Bounds(
        lower,
        combine_bounds([rate.upper for rate in rates]),
        len(indices),
        unidentified_rates[0].reason,
    )


def _find_disagreements(rows: Rows) -> Codes:
    """Return the indices of eligible rows whose initial side differs from the model's."""
    has_initial = get_reliance_mask(rows) & (rows["initial_level"] >= 0)
    return np.flatnonzero(has_initial & (rows["initial_positive"] != rows["model_positive"]))


def compute_advice_weights(rows: Rows) -> Floats:
    """Return each row's weight of advice: the share of the gap to the model that was closed.

    The weight is NaN for an ineligible row, and where the gap is `MIN_PROBABILITY_GAP` or less.
    """
    initial_probability = rows["initial_probability"]
    gap = rows["model_probability"] - initial_probability
    has_gap = (np.abs(gap).round(9) > MIN_PROBABILITY_GAP) & get_reliance_mask(rows)
    gap[np.flatnonzero(~has_gap)] = np.nan
    weights: Floats = (rows["final_probability"] - initial_probability) / gap
    return weights


def compute_probability_deviations(rows: Rows, judge: str) -> Floats:
    """Return how far the "initial" or "final" `judge`'s probability is from the model's."""
    distances: Floats = np.abs(rows[f"{judge}_probability"] - rows["model_probability"])
    return distances
