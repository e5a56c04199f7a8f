"""DeLong's AUC variance and paired test."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from finalsay.stats.delong import compare_aucs, compute_placements


def sample_scores(rng, rows, decimals=8):
    outcome = rng.random(rows) < 0.3
    common = outcome + rng.normal(size=rows)
    return outcome, *((common + rng.normal(size=rows)).round(decimals) for _ in range(2))


@pytest.mark.parametrize("decimals", [0, 8])
def test_delong_equals_the_jackknife_of_scikit_learns_auc(decimals):
    """For a two-sample U-statistic, the jackknife within each class is DeLong's variance."""
    outcome, first, second = sample_scores(np.random.default_rng(0), 80, decimals)

    def compute_auc_difference(rows):
        return roc_auc_score(outcome[rows], first[rows]) - roc_auc_score(
            outcome[rows], second[rows]
        )

    all_rows = np.arange(80)
    left_out = np.array([compute_auc_difference(np.delete(all_rows, row)) for row in all_rows])
    error = np.sqrt(sum((len(x) - 1) * x.var() for x in (left_out[outcome], left_out[~outcome])))
    test = compare_aucs(outcome, first, second)
    assert test.value == pytest.approx(compute_auc_difference(all_rows))
    assert test.high - test.value == pytest.approx(norm.ppf(0.975) * error)
    assert test.p_value == pytest.approx(2 * norm.sf(abs(compute_auc_difference(all_rows)) / error))


def test_delong_equals_proc_on_scores_with_ties():
    """The values are from R's pROC 1.18.0, with y, a and b as the digits below:

    ra <- roc(y, a, direction = "<"); rb <- roc(y, b, direction = "<")
    t <- roc.test(ra, rb, method = "delong", paired = TRUE)
    print(c(auc(ra), var(ra), auc(rb), var(rb), t$conf.int, t$p.value), digits = 12)
    """
    y, a, b = (
        np.array(list(digits), dtype=float)
        for digits in (
            "0110010110000000010111000001010000000000",
            "5775555843468665331583474445357464435444",
            "1543333213146324021253123314014011323132",
        )
    )
    first_auc, second_auc, test = (
        compute_placements(y == 1, a),
        compute_placements(y == 1, b),
        compare_aucs(y == 1, a, b),
    )
    close = partial(pytest.approx, rel=1e-10)
    assert (first_auc.auc, first_auc.standard_error**2) == close(
        (0.63793103448276, 0.01152121848533)
    )
    assert (second_auc.auc, second_auc.standard_error**2) == close(
        (0.63322884012539, 0.00984688212015)
    )
    assert (test.low, test.high) == close((-0.20612533902575, 0.21552972774048))
    assert test.p_value == close(0.96513231600027)


def test_interval_coverage_and_false_positive_rate_are_nominal():
    rng, true_auc = np.random.default_rng(1), norm.cdf(0.5)
    samples = [sample_scores(rng, 200) for _ in range(2000)]
    intervals = [compute_placements(outcome, first).interval for outcome, first, _ in samples]
    assert np.mean([low < true_auc < high for low, high in intervals]) >= 0.93
    assert 0.035 < np.mean([compare_aucs(*sample).p_value < 0.05 for sample in samples]) < 0.065


def test_without_variance_there_is_no_p_value():
    outcome, first, second = sample_scores(np.random.default_rng(2), 50)
    assert compare_aucs(outcome, first, first).p_value is None
    assert compare_aucs(np.arange(50) == 0, first, second).p_value is None
