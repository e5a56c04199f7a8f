"""Compare how counselors treat two groups, on cases that are alike in everything else."""

from typing import NamedTuple

import numpy as np

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import (
    encode_advice_cells,
    encode_office_periods,
    encode_score_bands,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray
from finalsay.stats.fixed_effects import compute_within_difference
from finalsay.stats.intervals import to_mean_estimate

NO_MATCH_REASON = "too few such cases of both groups had the same counselor"
LEVELS_ONLY_NOTE = "compared at the same level, as most cases have no score"
_ROWS_PER_BAND = 40
_MAX_BAND_COUNT = 50


class OverrideGaps(NamedTuple):
    """A group's rate of moves across the grant line, less the reference group's."""

    like_for_like: Estimate
    """Within counselor, score band and period. Only this may be attributed to counselors."""
    same_score: Estimate
    """Within score band alone, so it includes differences between offices and periods."""


def is_free_to_cross(rows: Rows) -> BoolArray:
    """Flag the rows in which a counselor saw the advice and could choose the other side."""
    constrained = rows["forced"] | is_supervisor_decision(rows) | is_automatic(rows)
    is_free: BoolArray = rows["advice"] & ~constrained
    return is_free


def estimate_override_gaps(rows: Rows, in_group: BoolArray) -> OverrideGaps:
    """Compare the rows `in_group` with the other `rows`, which all have advice of one side.

    If most rows of both groups have a score, only those rows are used. Otherwise all rows are
    compared within the advised level, and the estimates have `LEVELS_ONLY_NOTE`.
    """
    if in_group.all() or not in_group.any():
        return OverrideGaps(*[Estimate.unknown(NO_MATCH_REASON, len(rows))] * 2)
    has_score = ~np.isnan(rows["model_probability"])
    uses_scores = min(has_score[in_group].mean(), has_score[~in_group].mean()) >= 0.5
    if uses_scores:
        rows, in_group = rows.filter(has_score), in_group[has_score]
    bands = encode_advice_cells(rows)
    if uses_scores:
        bands = encode_score_bands(rows, bands, _ROWS_PER_BAND, _MAX_BAND_COUNT)
    crossed = rows["final_grant"] != rows["model_grant"]
    estimates = [
        to_mean_estimate(
            compute_within_difference(crossed, in_group, labels, rows.clusters),
            NO_MATCH_REASON,
            (-1, 1),
            with_p_value=True,
        )
        for labels in ([bands, rows["counselor"], encode_office_periods(rows)], [bands])
    ]
    if not uses_scores:
        for estimate in estimates:
            estimate.note = LEVELS_ONLY_NOTE
    return OverrideGaps(*estimates)
