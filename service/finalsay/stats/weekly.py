"""A metric aggregated by week, and tests of the difference between two windows of weeks.

The null variance has three components: row sampling, random week effects and the staff mix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtr, softmax, xlogy

from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.columns import factorize

type WeekWindows = tuple[Column, Column]
"""Start (inclusive) and end (exclusive) indices into the weeks that have rows."""

# The grid of week-effect standard deviations, as multiples of the prior `week_sd`.
_WEEK_EFFECT_MULTIPLIERS = np.geomspace(0.15, 8, 10)
_WEEK_EFFECT_LOG_PRIOR = -0.5 * (np.log(_WEEK_EFFECT_MULTIPLIERS) / 0.6) ** 2
_PERSISTENT_VARIANCE_SHARE = 0.03
"""The share of week-effect variance that is assumed to persist, as seasonal effects do."""
_PRIOR_UNIT_COUNT = 4
_ASSUMED_WEEKLY_CASELOAD = 15
_ASSUMED_ANNUAL_TURNOVER = 0.3
"""With the weekly caseload, this models the staff behind rows that name no counselor."""


class MetricScale(NamedTuple):
    """A metric's thresholds and priors, in log-odds for a rate and otherwise in its own units."""

    is_rate: bool
    min_effect: float
    week_sd: float
    """The prior standard deviation between weeks."""
    counselor_sd: float
    """The prior standard deviation between counselors."""
    min_rate_difference: float = 0
    """For a rate, the smallest absolute difference to report."""
    variance_inflation: float = 1
    """A multiplier of the row variance, for values that share an error within a week."""


class WeeklyContrast(NamedTuple):
    """The difference between two windows, on the metric's scale (`change`) and in raw units."""

    change: Floats
    raw_change: Floats
    variance: Floats
    """The variance of `change` from row sampling alone."""


class WeeklySeries:
    """A metric's sufficient statistics for each week that has rows."""

    def __init__(
        self,
        week: Codes,
        values: Floats,
        scale: MetricScale,
        unit_codes: Sequence[Codes] = (),
        parent: WeeklySeries | None = None,
    ) -> None:
        """Aggregate `values` by `week`.

        `unit_codes` holds each row's counselor code and office code, with -1 for none. `parent` is
        a series of which these rows are a subset, and supplies the variance between units.
        """
        self.weeks, self._week_codes = factorize(week)
        values = values.astype(np.float64, copy=False)
        self.scale, self._values, self._unit_codes, self._parent = scale, values, unit_codes, parent
        self.row_counts = np.bincount(self._week_codes).astype(np.float64)
        self.sums, self.sums_of_squares = (
            np.bincount(self._week_codes, addends, len(self))
            for addends in (values, values * values)
        )

    def __len__(self) -> int:
        return len(self.weeks)

    def count_rows(self, windows: WeekWindows, usable: BoolArray | None = None) -> Floats:
        """Return the number of rows in the `usable` weeks of each window."""
        return _sum_over_windows(self.row_counts, windows, usable)

    def compare_windows(
        self, later: WeekWindows, earlier: WeekWindows, usable: BoolArray | None = None
    ) -> WeeklyContrast:
        """Return `later` minus the `usable` weeks of `earlier`, and the variance of that."""
        (n1, sum1, squares1), (n0, sum0, squares0) = (
            [
                _sum_over_windows(weekly_values, windows, mask)
                for weekly_values in (self.row_counts, self.sums, self.sums_of_squares)
            ]
            for windows, mask in ((later, None), (earlier, usable))
        )
        n1, n0 = n1.clip(min=1), n0.clip(min=1)
        raw_change = sum1 / n1 - sum0 / n0
        if not self.scale.is_rate:
            residual_sum_of_squares = squares1 - sum1**2 / n1 + squares0 - sum0**2 / n0
            explained = raw_change**2 / (1 / n1 + 1 / n0) / self.scale.variance_inflation
            deviance = (n1 + n0 - 2.5) * np.log1p(
                explained / residual_sum_of_squares.clip(min=1e-12)
            )
            return WeeklyContrast(raw_change, raw_change, _infer_variance(raw_change, deviance))
        pooled = (sum1 + sum0) / (n1 + n0)
        deviance = _compute_binomial_deviance(sum1, n1, pooled) + _compute_binomial_deviance(
            sum0, n0, pooled
        )
        # Shrink towards the pooled rate, so that zero hits in few rows is not an increase over zero
        # hits in many.
        change = logit((sum1 + pooled).clip(1e-9, n1 + 1 - 1e-9) / (n1 + 1)) - logit(
            (sum0 + pooled).clip(1e-9, n0 + 1 - 1e-9) / (n0 + 1)
        )
        # Log-odds diverge near a rate of zero, so cap the change at what the deviance supports.
        max_change = deviance / np.abs(sum1 - n1 * pooled).clip(min=1e-9)
        change = np.sign(raw_change) * np.minimum(np.abs(change), max_change)
        return WeeklyContrast(change, raw_change, _infer_variance(change, deviance))

    def compute_p_values(
        self, later: WeekWindows, earlier: WeekWindows, usable: BoolArray | None = None
    ) -> Floats:
        """Return two-sided p-values, averaged over the posterior of the week-effect variance.

        No data after the `later` window is used, so a replay gives the same values.
        """
        change, _, variance = self.compare_windows(later, earlier, usable)
        week_indicator = np.ones(len(self))
        inverse_week_counts = 1 / _sum_over_windows(week_indicator, later).clip(
            min=1
        ) + 1 / _sum_over_windows(week_indicator, earlier, usable).clip(min=1)
        base_variance = variance + self._compute_staffing_variance(later, earlier, usable)
        week_effect_variances = (inverse_week_counts + 2 * _PERSISTENT_VARIANCE_SHARE)[
            ..., None
        ] * (self.scale.week_sd * _WEEK_EFFECT_MULTIPLIERS) ** 2
        # Exclude the step under test from the estimate of the week-effect variance.
        log_likelihoods = self._step_likelihoods
        posterior = softmax(
            _WEEK_EFFECT_LOG_PRIOR
            + log_likelihoods.cumsum(0)[later[1] - 1]
            - log_likelihoods[later[0]],
            axis=-1,
        )
        tails = ndtr(
            -np.abs(change)[..., None] / np.sqrt(base_variance[..., None] + week_effect_variances)
        )
        p_values: Floats = 2 * (posterior * tails).sum(-1)
        return p_values

    def compute_z_scores(self, windows: WeekWindows, limit: float) -> Floats:
        """Return the signed likelihood-ratio z-score of each window's mean against `limit`."""
        row_counts, sums, sums_of_squares = (
            _sum_over_windows(weekly_values, windows)
            for weekly_values in (self.row_counts, self.sums, self.sums_of_squares)
        )
        row_counts = row_counts.clip(min=1)
        if self.scale.is_rate:
            deviance = _compute_binomial_deviance(sums, row_counts, np.clip(limit, 1e-6, 1 - 1e-6))
        else:
            deviance = (sums - row_counts * limit) ** 2 / (
                sums_of_squares - sums**2 / row_counts
            ).clip(min=1e-12)
            deviance = row_counts * np.log1p(deviance / row_counts / self.scale.variance_inflation)
        z_scores: Floats = np.sign(sums / row_counts - limit) * np.sqrt(deviance.clip(min=0))
        return z_scores

    @cached_property
    def _step_likelihoods(self) -> Floats:
        """The log-likelihood of each week-to-week step under each week-effect size."""
        week_indices = np.arange(len(self))
        current, previous = (
            (week_indices, week_indices + 1),
            ((week_indices - 1).clip(min=0), week_indices),
        )
        row_counts, previous_counts = self.row_counts, np.roll(self.row_counts, 1)
        step = self.sums / row_counts - np.roll(self.sums / row_counts, 1)
        if self.scale.is_rate:
            rate = (self.sums + np.roll(self.sums, 1) + 0.5) / (row_counts + previous_counts + 1)
            step, row_variance = step / (rate * (1 - rate)), 1 / (rate * (1 - rate))
        else:
            residual_sum_of_squares = (
                (self.sums_of_squares - self.sums**2 / row_counts).cumsum().clip(min=1e-12)
            )
            row_variance = (
                self.scale.variance_inflation
                * residual_sum_of_squares
                / (row_counts - 1).cumsum().clip(min=1)
            )
        base_variance = row_variance * (
            1 / row_counts + 1 / previous_counts
        ) + self._compute_staffing_variance(current, previous, None)
        variance = base_variance[:, None] + 2 * (self.scale.week_sd * _WEEK_EFFECT_MULTIPLIERS) ** 2
        # Use Student's t, so that a real change does not inflate the week-effect variance. Adjacent
        # steps share a week, so each has a weight of 2/3.
        log_likelihoods: Floats = -0.5 * np.log(variance) - 4.5 * np.log1p(
            step[:, None] ** 2 / variance / 7
        )
        log_likelihoods[0] = 0
        return log_likelihoods * 2 / 3

    def _compute_staffing_variance(
        self, later: WeekWindows, earlier: WeekWindows, usable: BoolArray | None
    ) -> Floats:
        """Return the variance due to the two windows' different counselors or offices."""
        n1, n0 = self.count_rows(later).clip(min=1), self.count_rows(earlier, usable).clip(min=1)
        parent = self._parent or self
        previous_week = np.searchsorted(parent.weeks, self.weeks[later[0]]) - 1
        variance = np.zeros(np.shape(n1))
        for (counts, _), between_variances in zip(
            self._unit_tables, parent._between_unit_variances, strict=True
        ):
            share_changes = (
                _sum_over_windows(counts, later) / n1[..., None]
                - _sum_over_windows(counts, earlier, usable) / n0[..., None]
            )
            # Subtract the share changes expected from random sampling, which the row variance
            # covers.
            mix_distance = ((share_changes**2).sum(-1) - 1 / n1 - 1 / n0).clip(min=0)
            variance += between_variances[previous_week.clip(min=0)] * mix_distance
        named_share = (
            _sum_over_windows(self._unit_tables[0][0].sum(1), later) / n1 if self._unit_codes else 0
        )
        assumed_staff_count = (
            n1 / (later[1] - later[0]).clip(min=1) / _ASSUMED_WEEKLY_CASELOAD
        ).clip(min=1)
        years = (later[1] + later[0] - earlier[1] - earlier[0]) / 2 / 52
        unnamed_mix_distance = (
            (1 - named_share) ** 2 * 2 * _ASSUMED_ANNUAL_TURNOVER * years / assumed_staff_count
        )
        return np.asarray(variance + self.scale.counselor_sd**2 * unnamed_mix_distance)

    @cached_property
    def _unit_tables(self) -> list[tuple[Floats, Floats]]:
        """For each cluster dimension, the row counts and value sums as weeks × units."""
        tables = []
        for codes in self._unit_codes:
            unit_ids, dense_codes = factorize(codes)
            cells, shape = (
                self._week_codes * len(unit_ids) + dense_codes,
                (len(self), len(unit_ids)),
            )
            size, named = shape[0] * shape[1], unit_ids >= 0
            counts, sums = (
                table.reshape(shape).compress(named, axis=1).astype(np.float64)
                for table in (
                    np.bincount(cells, minlength=size),
                    np.bincount(cells, self._values, size),
                )
            )
            tables.append((counts, sums))
        return tables

    @cached_property
    def _between_unit_variances(self) -> list[Floats]:
        """For each cluster dimension, the variance between units, estimated up to each week."""
        row_counts, value_sums, sums_of_squares = (
            self.row_counts.cumsum(),
            self.sums.cumsum(),
            self.sums_of_squares.cumsum(),
        )
        row_variance = (sums_of_squares / row_counts - (value_sums / row_counts) ** 2).clip(
            min=1e-9
        )
        variances = []
        for counts, sums in self._unit_tables:
            unit_counts, unit_sums = counts.cumsum(0), sums.cumsum(0)
            active_unit_count, named_row_count = (
                np.count_nonzero(unit_counts, axis=1),
                unit_counts.sum(1).clip(min=1),
            )
            # DerSimonian and Laird's estimate.
            between_sum_of_squares = (unit_sums**2 / unit_counts.clip(min=1)).sum(
                1
            ) - unit_sums.sum(1) ** 2 / named_row_count
            effective_size = (named_row_count - (unit_counts**2).sum(1) / named_row_count).clip(
                min=1
            )
            excess = (between_sum_of_squares - (active_unit_count - 1) * row_variance).clip(
                min=0
            ) / effective_size
            if self.scale.is_rate:
                excess = excess / row_variance**2
            df = (active_unit_count - 1).clip(min=0)
            prior = _PRIOR_UNIT_COUNT * self.scale.counselor_sd**2
            variances.append((df * excess + prior) / (df + _PRIOR_UNIT_COUNT - 1))
        return variances


def _sum_over_windows(
    weekly_values: Floats, windows: WeekWindows, usable: BoolArray | None = None
) -> Floats:
    """Return the sum of `weekly_values` over the `usable` weeks of each window."""
    cumulative = np.zeros((len(weekly_values) + 1, *weekly_values.shape[1:]))
    np.cumsum(
        weekly_values if usable is None else (weekly_values.T * usable).T,
        axis=0,
        out=cumulative[1:],
    )
    return np.asarray(cumulative[windows[1]] - cumulative[windows[0]])


def _infer_variance(change: Floats, deviance: Floats) -> Floats:
    """Return the variance implied by a likelihood-ratio deviance, which suits small counts too."""
    return np.asarray((change**2 + 1e-9) / deviance.clip(min=1e-9))


def _compute_binomial_deviance(hits: Floats, row_counts: Floats, rate: Floats) -> Floats:
    """Return the binomial deviance of `hits` out of `row_counts` against `rate`."""
    misses = row_counts - hits
    saturated_log_likelihood = xlogy(hits, hits / row_counts) + xlogy(misses, misses / row_counts)
    return np.asarray(2 * (saturated_log_likelihood - xlogy(hits, rate) - xlogy(misses, 1 - rate)))
