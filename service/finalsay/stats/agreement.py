"""Agreement between raters who judged the same cases."""

import numpy as np
from scipy.special import stdtrit

from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import Codes
from finalsay.stats.columns import factorize

MIN_SHARED_CASE_COUNT = 10


def estimate_krippendorff_alpha(cases: Codes, levels: Codes) -> Estimate:
    """Estimate Krippendorff's ordinal alpha (Content Analysis, 2004, chapter 11).

    Each row is one rater's zero-based level for one case. Cases with one rating are ignored. The
    interval is a jackknife over cases, so it describes these raters and not others.
    """
    case_ids, case_codes = factorize(cases)
    level_count = int(levels.max(initial=0)) + 1
    counts = np.bincount(
        case_codes * level_count + levels, minlength=len(case_ids) * level_count
    ).reshape(-1, level_count)
    counts = counts[counts.sum(axis=1) > 1].astype(np.float64)
    sizes, totals, case_count = counts.sum(axis=1), counts.sum(axis=0), len(counts)
    row_count = int(sizes.sum())
    if case_count < MIN_SHARED_CASE_COUNT:
        reason = f"fewer than {MIN_SHARED_CASE_COUNT} cases were judged by several counselors"
        return Estimate.unknown(reason, row_count)
    # The ordinal distance between two levels is the squared difference of their midranks.
    midranks = totals.cumsum() - totals / 2
    distances = np.subtract.outer(midranks, midranks) ** 2
    observed = (counts @ distances * counts).sum(axis=1) / (sizes - 1)
    remaining = totals - counts
    remaining_expected = (remaining @ distances * remaining).sum(axis=1) / (row_count - sizes - 1)
    if not remaining_expected.all():
        return Estimate.unknown("nearly every judgement has the same level", row_count)
    alpha = float(1 - observed.sum() * (row_count - 1) / (totals @ distances @ totals))
    replicates = 1 - (observed.sum() - observed) / remaining_expected
    se = float(np.sqrt((case_count - 1) * replicates.var()))
    margin = float(stdtrit(case_count - 1, 0.975)) * se
    return Estimate(
        value=alpha, low=max(alpha - margin, -1), high=min(alpha + margin, 1), n=row_count, se=se
    )
