"""Estimate how counselors' overrides differ between groups of people."""

from collections.abc import Mapping

import numpy as np

from finalsay.audits.core.labels import parse_split_attributes
from finalsay.audits.core.like_for_like import estimate_override_gaps, is_free_to_cross
from finalsay.audits.core.rows import Rows
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray

TREATMENT_FIELDS = ("treatment_gap", "refusal_gap", "same_score_gap")
NOT_DEMOGRAPHIC_REASON = "only groups of people can be compared within a counselor's cases"
NO_CHOICE_REASON = "no counselor was free to change such advice"


def compute_treatment_gaps(
    all_rows: Rows, by: str, groups: Mapping[str, Rows], reference: str
) -> dict[str, dict[str, Estimate]]:
    """Return the `TREATMENT_FIELDS` of each of `groups`, which are subsets of `all_rows`."""
    program = all_rows.program
    names = [name for name in groups if name != reference]
    if not set(parse_split_attributes(program, by)) <= set(program.groups):
        unknown = Estimate.unknown(NOT_DEMOGRAPHIC_REASON)
        return {name: dict.fromkeys(TREATMENT_FIELDS, unknown) for name in names}

    is_free, is_grant = is_free_to_cross(all_rows), all_rows["model_grant"]
    reference_indices = np.searchsorted(all_rows.index, groups[reference].index)

    def compare(name: str, mask: BoolArray) -> tuple[Estimate, Estimate]:
        if not mask.any():
            return Estimate.unknown(NO_CHOICE_REASON), Estimate.unknown(NO_CHOICE_REASON)
        group_indices = np.searchsorted(all_rows.index, groups[name].index)
        parts = [indices[mask[indices]] for indices in (group_indices, reference_indices)]
        in_group = np.repeat([True, False], [len(part) for part in parts])
        return estimate_override_gaps(all_rows.take(np.concatenate(parts)), in_group)

    gaps = {}
    for name in names:
        treatment, same_score = compare(name, is_free & ~is_grant)
        refusal, _ = compare(name, is_free & is_grant)
        gaps[name] = dict(zip(TREATMENT_FIELDS, (treatment, refusal, same_score), strict=True))
    return gaps
