"""The estimators agree with statsmodels, SciPy, scikit-learn and brute force."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from finalsay.stats import holm
from finalsay.stats.auc import bound_auc, compute_clustered_auc
from finalsay.stats.calibration import Forecasts, estimate_intercept_biases
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import compute_mean, estimate_rate, subtract_statistics
from finalsay.stats.outcome_bounds import Outcomes, bound_conditional_rate, bound_expected_score
from finalsay.stats.ranking import compute_auc
from finalsay.stats.regression import fit_identifiable_logistic, fit_linear, fit_logistic


def simulate_clustered_data(row_count=6000, unit_count=200, case_count=1000):
    rng = np.random.default_rng(0)
    unit, case, x = (
        rng.integers(unit_count, size=row_count),
        rng.integers(case_count, size=row_count),
        rng.normal(size=row_count),
    )
    y = (
        x
        + rng.normal(size=unit_count)[unit]
        + rng.normal(size=case_count)[case]
        + rng.normal(size=row_count)
    )
    return unit, case, np.c_[np.ones(row_count), x, unit % 2], y


def test_linear_fit_matches_statsmodels_two_way_cluster_errors():
    unit, case, design, y = simulate_clustered_data()
    actual, model = fit_linear(design, y, Clusters.from_labels(unit, case)), sm.OLS(y, design)
    reference = model.fit(cov_type="cluster", cov_kwds={"groups": np.c_[unit, case]})
    assert [coefficient.value for coefficient in actual.coefficients] == pytest.approx(
        reference.params
    )
    assert [coefficient.se for coefficient in actual.coefficients] == pytest.approx(
        reference.bse, rel=0.05
    )
    assert actual.independent_se == pytest.approx(model.fit().bse)


def test_logistic_fit_matches_statsmodels_cluster_errors():
    unit, _, design, y = simulate_clustered_data()
    actual = fit_logistic(design, y > 0, Clusters.from_labels(unit))
    reference = sm.Logit(y > 0, design).fit(disp=0, cov_type="cluster", cov_kwds={"groups": unit})
    assert [coefficient.value for coefficient in actual.coefficients] == pytest.approx(
        reference.params, abs=1e-6
    )
    assert [coefficient.se for coefficient in actual.coefficients] == pytest.approx(
        reference.bse, rel=0.05
    )


def test_difference_variance_includes_covariance_of_shared_clusters():
    unit, _, design, y = simulate_clustered_data()
    high, clusters = design[:, 1] > 0, Clusters.from_labels(unit)
    actual = subtract_statistics(compute_mean(y, clusters, high), compute_mean(y, clusters, ~high))
    reference = sm.OLS(y, sm.add_constant(high * 1.0)).fit(
        cov_type="cluster", cov_kwds={"groups": unit}
    )
    assert actual.value == pytest.approx(reference.params[1])
    assert reference.bse[1] * 0.97 < actual.se < reference.bse[1] * 1.15


def test_the_variance_of_a_mean_is_the_jackknife():
    unit, _, _, y = simulate_clustered_data(unit_count=6)
    left_out = np.array([y[unit != unit_id].mean() for unit_id in range(6)])
    jackknife = 5 / 6 * np.sum((left_out - y.mean()) ** 2)
    assert compute_mean(y, Clusters.from_labels(unit)).variance == pytest.approx(jackknife)


def test_intercept_bias_is_the_joint_fit_over_all_groups():
    unit, case, design, y = simulate_clustered_data()
    score, group, clusters = expit(design[:, 1]), case % 3, Clusters.from_labels(unit)
    parts = [np.flatnonzero(group == group_id) for group_id in range(3)]
    scored = [
        Forecasts(
            score[indices], y[indices] > 0, np.ones(len(indices)), clusters.take_compacted(indices)
        )
        for indices in parts
    ]
    actual = estimate_intercept_biases(
        scored, Clusters.concatenate([forecasts.clusters for forecasts in scored])
    )
    joint = sm.Logit(y > 0, np.c_[np.ones(len(y)), score, group == 1, group == 2])
    reference = joint.fit(disp=0, cov_type="cluster", cov_kwds={"groups": unit})
    assert [bias.value for bias in actual] == pytest.approx(reference.params[2:], abs=1e-6)
    assert [bias.se for bias in actual] == pytest.approx(reference.bse[2:], rel=0.15)


def test_logistic_fit_drops_separating_and_collinear_columns():
    _, case, design, y = simulate_clustered_data()
    separating = case < 50
    columns = np.c_[design[:, 1], separating, 2 * design[:, 1]]
    slope, separating_reason, collinear_reason = fit_identifiable_logistic(
        columns, (y > 0) | separating, Clusters()
    )
    rest = sm.Logit(y[~separating] > 0, design[~separating, :2]).fit(disp=0)
    assert slope.value == pytest.approx(rest.params[1], abs=1e-6)
    assert "settles" in separating_reason
    assert "repeats" in collinear_reason


def test_weighted_auc_with_ties_matches_scikit_learn():
    _, case, design, y = simulate_clustered_data()
    scores, weights = design[:, 1].round(1), 1.0 + case % 7
    assert compute_clustered_auc(scores, y > 0, Clusters(), weights).value == pytest.approx(
        roc_auc_score(y > 0, scores, sample_weight=weights)
    )


@pytest.mark.parametrize("digits", [0, 12])
def test_plain_auc_matches_scikit_learn_and_is_one_half_for_one_class(digits):
    _, _, design, y = simulate_clustered_data()
    scores = design[:, 1].round(digits)
    assert compute_auc(scores, y > 0) == pytest.approx(roc_auc_score(y > 0, scores))
    assert compute_auc(scores, np.ones(len(y), bool)) == 0.5


def test_holm_adjustment_matches_statsmodels():
    raw = [0.04, 0.001, 0.03, 0.5, 0.012]
    tests = [SimpleNamespace(p_value=p_value) for p_value in [*raw, None]]
    holm.adjust_p_values(tests)
    assert [test.p_value for test in tests[:-1]] == pytest.approx(
        multipletests(raw, method="holm")[1]
    )


@pytest.mark.parametrize("flag", [False, True])
def test_rate_of_zero_or_one_has_a_nonempty_interval_within_the_unit_range(flag):
    estimate = estimate_rate(np.full(40, flag), Clusters.from_labels(np.arange(40) % 8))
    assert 0 <= estimate.low < estimate.high <= 1
    assert estimate.value == flag


@pytest.mark.parametrize("seed", range(10))
def test_bounds_are_the_extremes_over_every_labelling(seed):
    rng, n = np.random.default_rng(seed), 14
    scores, hit, adverse = rng.integers(6, size=n) / 5, rng.random(n) < 0.5, np.arange(n) % 2 == 0
    hidden, all_rows = np.arange(n) >= 9, np.ones(n, dtype=bool)
    outcomes = Outcomes(adverse & ~hidden, ~hidden, hidden, ~all_rows, np.zeros(n))
    labellings = [np.append(adverse[:9], rest) for rest in product([False, True], repeat=5)]
    for bounds, truth in [
        (bound_auc(scores, outcomes, Clusters(), all_rows), lambda y: roc_auc_score(y, scores)),
        (
            bound_conditional_rate(hit, True, outcomes, Clusters(), all_rows),
            lambda y: hit[y].mean(),
        ),
        (bound_expected_score(hit, ~hit, outcomes, Clusters()), lambda y: (hit == y).mean()),
    ]:
        values = [truth(y) for y in labellings]
        assert (bounds.lower.value, bounds.upper.value) == pytest.approx((min(values), max(values)))
