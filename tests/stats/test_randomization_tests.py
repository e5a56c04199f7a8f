"""Randomization tests, against SciPy's permutation test."""

import numpy as np
import pytest
from scipy.stats import permutation_test

from finalsay.stats.randomization_tests import permute_units, shuffle_rows


@pytest.mark.parametrize(("units", "treated"), [(7, 3), (7, 5), (30, 12)])
def test_permuting_units_agrees_with_scipy(units, treated):
    rng = np.random.default_rng(units)
    counts = rng.integers(1, 4, size=(units, 2)).astype(float)
    sums = counts * rng.integers(2, 5, size=(units, 2))

    def compute_effect(treated_units, control_units):
        return sum(
            sign * np.diff(sums[arm].sum(axis=0) / counts[arm].sum(axis=0))[0]
            for sign, arm in ((1, treated_units), (-1, control_units))
        )

    arms = np.split(np.arange(units), [treated])
    reference = permutation_test(arms, compute_effect, alternative="greater", rng=0).pvalue
    actual = permute_units(counts, sums, np.arange(units) < treated)
    assert actual.exact == (units == 7)
    assert actual.p_value == pytest.approx(reference, abs=1e-12 if actual.exact else 0.02)


def test_assignment_that_empties_a_cell_is_skipped():
    counts = np.array([[1.0, 1], [1, 0], [1, 1], [1, 0]])
    result = permute_units(counts, 3 * counts, np.array([True, True, False, False]))
    assert (result.p_value, result.smallest_p) == (1, 1 / 4)


def test_drawing_cell_counts_agrees_with_shuffling_rows():
    tallies = np.random.default_rng(0).integers(0, 9, size=(2, 2, 5))
    ratings = np.arange(1.0, 6)
    cells = [np.repeat(ratings, cell) for cell in tallies.reshape(4, 5)]

    def compute_effect(*cells, axis):
        return np.dot([1, -1, -1, 1], [cell.mean(axis=axis) for cell in cells])

    reference = permutation_test(cells, compute_effect, alternative="greater", rng=0)
    actual = shuffle_rows(tallies, ratings)
    assert actual.p_value == pytest.approx(reference.pvalue, abs=0.02)
    assert actual.q95 == pytest.approx(np.quantile(reference.null_distribution, 0.95), rel=0.05)
