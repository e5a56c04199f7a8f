"""Feature selection and regressions for the `drivers` audit."""

import numpy as np
from scipy.special import logit

from finalsay.audits.core.covariates import Covariate, stack_covariates
from finalsay.audits.core.discretion import is_discretionary
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.strata import (
    demean_by_counselor_and_stratum,
    encode_advice_cells,
    encode_score_bands,
)
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Codes, Floats
from finalsay.stats.columns import count_true
from finalsay.stats.intervals import to_mean_estimate
from finalsay.stats.regression import fit_identifiable_logistic, fit_linear
from finalsay.stats.separability import correlate_columns

DEFAULT_FEATURE_COUNT = 8
MIN_ROWS_PER_TERM = 5
ROWS_PER_BAND = 50
MAX_BAND_COUNT = 20
# The threshold for selecting a feature. Its significance is tested afterwards.
MIN_SELECTION_Z_SCORE = 2.5
TOO_FEW_ROWS_REASON = "too few rows on one side or both"


def is_comparable(rows: Rows) -> BoolArray:
    """Flag the discretionary rows, without the unscored ones if most rows have a score.

    Within a level alone, every input of the model would appear to add to its advice.
    """
    flags, has_score = is_discretionary(rows), ~np.isnan(rows["model_probability"])
    return flags & has_score if 2 * count_true(flags & has_score) >= count_true(flags) else flags


def select_features(rows: Rows, terms: list[Covariate]) -> list[str]:
    """Return the default features: first those that predict decisions given the advice.

    Ranking by correlation alone would select only the model's own features.
    """
    if not terms:
        return []
    columns, discretionary = stack_covariates(terms), is_comparable(rows)
    sides = (rows["model_positive"], rows["final_positive"], rows["up"], rows["down"])
    strength = np.abs(np.stack([correlate_columns(columns, side) for side in sides])).max(axis=0)
    order = [
        *_select_forward(rows.filter(discretionary), columns[discretionary]),
        *np.argsort(-strength, kind="stable"),
    ]
    return list(dict.fromkeys(terms[index].feature for index in order))[:DEFAULT_FEATURE_COUNT]


def _select_forward(rows: Rows, columns: Floats) -> list[int]:
    """Return column indices by forward selection, within counselors and advice bands.

    Given the advice, an omitted feature would make other features appear to have an effect.
    """
    if not len(rows):
        return []
    bands = _assign_advice_bands(rows)
    residual = target = demean_by_counselor_and_stratum(rows, rows["final_positive"][None], bands)[
        0
    ]
    standard_deviations = columns.std(axis=0).clip(min=1e-9)
    chosen: list[int] = []
    selected_columns = np.empty((0, len(rows)))
    for _ in range(2 * DEFAULT_FEATURE_COUNT):
        z_scores = (
            np.abs(residual @ columns) / standard_deviations / (np.linalg.norm(residual) + 1e-6)
        )
        if z_scores.max() < MIN_SELECTION_Z_SCORE:
            break
        chosen.append(int(z_scores.argmax()))
        selected_columns = np.vstack(
            [selected_columns, demean_by_counselor_and_stratum(rows, columns.T[chosen[-1:]], bands)]
        )
        residual = (
            target
            - np.linalg.pinv(selected_columns @ selected_columns.T, hermitian=True)
            @ (selected_columns @ target)
            @ selected_columns
        )
    return chosen


def _assign_advice_bands(rows: Rows) -> Codes:
    return encode_score_bands(rows, encode_advice_cells(rows), ROWS_PER_BAND, MAX_BAND_COUNT)


def estimate_log_odds(rows: Rows, columns: Floats, positive: BoolArray) -> list[Estimate]:
    """Estimate each column's coefficient in a logistic regression of `positive`."""
    if _has_too_few_rows(columns, positive):
        return [Estimate.unknown(TOO_FEW_ROWS_REASON, len(rows)) for _ in columns.T]
    return [
        Estimate.unknown(coefficient, len(rows))
        if isinstance(coefficient, str)
        else to_mean_estimate(coefficient, with_p_value=True)
        for coefficient in fit_identifiable_logistic(columns, positive, rows.clusters)
    ]


def estimate_log_odds_given_advice(rows: Rows, columns: Floats) -> list[Estimate]:
    """Estimate each column's log-odds of a high-risk decision, controlling for the advice."""
    advice = [rows["model_level"] == level for level in range(1, len(rows.program.levels))]
    if not (unscored := np.isnan(probability := rows["model_probability"])).all():
        probability = np.where(unscored, 0.5, probability)
        model_log_odds = logit(probability.clip(0.001, 0.999))
        # Overrides become rarer away from the threshold, possibly at a different rate on each side.
        advice += [
            probability,
            model_log_odds,
            model_log_odds * rows["model_positive"],
            *[unscored] * bool(unscored.any()),
        ]
    advice += [rows["line"], rows["line"] * rows["model_positive"]] * bool(
        np.diff(rows["line"]).any()
    )
    design = np.vstack([*advice, columns.T]).T
    return estimate_log_odds(rows, design, rows["final_positive"])[len(advice) :]


def estimate_extra_high_risk(rows: Rows, columns: Floats) -> list[Estimate]:
    """Fit a linear probability model within counselors, score bands and periods.

    Its coefficients are shares of cases, and stay finite if a feature always causes an override.
    """
    positive = rows["final_positive"]
    departures = positive != rows["model_positive"]
    if _has_too_few_rows(columns, positive) or departures.sum() < MIN_ROWS_PER_TERM:
        return [Estimate.unknown(TOO_FEW_ROWS_REASON, len(rows)) for _ in columns.T]
    centered = demean_by_counselor_and_stratum(
        rows, np.vstack([positive, columns.T]), _assign_advice_bands(rows), within_periods=True
    )
    # The norm of each column after projecting out the earlier ones.
    residual_norms = np.abs(np.diagonal(np.linalg.qr(centered[1:].T, mode="r")))
    used = np.flatnonzero(residual_norms > 1e-3 * np.linalg.norm(columns, axis=0) + 1e-9)
    fit = fit_linear(centered[1:][used].T, centered[0], rows.clusters) if len(used) else None
    slopes = dict(zip(used.tolist(), fit.coefficients, strict=True)) if fit else {}
    empty_reason = "it does not vary among a counselor's cases with the same advice"
    return [
        to_mean_estimate(slopes.get(index), empty_reason, with_p_value=True)
        for index in range(columns.shape[1])
    ]


def _has_too_few_rows(columns: Floats, positive: BoolArray) -> bool:
    minority_count = min(positive.sum(), (~positive).sum())
    return bool(
        minority_count < MIN_ROWS_PER_TERM
        or len(positive) < MIN_ROWS_PER_TERM * (columns.shape[1] + 1)
    )
