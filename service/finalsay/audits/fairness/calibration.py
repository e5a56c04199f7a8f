"""Test for calibration bias (differential prediction) between each group and the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
from scipy.special import expit

from finalsay.audits.core.model_periods import recalibrate_by_model
from finalsay.audits.core.outcomes import classify_outcomes, is_advised_observable
from finalsay.audits.core.rows import Rows
from finalsay.audits.fairness.schema import BinnedTest, Scale
from finalsay.schemas.estimates import Estimate
from finalsay.stats.calibration import (
    BIN_COUNT,
    CalibrationBins,
    Forecasts,
    assign_probability_bins,
    compare_binned_calibration,
    compute_clipped_log_odds,
    estimate_intercept_biases,
)
from finalsay.stats.clusters import Clusters
from finalsay.stats.columns import count_edges_below
from finalsay.stats.intervals import subtract_statistics, to_mean_estimate

MAX_QUANTILE_SAMPLE_SIZE = 50_000
OBSERVABLE_ONLY_NOTE = "only cases in which following the advice lets the outcome be seen"
NO_FIT = "no fit: the probabilities do not vary, or they separate the outcomes"


class _NoForecastsError(Exception):
    """A group cannot be fitted. The message is the `reason` that the report gives."""


class CalibrationBias(TypedDict):
    """The calibration fields of `JudgeGaps`."""

    intercept_bias: Estimate
    slope_bias: Estimate
    chi_squared: BinnedTest


def build_unknown_bias(reason: str) -> CalibrationBias:
    """Return a bias whose estimates and test are all unknown, with `reason`."""
    return CalibrationBias(
        intercept_bias=Estimate.unknown(reason),
        slope_bias=Estimate.unknown(reason),
        chi_squared=BinnedTest(reason=reason),
    )


def compute_calibration_biases(
    groups: Mapping[str, Rows], reference: str, judge: str, scale: Scale
) -> dict[str, CalibrationBias]:
    """Return the bias of `judge`'s probabilities for each group other than `reference`.

    The intercept and slope biases are differences in the coefficients of a logistic regression of
    the outcome on the score. All `groups` must be subsets of the same rows.

    If decisions hide outcomes that no lottery stands for, the model is tested on the cases that
    its own advice made observable, and the estimates have `OBSERVABLE_ONLY_NOTE`.
    """
    if judge != "model" or not any(map(_has_unobserved_outcomes, groups.values())):
        return _compare_groups(groups, reference, judge, scale)
    observable_groups = {
        name: rows.filter(is_advised_observable(rows) & ~classify_outcomes(rows).hidden)
        for name, rows in groups.items()
    }
    biases = _compare_groups(observable_groups, reference, judge, scale)
    for bias in biases.values():
        for estimate in (bias["intercept_bias"], bias["slope_bias"]):
            if estimate.value is not None:
                estimate.note = OBSERVABLE_ONLY_NOTE
    return biases


def _has_unobserved_outcomes(rows: Rows) -> bool:
    outcomes = classify_outcomes(rows)
    if not outcomes.hidden.any():
        return False
    return outcomes.collect_evidence(outcomes.counted).unobserved is not None


def _compare_groups(
    groups: Mapping[str, Rows], reference: str, judge: str, scale: Scale
) -> dict[str, CalibrationBias]:
    other_groups = {name: rows for name, rows in groups.items() if name != reference}
    try:
        reference_forecasts = _collect_forecasts(groups[reference], judge)
    except _NoForecastsError as error:
        reason = f"in the reference group, {error}"
        return {name: build_unknown_bias(reason) for name in other_groups}

    biases, forecasts = {}, {}
    for name, rows in other_groups.items():
        try:
            forecasts[name] = _collect_forecasts(rows, judge)
        except _NoForecastsError as error:
            biases[name] = build_unknown_bias(str(error))
    if forecasts:
        compared = [reference_forecasts, *forecasts.values()]
        if judge == "model":
            compared = _recalibrate(compared, [groups[name] for name in (reference, *forecasts)])
        fitted_biases = _fit_biases(compared, scale)
        biases.update(zip(forecasts, fitted_biases, strict=True))
    return biases


def _recalibrate(forecasts: Sequence[Forecasts], groups: Sequence[Rows]) -> list[Forecasts]:
    """Return the model's `forecasts` for `groups`, without differences between its versions."""
    indices = [
        rows.index[classify_outcomes(rows).known & ~np.isnan(rows["model_probability"])]
        for rows in groups
    ]
    sizes = list(map(len, indices))
    pooled_rows = Rows(groups[0].dataset).take(np.concatenate(indices))
    scores = recalibrate_by_model(pooled_rows, np.repeat(np.arange(len(sizes)), sizes))
    parts = np.split(scores, np.cumsum(sizes)[:-1])
    return [replace(group, scores=part) for group, part in zip(forecasts, parts, strict=True)]


def _fit_biases(groups: Sequence[Forecasts], scale: Scale) -> Iterator[CalibrationBias]:
    """Yield the bias of each of `groups[1:]` relative to `groups[0]`."""
    if scale == "logit":
        groups = _convert_to_log_odds(groups)
    reference, *other_groups = groups
    clusters = Clusters.concatenate([group.clusters for group in groups])
    intercepts = estimate_intercept_biases(groups, clusters)
    bin_group = _build_quantile_binner(groups) if scale == "logit" else _bin_by_tenth
    reference_bins = bin_group(reference)
    for group, intercept in zip(other_groups, intercepts, strict=True):
        slope = None
        if group.calibration_line and reference.calibration_line:
            slope = subtract_statistics(group.calibration_line[1], reference.calibration_line[1])
        chi_squared = BinnedTest(reason="too few rows at the same probabilities in both groups")
        if intercept and (
            test := compare_binned_calibration(bin_group(group), reference_bins, intercept)
        ):
            statistic, df, p_value = test
            chi_squared = BinnedTest(statistic=statistic, df=df, p_value=p_value)
        yield CalibrationBias(
            intercept_bias=to_mean_estimate(intercept, NO_FIT, with_p_value=True),
            slope_bias=to_mean_estimate(slope, NO_FIT, with_p_value=True),
            chi_squared=chi_squared,
        )


def _convert_to_log_odds(groups: Sequence[Forecasts]) -> list[Forecasts]:
    """Return `groups` with log-odds as scores.

    On this scale, a calibrated model is linear regardless of a group's risk distribution.
    """
    scores = compute_clipped_log_odds(np.concatenate([group.scores for group in groups]))
    parts = np.split(scores, np.cumsum([len(group.scores) for group in groups])[:-1])
    return [replace(group, scores=part) for group, part in zip(groups, parts, strict=True)]


def _bin_by_tenth(group: Forecasts) -> CalibrationBins:
    """Bin `group` into ten probability bins of equal width."""
    return group.summarize_bins(assign_probability_bins(group.scores))


def _build_quantile_binner(groups: Sequence[Forecasts]) -> Callable[[Forecasts], CalibrationBins]:
    """Return a function that bins a group at the deciles of the pooled scores.

    Groups differ in risk even within a bin, so outcomes are compared with the predictions of the
    logistic fit of the reference group, which is `groups[0]`.
    """
    scores = np.concatenate([group.scores for group in groups])
    edges = np.quantile(
        scores[:: len(scores) // MAX_QUANTILE_SAMPLE_SIZE + 1], np.arange(1, BIN_COUNT) / BIN_COUNT
    )
    intercept, slope = (
        (coefficient.value for coefficient in groups[0].calibration_line)
        if groups[0].calibration_line
        else (0, 1)
    )

    def bin_group(group: Forecasts) -> CalibrationBins:
        return group.summarize_bins(
            count_edges_below(group.scores, edges), expit(intercept + slope * group.scores)
        )

    return bin_group


def _collect_forecasts(rows: Rows, judge: str) -> Forecasts:
    """Return `judge`'s probabilities and the weighted outcomes, for the labelled rows.

    Raises:
        _NoForecastsError: If the rows cannot support a calibration fit.
    """
    scores, outcomes = rows[f"{judge}_probability"], classify_outcomes(rows)
    has_score = ~np.isnan(scores)
    if not has_score.any():
        raise _NoForecastsError("no stated probabilities")
    evidence = outcomes.collect_evidence(has_score)
    if evidence.unobserved is not None:
        raise _NoForecastsError(evidence.reason)
    indices = np.flatnonzero(evidence.labelled)
    is_adverse = outcomes.adverse[indices]
    if is_adverse.all() or not is_adverse.any():
        raise _NoForecastsError("it takes cases with each outcome")
    weights = np.ones(len(indices)) if evidence.weights is None else evidence.weights[indices]
    return Forecasts(scores[indices], is_adverse, weights, rows.clusters.take(indices))
