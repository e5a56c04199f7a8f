"""The `arms` audit."""

from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import t
from statsmodels.stats.multitest import multipletests

from tests.support.datasets import NOW, compute_audit, make_dataset, make_program

ROW = np.arange(1200)


def make_experiment_program(unit="case", **keys):
    return make_program(experiment={"unit": unit, "arms": {"a": {}, "b": {}, "c": {}}}, **keys)


def test_primary_p_values_are_holm_adjusted_over_arms_and_metrics():
    rng = np.random.default_rng(0)
    log = make_dataset(
        make_experiment_program(),
        arm=np.array(["a", "b", "c"])[ROW % 3],
        model_level=rng.integers(2, size=1200),
        final_level=rng.random(1200) < np.where(ROW % 3 == 1, 0.6, 0.5),
        confidence=rng.integers(1, 5, 1200) + (rng.random(1200) < 0.3 * (ROW % 3 == 2)),
    )
    groups = compute_audit("arms", log).groups
    names = ("grant_rate", "agreement_final", "confidence")
    estimates = [getattr(groups[arm], name) for arm in "bc" for name in names]
    raw_p_values = [2 * t.sf(abs(estimate.value) / estimate.se, 798) for estimate in estimates]
    assert [estimate.p_value for estimate in estimates] == pytest.approx(
        multipletests(raw_p_values, method="holm")[1]
    )


def test_an_arm_that_joined_late_is_compared_over_the_time_it_ran():
    late = ROW >= 600
    log = make_dataset(
        make_experiment_program(),
        arm=np.where(late & (ROW % 2 == 0), "b", "a"),
        decided_at=[NOW - timedelta(hours=int(1200 - row)) for row in ROW],
        model_level=0,
        final_level=late & (ROW % 10 < 4),
    )
    report = compute_audit("arms", log)
    assert report.groups["b"].grant_rate.value == pytest.approx(0, abs=0.005)
    assert any("when both arms ran" in note for note in report.notes)


@pytest.mark.parametrize(("offices", "noted"), [(6, True), (5, False)])
def test_imported_arms_that_follow_offices_but_are_said_to_go_by_case_are_noted(offices, noted):
    arm = np.where(ROW % 2, "a", "b")
    log = make_dataset(
        make_experiment_program(), arm=arm, office=ROW % offices, model_level=0, final_level=0
    )
    assert any('unit = "office"' in note for note in compute_audit("arms", log).notes) == noted
