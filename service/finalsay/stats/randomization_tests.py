"""One-sided randomization tests of a difference in differences.

Arrays are ordered control then treated, and low side then high side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import comb, prod

import numpy as np

from finalsay.stats.arrays import BoolArray, Codes, Column, Floats

MAX_PERMUTATION_COUNT = 19_999
_MIN_PERMUTATION_COUNT = 999
# Permutations × distinct units in one batch. This many take about 0.2 seconds.
_MAX_BATCH_CELLS = 2_000_000
_SEED = 0
_TIE_TOLERANCE = 1e-9
type _Stratum = tuple[tuple[int, ...], int]
"""The number of copies of each distinct unit, and the number of treated units."""


@dataclass(frozen=True)
class RandomizationResult:
    """Tail probabilities and upper quantiles of the randomization distribution."""

    p_value: float
    p_below: float
    """The lower-tail p-value. `p_value` is the upper tail."""
    smallest_p: float
    exact: bool
    q95: float
    q99: float


def permute_units(
    counts: Floats,
    sums: Floats,
    treated: BoolArray,
    strata: Codes | None = None,
    max_permutations: int = MAX_PERMUTATION_COUNT,
) -> RandomizationResult:
    """Run Fisher's randomization test, permuting whole units between arms within strata.

    The test is exact if there are at most `max_permutations` assignments, and Monte Carlo with a
    fixed seed otherwise. `counts` and `sums` are units × sides. With one side, the effect is the
    difference between the arms' means. An assignment that leaves a cell empty is skipped.
    """
    units = np.hstack([counts, sums])
    grand_totals = units.sum(axis=0)
    observed = _compute_effects(units[treated].sum(axis=0, keepdims=True), grand_totals)
    stratum_units = [
        (units[indices], int(treated[indices].sum()))
        for indices in _group_by_stratum(len(units), strata)
    ]
    if count_assignments(treated, strata) <= max_permutations:
        treated_totals = np.zeros((1, units.shape[1]))
        for stratum in stratum_units:
            treated_totals = (
                treated_totals[:, None] + _enumerate_treated_totals(*stratum)
            ).reshape(-1, units.shape[1])
        return _summarize_null_distribution(
            observed[0], _compute_effects(treated_totals, grand_totals), exact=True
        )
    effects = _compute_effects(
        _sample_treated_totals(stratum_units, max_permutations), grand_totals
    )
    return _summarize_null_distribution(observed[0], np.append(effects, observed), exact=False)


def count_assignments(treated: BoolArray, strata: Codes | None = None) -> int:
    """Return the number of possible assignments.

    Above `MAX_PERMUTATION_COUNT` it is a lower bound.
    """
    sizes = [
        (len(indices), int(treated[indices].sum()))
        for indices in _group_by_stratum(len(treated), strata)
    ]
    return prod(
        comb(unit_count, min(treated_count, unit_count - treated_count, 10))
        for unit_count, treated_count in sizes
    )


def _group_by_stratum(unit_count: int, strata: Codes | None) -> list[Codes]:
    """Return the unit indices of each stratum."""
    if strata is None:
        return [np.arange(unit_count)]
    order = np.argsort(strata, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def _enumerate_treated_totals(units: Floats, treated_count: int) -> Floats:
    """Return the treated arm's totals under every assignment of one stratum."""
    smaller_arm_size = min(treated_count, len(units) - treated_count)
    subsets = np.array(list(combinations(range(len(units)), smaller_arm_size)), np.intp)
    subset_totals: Floats = units[subsets].sum(axis=1)
    return subset_totals if smaller_arm_size == treated_count else units.sum(axis=0) - subset_totals


def shuffle_rows(tallies: Column, ratings: Floats) -> RandomizationResult:
    """Run a Monte Carlo permutation test that shuffles ratings among all rows.

    `tallies` is arms × sides × ratings, and no arm-side cell may be empty.
    """
    rng = np.random.default_rng(_SEED)
    cells = tallies.reshape(4, -1)
    sizes = cells.sum(axis=1)
    remaining = np.tile(cells.sum(axis=0), (MAX_PERMUTATION_COUNT, 1))
    sums = np.zeros((MAX_PERMUTATION_COUNT, 4))
    for cell in range(3):
        unfilled = np.full(MAX_PERMUTATION_COUNT, sizes[cell])
        for index, rating in enumerate(ratings):
            drawn = rng.hypergeometric(
                remaining[:, index], remaining[:, index + 1 :].sum(axis=1), unfilled
            )
            remaining[:, index] -= drawn
            unfilled -= drawn
            sums[:, cell] += rating * drawn
    sums[:, 3] = remaining @ ratings
    effects = np.vstack([cells @ ratings, sums]) / sizes @ [1, -1, -1, 1]
    return _summarize_null_distribution(effects[0], effects, exact=False)


def _sample_treated_totals(strata: list[tuple[Floats, int]], max_permutations: int) -> Floats:
    """Return the treated arm's totals under random assignments.

    Identical units are sampled together, as one hypergeometric count.
    """
    distinct_units, shape = [], []
    for units, treated_count in strata:
        row_bytes = np.ascontiguousarray(units).view(f"V{units[0].nbytes}").ravel()
        _, first, copies = np.unique(row_bytes, return_index=True, return_counts=True)
        distinct_units.append(units[first])
        shape.append((tuple(copies.tolist()), treated_count))
    batch_size = max(_MAX_BATCH_CELLS // sum(map(len, distinct_units)), 1)
    permutation_count = min(max(batch_size, _MIN_PERMUTATION_COUNT), max_permutations)
    batches = (
        [_sample_count_batch(tuple(shape), permutation_count)]
        if permutation_count <= batch_size
        else _iter_count_batches(shape, permutation_count, batch_size)
    )
    return np.vstack(
        [
            sum(
                treated_counts @ units
                for treated_counts, units in zip(count_batch, distinct_units, strict=True)
            )
            for count_batch in batches
        ]
    )


def _iter_count_batches(
    shape: Sequence[_Stratum], permutation_count: int, batch_size: int
) -> Iterator[list[Column]]:
    """Yield batches of treated counts: for each stratum, permutations × distinct units."""
    rng, strata = (
        np.random.default_rng(_SEED),
        [(np.array(copies), treated_count) for copies, treated_count in shape],
    )
    for start in range(0, permutation_count, batch_size):
        yield [
            rng.multivariate_hypergeometric(*stratum, min(batch_size, permutation_count - start))
            for stratum in strata
        ]


@lru_cache(maxsize=2)
def _sample_count_batch(shape: tuple[_Stratum, ...], permutation_count: int) -> list[Column]:
    """Sample a single batch. Cached, because the groups of a split usually have the same units."""
    return next(_iter_count_batches(shape, permutation_count, permutation_count))


def _compute_effects(treated_totals: Floats, grand_totals: Floats) -> Floats:
    """Return the effect under each assignment that leaves no cell empty."""
    arms = np.stack([grand_totals - treated_totals, treated_totals], axis=1)
    counts, sums = np.split(arms, 2, axis=2)
    has_all_cells = (counts > _TIE_TOLERANCE).all(axis=(1, 2))
    differences = np.diff(sums[has_all_cells] / counts[has_all_cells], axis=1)[:, 0]
    effects: Floats = (
        differences[:, 0] if differences.shape[1] == 1 else differences[:, 1] - differences[:, 0]
    )
    return effects


def _summarize_null_distribution(
    observed: float, effects: Floats, exact: bool
) -> RandomizationResult:
    """Compare `observed` with `effects`, which must include it so that no p-value is 0."""
    q95, q99 = np.quantile(effects, [0.95, 0.99])
    p_value = float(np.mean(effects >= observed - _TIE_TOLERANCE))
    p_below = float(np.mean(effects <= observed + _TIE_TOLERANCE))
    return RandomizationResult(p_value, p_below, 1 / len(effects), exact, float(q95), float(q99))
