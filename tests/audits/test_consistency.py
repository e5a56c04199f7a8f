"""The `consistency` audit: the fitted threshold, and which rows count."""

import krippendorff
import numpy as np
import pytest

from finalsay.errors import InvalidInput
from tests.support.datasets import compute_audit, make_dataset, make_program


def test_own_threshold_minimizes_violations_for_each_counselor():
    rng, counselors = np.random.default_rng(0), np.arange(600) % 5
    probabilities = rng.integers(101, size=600) / 100
    is_positive = probabilities + rng.normal(0, 0.15, 600) > 0.3 + counselors / 10
    log = make_dataset(
        counselor=counselors, final_probability=probabilities, final_level=is_positive
    )
    thresholds = np.arange(101)[:, None] / 100
    is_violation = np.where(is_positive, probabilities < thresholds, probabilities > thresholds)
    min_violation_count = sum(
        is_violation[:, counselors == counselor].sum(axis=1).min() for counselor in range(5)
    )
    estimate = compute_audit("consistency", log).overall.against_own_threshold
    assert estimate.value == pytest.approx(min_violation_count / 600)


def test_decisions_fixed_by_the_policy_are_excluded():
    log = make_dataset(
        make_program(overrides="denials_only"),
        model_level=[0, 1, 1, 1],
        final_level=[0, 1, 1, 1],
        final_probability=0.9,
    )
    report = compute_audit("consistency", log)
    assert (report.excluded["not_free_to_choose"], report.overall.against_threshold.value) == (1, 0)


def test_removed_forced_parameter_is_rejected_with_its_upgrade_step():
    with pytest.raises(InvalidInput, match=r"forced was removed in 0\.3\.0\. Omit it\."):
        compute_audit("consistency", make_dataset(make_program()), forced=True)


@pytest.mark.parametrize("level_count", [2, 4])
def test_agreement_matches_the_krippendorff_library(level_count):
    rng = np.random.default_rng(level_count)
    ratings = (rng.random(80) + rng.normal(0, 0.25, (6, 80))).clip(0, 0.99) * level_count // 1
    ratings[rng.random(ratings.shape) < 0.55] = np.nan
    counselors, cases = np.nonzero(~np.isnan(ratings))
    program = make_program(levels=["low", "high", "higher", "highest"][:level_count])
    log = make_dataset(
        program, counselor=counselors, case=cases, final_level=ratings[counselors, cases]
    )
    report = compute_audit("consistency", log)
    alpha = report.overall.agreement_final
    assert alpha.value == pytest.approx(krippendorff.alpha(ratings, level_of_measurement="ordinal"))
    assert 0 < alpha.low < alpha.value < alpha.high < 1
    assert f"agreement is {alpha.value:.2f}" in report.summary


def test_agreement_is_unknown_when_no_case_is_shared():
    log = make_dataset(counselor=np.arange(40) % 4, final_level=np.arange(40) % 3 == 0)
    assert "several counselors" in compute_audit("consistency", log).overall.agreement_final.reason
