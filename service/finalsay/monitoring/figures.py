"""The figures that monitors watch, each built as a series with one value per decision."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import logit

from finalsay.audits.core.automation import is_rule_denial
from finalsay.audits.core.labels import format_feature_label, format_group_phrase
from finalsay.audits.core.outcomes import classify_outcomes, is_advised_observable
from finalsay.audits.core.splits import encode_groups, group_indices_by_code
from finalsay.monitoring.series import MonitoredRows, Series, compute_week_indices
from finalsay.stats.columns import argsort_codes, factorize
from finalsay.stats.weekly import MetricScale

MAX_VALUES_PER_GROUP = 50
_CELLS_PER_BATCH = 50_000_000

_BEHAVIOUR_SCALE = MetricScale(
    is_rate=True, min_effect=0.4, week_sd=0.15, counselor_sd=0.5, min_rate_difference=0.01
)
_GRANT_SCALE = MetricScale(
    is_rate=True, min_effect=0.3, week_sd=0.1, counselor_sd=0.25, min_rate_difference=0.02
)
_SECONDS_SCALE = MetricScale(is_rate=False, min_effect=0.4, week_sd=0.08, counselor_sd=0.4)
_RATING_SCALE = MetricScale(is_rate=False, min_effect=0.4, week_sd=0.05, counselor_sd=0.5)
_BLANK_SCALE = MetricScale(
    is_rate=True, min_effect=0.6, week_sd=0.25, counselor_sd=0.5, min_rate_difference=0.05
)
_SCORE_SCALE = MetricScale(is_rate=False, min_effect=0.25, week_sd=0.06, counselor_sd=0.15)
_SLOPE_SCALE = MetricScale(is_rate=False, min_effect=0.5, week_sd=0.05, counselor_sd=0.05)
_MIN_RISK_VARIANCE = 1e-5
_GAP_SCALE = MetricScale(is_rate=False, min_effect=0.06, week_sd=0.015, counselor_sd=0.03)


def _build_denial_override_series(monitored: MonitoredRows) -> Iterator[Series]:
    label = "the share of the model's denials that counselors overrode"
    yield monitored.build_series(
        monitored.overridable & ~monitored.rows["model_grant"],
        monitored.rows["final_grant"],
        label,
        _BEHAVIOUR_SCALE,
    )


def _build_grant_override_series(monitored: MonitoredRows) -> Iterator[Series]:
    label = "the share of the model's grants that became denials"
    yield monitored.build_series(
        monitored.overridable & monitored.rows["model_grant"],
        ~monitored.rows["final_grant"],
        label,
        _BEHAVIOUR_SCALE,
    )


def _build_override_series(monitored: MonitoredRows) -> Iterator[Series]:
    label = "the share of decisions that changed the model's level"
    yield monitored.build_series(
        monitored.overridable, monitored.rows["override"], label, _BEHAVIOUR_SCALE
    )


def _build_dissent_series(monitored: MonitoredRows) -> Iterator[Series]:
    rows, label = monitored.rows, "the share of cases with an override that the policy refused"
    yield monitored.build_series(
        rows["advice"] & (rows["model_level"] >= 0) & monitored.by_person,
        rows["dissent"],
        label,
        _BEHAVIOUR_SCALE,
    )


def _build_grant_series(monitored: MonitoredRows) -> Iterator[Series]:
    label = f"the share of decisions that granted {monitored.rows.program.wording.benefit}"
    yield monitored.build_series(
        monitored.untruncated, monitored.rows["final_grant"], label, _GRANT_SCALE
    )


def _build_referral_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield the share that went to a person, among the cases that automation or a rule routed."""
    rows, label = monitored.rows, "the share of decided cases that went to a person"
    is_referred = ~rows.is_missing("referral")
    is_routed = is_referred | (rows["automatic"] & ~rows["imported"])
    yield monitored.build_series(is_routed, is_referred, label, _GRANT_SCALE)


def _build_decision_time_series(monitored: MonitoredRows) -> Iterator[Series]:
    seconds = monitored.rows["seconds"]
    timed = monitored.build_series(
        monitored.decided & monitored.by_person & (seconds > 0),
        seconds,
        "the typical time to decide",
        _SECONDS_SCALE,
    )
    # Cap the times, so that one page left open overnight does not outweigh a hundred decisions.
    yield replace(
        timed,
        unit="seconds",
        test_values=np.log(timed.values.clip(0.5, _compute_seconds_cap(timed))),
    )


def _compute_seconds_cap(timed: Series) -> float:
    """Return 20 times the median of the first 100 times, and at least 600 seconds.

    Later decisions cannot change it, so a replay does not depend on future weeks.
    """
    earliest = timed.values[argsort_codes(factorize(timed.week)[1])[:100]]
    return max(20 * float(np.median(earliest)), 600) if len(earliest) else 600


def _build_rushed_decision_series(monitored: MonitoredRows) -> Iterator[Series]:
    seconds, label = monitored.rows["seconds"], "the share of decisions made in under 5 seconds"
    yield monitored.build_series(
        monitored.decided & monitored.by_person & (seconds > 0),
        seconds < 5,
        label,
        _BEHAVIOUR_SCALE,
    )


def _build_confidence_series(monitored: MonitoredRows) -> Iterator[Series]:
    rating = monitored.rows["confidence"]
    series = monitored.build_series(
        (rating > 0) & monitored.by_person, rating, "counselors' average confidence", _RATING_SCALE
    )
    yield replace(series, unit="rating")


def _build_blank_series(monitored: MonitoredRows) -> Iterator[Series]:
    yield from _build_blank_input_series(monitored)
    yield from _build_blank_group_series(monitored)


def _build_blank_group_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield the blank rate of each group attribute that is ever blank and is not an input."""
    rows, program = monitored.rows, monitored.rows.program
    for name in (group for group in program.groups if group not in program.inputs):
        codes, names = encode_groups(rows, name)
        label = f"the share of cases with “{format_feature_label(program, name)}” left blank"
        series = monitored.build_series(
            ~rows["erased"], codes == len(names) - 1, label, _BLANK_SCALE
        )
        if series.values.any():
            yield replace(series, part=name, family="inputs")


def _build_blank_input_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield the blank rate of each input that is ever blank."""
    rows, program = monitored.rows, monitored.rows.program
    if not (program.inputs and len(rows)):
        return
    inputs, batch_size = list(program.inputs), max(_CELLS_PER_BATCH // len(rows), 1)
    tables = (
        rows.load_features(inputs[start : start + batch_size])
        for start in range(0, len(inputs), batch_size)
    )
    blank = pl.DataFrame([column.is_null() for table in tables for column in table])
    if not (ever_blank := [column.name for column in blank if column.any()]):
        return
    # Rows that were imported without any features do not count as blank.
    absent = rows["imported"] & blank.select(pl.all_horizontal(pl.all())).to_series().to_numpy()
    indices = np.flatnonzero(~(absent | rows["erased"]))
    rows_with_features, week = rows.take(indices), monitored.week[indices]
    for name in ever_blank:
        if (values := blank[name].to_numpy()[indices]).any():
            label = f"the share of cases with “{format_feature_label(program, name)}” left blank"
            floats = values.astype(np.float64)
            yield Series(
                rows_with_features, week, floats, label, _BLANK_SCALE, part=name, family="inputs"
            )


def _build_score_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield the mean and the spread of the scores, and the high-risk rate of unscored advice."""
    rows, risk = monitored.rows, monitored.rows["model_probability"]
    scored = ~np.isnan(risk)
    if (level_only := ~scored & (rows["model_level"] >= 0)).any():
        label = "the share of cases that the model called high risk"
        levels = monitored.build_series(level_only, rows["model_positive"], label, _GRANT_SCALE)
        yield replace(levels, part="levels", family="scores")
    series = monitored.build_series(
        scored, risk, "the average risk that the model gave", _SCORE_SCALE
    )
    margin = logit(series.values.clip(0.001, 0.999))
    yield replace(series, test_values=margin, family="scores")
    # The spread of the scores can change while their mean does not.
    week = factorize(series.week)[1]
    sizes = np.bincount(week)
    values, tested = (
        np.abs(column - (np.bincount(week, column) / sizes)[week])
        for column in (series.values, margin)
    )
    label = "the usual distance of the model's risks from their average"
    spread = replace(series, values=values, test_values=tested, label=label)
    yield replace(spread, part="spread", family="scores").filter(sizes[week] >= 10)


def _build_calibration_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield the outcome minus the predicted risk, in the week in which the outcome fell due."""
    rows, outcomes = monitored.rows, classify_outcomes(monitored.rows)
    due_at = pl.col("decided_at") + pl.duration(days=pl.col("horizon_days"))
    week = compute_week_indices(due_at, rows.dataset)[rows.index]
    risk = rows["model_probability"]
    due = (
        monitored.decided
        & ~np.isnan(risk)
        & (week < monitored.end_week)
        & (outcomes.known | outcomes.missing)
        & is_advised_observable(rows)
        & ~is_rule_denial(rows)
    )
    residuals = outcomes.adverse.astype(np.float64) - risk
    label = "the share of cases that ended badly, compared with what the model predicted,"
    series = Series(rows, week, residuals, label, _GAP_SCALE, "gap").filter(due)
    # Adverse outcomes are often recorded first, so a week is skipped until it is as complete as
    # earlier weeks.
    is_known = outcomes.known.compress(due)
    week_codes = factorize(series.week)[1]
    sizes = np.bincount(week_codes)
    recorded = np.bincount(week_codes, is_known) / sizes
    typical_rate = pl.Series(recorded).replace(0, None).rolling_median(52, min_samples=1).to_numpy()
    tolerance = 0.05 + 2 * np.sqrt(typical_rate * (1 - typical_rate) / sizes)
    series = series.filter(is_known & (recorded >= typical_rate - tolerance)[week_codes])
    yield series
    yield _build_slope_series(series)


def _build_slope_series(residuals: Series) -> Series:
    """Return values whose weekly mean is the least-squares slope of the outcome on the risk.

    Scores can stop predicting while the mean residual stays at zero.
    """
    risk, week_codes = residuals.rows["model_probability"], factorize(residuals.week)[1]
    sizes = np.bincount(week_codes)
    centered = risk - (np.bincount(week_codes, risk) / sizes)[week_codes]
    variances = (np.bincount(week_codes, centered**2) / sizes)[week_codes]
    return Series(
        residuals.rows,
        residuals.week,
        1 + residuals.values * centered / variances.clip(min=_MIN_RISK_VARIANCE),
        "the share of the predicted differences in risk that came true",
        _SLOPE_SCALE,
        part="slope",
        fall_title="The model's scores predict outcomes less well",
    ).filter((sizes[week_codes] >= 5) & (variances > _MIN_RISK_VARIANCE))


def _build_grant_gap_series(monitored: MonitoredRows) -> Iterator[Series]:
    """Yield each group's grant rate minus that of everyone else in the same week.

    The largest group is skipped, because its gap follows from the others.
    """
    program = monitored.rows.program
    for attribute in program.groups:
        codes, names = encode_groups(monitored.rows, attribute)
        stated = monitored.untruncated & ~monitored.rows["erased"] & (codes != len(names) - 1)
        everyone = monitored.build_series(stated, monitored.rows["final_grant"], "", _GAP_SCALE)
        week_codes = factorize(everyone.week)[1]
        row_counts, grant_counts = np.bincount(week_codes), np.bincount(week_codes, everyone.values)
        groups = sorted(
            group_indices_by_code(codes.compress(stated)).items(), key=lambda item: -len(item[1])
        )
        for code, index in groups[1:MAX_VALUES_PER_GROUP]:
            group_series, week = everyone.take(index), week_codes[index]
            other_count = (row_counts - np.bincount(week, minlength=len(row_counts)))[week]
            other_grants = (grant_counts - np.bincount(week, group_series.values, len(row_counts)))[
                week
            ]
            group_text = format_group_phrase(program, attribute, names[code])
            yield replace(
                group_series,
                values=group_series.values - other_grants / other_count.clip(min=1),
                label=f"the grant rate of {group_text}, compared with everyone else's,",
                scale=_GAP_SCALE._replace(
                    variance_inflation=round(len(week_codes) / (len(week_codes) - len(index)), 1)
                ),
                unit="gap",
                part=f"{attribute}={names[code]}",
                family=attribute,
                disclosure_weeks=(everyone.week, group_series.week),
            ).filter(other_count > 0)


class MonitoredFigure(NamedTuple):
    """The function that builds a figure's series, and its alerts' titles."""

    build_series: Callable[[MonitoredRows], Iterator[Series]]
    fall_title: str
    rise_title: str


FIGURES = {
    "denial_override_rate": MonitoredFigure(
        _build_denial_override_series, "Fewer denials are overridden", "More denials are overridden"
    ),
    "grant_override_rate": MonitoredFigure(
        _build_grant_override_series, "Fewer grants are overridden", "More grants are overridden"
    ),
    "override_rate": MonitoredFigure(
        _build_override_series, "There are fewer overrides", "There are more overrides"
    ),
    "dissent_rate": MonitoredFigure(
        _build_dissent_series, "There is less dissent", "There is more dissent"
    ),
    "grant_rate": MonitoredFigure(
        _build_grant_series, "Fewer people are granted", "More people are granted"
    ),
    "referral_rate": MonitoredFigure(
        _build_referral_series, "Fewer cases go to a person", "More cases go to a person"
    ),
    "median_seconds": MonitoredFigure(
        _build_decision_time_series, "Decisions are faster", "Decisions are slower"
    ),
    "under_5_seconds": MonitoredFigure(
        _build_rushed_decision_series, "Fewer decisions are rushed", "More decisions are rushed"
    ),
    "confidence": MonitoredFigure(
        _build_confidence_series, "Confidence has fallen", "Confidence has risen"
    ),
    "blank_inputs": MonitoredFigure(
        _build_blank_series, "Fewer inputs are blank", "More inputs are blank"
    ),
    "score_drift": MonitoredFigure(_build_score_series, *["The model's scores have shifted"] * 2),
    "calibration": MonitoredFigure(
        _build_calibration_series,
        "Outcomes have improved against the model's predictions",
        "Outcomes have worsened against the model's predictions",
    ),
    "grant_gap": MonitoredFigure(
        _build_grant_gap_series, *["The gap in grants between groups has moved"] * 2
    ),
}
