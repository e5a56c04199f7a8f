"""The counselors' workload under each choice of automatic levels, and the review sample."""

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.audits.what_if.capacity import select_current_rows
from finalsay.audits.what_if.schema import ReviewSample, Workload
from finalsay.program import Program
from finalsay.stats.intervals import estimate_rate

NO_AUTOMATIC_LEVEL = "none"


def list_level_choices(program: Program) -> list[list[str]]:
    """Return each set of levels that is made of the safest grants and the strongest denials."""
    ordered = program.levels if program.grants_low else program.levels[::-1]
    grant_count, level_count = len(program.grants), len(program.levels)
    return [
        ordered[:stop] + ordered[start:]
        for start in range(level_count, grant_count - 1, -1)
        for stop in range(grant_count + 1)
    ]


def compute_workloads(rows: Rows, cases_per_month: float | None) -> dict[str, Workload]:
    """Return the expected share of recent cases that needs a person, for each choice of levels."""
    program, rows = rows.program, select_current_rows(rows)
    if program.automation is None or not len(rows):
        return {}
    is_automatable = np.ones(len(rows), dtype=bool)
    for referral in ("rule", "blank", "warning"):
        is_automatable &= ~rows.has_value("referral", referral)
    workloads = {}
    for levels in list_level_choices(program):
        is_at_level = np.isin(rows["model_level"], [program.levels.index(name) for name in levels])
        share = 1 - float(np.mean(is_at_level & is_automatable)) * program.automated_share
        workloads[", ".join(levels) or NO_AUTOMATIC_LEVEL] = Workload(
            referred_share=share,
            referred_per_month=cases_per_month and cases_per_month * share,
            in_force=set(levels) == set(program.automation.levels),
        )
    return workloads


def summarize_review_sample(rows: Rows) -> ReviewSample | None:
    """Return what reviewers did with the cases that were drawn from the automatic levels."""
    if rows.program.automation is None:
        return None
    sample = rows.filter(rows.has_value("referral", "sample")).recluster("counselor")
    is_changed = sample["final_grant"] != sample["model_grant"]
    return ReviewSample(
        n=len(sample),
        disagreement_rate=estimate_rate(sample["override"] | sample["dissent"], sample.clusters),
        changed_rate=estimate_rate(is_changed, sample.clusters),
    )
