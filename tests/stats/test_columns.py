"""Array operations agree with their NumPy and SciPy equivalents."""

import numpy as np
import pytest

from finalsay.stats import columns
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import compute_mean, subtract_statistics


@pytest.mark.parametrize("rows", [0, 1, 255, 256, 70_000])
@pytest.mark.parametrize("values", [1, 300, 2**40])
def test_integer_sort_and_factorization_match_numpy(rows, values):
    codes = np.random.default_rng(0).integers(values, size=rows)
    assert np.array_equal(columns.argsort_codes(codes), np.argsort(codes, kind="stable"))
    assert np.array_equal(columns.find_unique(codes), np.unique(codes))
    reference = np.unique(codes - 1, return_inverse=True)
    assert all(map(np.array_equal, columns.factorize(codes - 1), reference, strict=True))


@pytest.mark.parametrize(
    "values",
    [
        [],
        [0.5, 0.5],
        [1, 3e-300, 1e-300, 0, 2e-300, 1e-300],
        np.random.default_rng(0).normal(size=5000).round(2),
        np.append(0.5 + np.random.default_rng(0).integers(9, size=5000) * 2.0**-53, [-1e9, 1e9]),
    ],
)
def test_numbers_are_sorted_however_close_they_are(values):
    values = np.array(values, dtype=float)
    order, ordered = columns.sort_with_order(values)
    assert np.array_equal(order, np.argsort(values, kind="stable"))
    assert np.array_equal(ordered, np.sort(values))


@pytest.mark.parametrize("edges", [0, 9, 300])
@pytest.mark.parametrize("side", ["left", "right"])
def test_edge_counts_match_searchsorted(edges, side):
    edges, values = np.arange(edges) / 4, np.arange(-8, 700) / 8
    actual = columns.count_edges_below(np.append(values, np.nan), edges, inclusive=side == "right")
    assert actual.tolist() == [*edges.searchsorted(values, side), 0]


@pytest.mark.parametrize(("units", "cases"), [(1, 40_000), (2, 10_000), (3000, 500), (500, 90_000)])
def test_a_rate_from_counts_is_the_mean_of_its_rows(units, cases):
    rng, n = np.random.default_rng(0), 150_000
    unit, case = rng.integers(units, size=n), rng.integers(cases, size=n)
    flags, side = rng.random(n) < 0.9 + unit % 2 / 10, rng.random(n) < 0.1
    clusters = Clusters.from_labels(unit, case)

    def compute_statistics(values):
        indices = np.flatnonzero(side)
        whole, rest = compute_mean(values, clusters), compute_mean(values, clusters, ~side)
        parts = [
            compute_mean(values[indices], take(indices))
            for take in (clusters.take, clusters.take_compacted)
        ]
        statistics = [whole, rest, *parts, *(subtract_statistics(part, rest) for part in parts)]
        names = ("value", "n", "row_variance", "unit_variance", "case_variance", "df")
        return [getattr(statistic, name) or 0 for statistic in statistics for name in names]

    assert compute_statistics(flags) == pytest.approx(
        compute_statistics(flags.astype(float)), rel=1e-9, abs=1e-18
    )
