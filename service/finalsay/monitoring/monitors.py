"""Run the monitors over a dataset's complete weeks. Nothing here writes to the ledger."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.monitoring.alert_text import describe_signal
from finalsay.monitoring.figures import FIGURES
from finalsay.monitoring.series import MonitoredRows, Series, split_series, to_week_start
from finalsay.program import Program
from finalsay.program.monitors import DEFAULT_MONITORS, Monitor
from finalsay.schemas.alerts import Signal
from finalsay.stats.arrays import Codes, Floats
from finalsay.stats.change_detection import (
    MIN_BASELINE_WEEKS,
    MIN_WINDOW_ROW_COUNT,
    ChangePeriod,
    detect_breaches,
    detect_changes,
)
from finalsay.stats.weekly import WeeklySeries

# The probability of a false alert per year. Most of the budget goes to the most important figure.
_ANNUAL_ALPHA_BY_FIGURE = {"denial_override_rate": 0.02}
_DEFAULT_ANNUAL_ALPHA = 0.003
_DECLARED_ANNUAL_ALPHA = 0.02
_LIMIT_ANNUAL_ALPHA = 0.1
"""Applies to a figure exactly at its limit. Far from the limit, the rate is near zero."""
_OFFICE_ANNUAL_ALPHA_BY_FIGURE = {"denial_override_rate": 0.005, "median_seconds": 0.003}
_INACTIVITY_WEEKS = 13


@dataclass(frozen=True)
class _Detection:
    """A period detected in one series, before it becomes a `Signal`."""

    series: Series
    period: ChangePeriod
    by: str | None = None
    group: str | None = None
    limit: float | None = None
    related_series: list[Series] = field(default_factory=list)


def list_monitors(program: Program) -> list[Monitor]:
    """Return the default monitors and the program's own, which replace defaults of their name."""
    names = (*DEFAULT_MONITORS, "referral_rate") if program.automation else DEFAULT_MONITORS
    defaults = {name: Monitor(name=name, figure=name) for name in names}
    return list((defaults | {monitor.name: monitor for monitor in program.monitors}).values())


def replay_monitors(dataset: AuditDataset, until: datetime) -> list[Signal]:
    """Return the signals that weekly checks up to `until` would have raised, in order."""
    monitored = MonitoredRows.from_dataset(dataset, until)
    if not len(monitored.rows):
        return []
    weeks, signals = monitored.weeks, []
    for monitor in list_monitors(dataset.program):
        declared = monitor in dataset.program.monitors
        detections = (
            _run_declared_monitor(monitored, monitor)
            if declared
            else _run_default_monitor(monitored, monitor.figure)
        )
        for detection in _merge_related_detections(detections):
            signals.append(_build_signal(monitor, _end_if_inactive(detection, weeks)))
    return sorted(signals, key=lambda signal: signal.raised_at)


def find_signal_series(monitored: MonitoredRows, signal: Signal) -> Series | None:
    """Return the series behind `signal`, or None if the dataset no longer has its rows."""
    for series in FIGURES[signal.figure].build_series(monitored):
        if series.part == signal.part and len(series.week):
            return split_series(series, signal.by).get(signal.group or "") if signal.by else series
    return None


def _run_default_monitor(monitored: MonitoredRows, figure: str) -> list[_Detection]:
    """Detect changes in `figure`, dividing its false alert rate among its series."""
    parts = [series for series in FIGURES[figure].build_series(monitored) if len(series.week)]
    annual_alpha = _ANNUAL_ALPHA_BY_FIGURE.get(figure, _DEFAULT_ANNUAL_ALPHA)
    if figure in _OFFICE_ANNUAL_ALPHA_BY_FIGURE and parts:
        return _detect_program_and_office_changes(
            parts[0], annual_alpha, _OFFICE_ANNUAL_ALPHA_BY_FIGURE[figure]
        )
    # Inputs that were never blank count as tests too, and only a rise in blanks is an alert.
    program, is_blank_rate = monitored.rows.program, figure == "blank_inputs"
    test_count = len({*program.inputs, *program.groups}) if is_blank_rate else len(parts)
    return [
        _Detection(series, period)
        for series in parts
        for period in _detect_at_constant_alpha(
            series.aggregate_weekly(),
            annual_alpha / test_count,
            only=False if series.fall_title else is_blank_rate or None,
        )
    ]


def _detect_program_and_office_changes(
    program_series: Series, annual_alpha: float, office_annual_alpha: float
) -> list[_Detection]:
    """Detect changes in the program and in each office, reporting each change once.

    A change is reported for the program if it is general, and otherwise for its offices.
    """
    weekly, offices = program_series.aggregate_weekly(), split_series(program_series, "office")
    candidates, office_detections = _detect_at_constant_alpha(weekly, annual_alpha), []
    if len(offices) > 1 or program_series.rows.is_missing("office").any():
        starts = [series.week.min() for series in offices.values()]
        for name, series in offices.items():
            office_weekly = series.aggregate_weekly(weekly)
            periods = detect_changes(
                office_weekly,
                _divide_alpha_among_groups(office_annual_alpha, starts, office_weekly),
            )
            office_detections += [_Detection(series, period, "office", name) for period in periods]
    program_periods: list[ChangePeriod] = []
    for period in candidates:
        same_direction = [
            detection
            for detection in office_detections
            if detection.period.is_increase == period.is_increase
        ]
        explained_rows = [
            detection.series.rows.index
            for detection in same_direction
            if detection.period.is_open_in(period.detected_week)
        ]
        remainder = program_series.filter(
            ~np.isin(program_series.rows.index, np.concatenate([np.arange(0), *explained_rows]))
        )
        if (
            not explained_rows
            or len(remainder.week) < MIN_WINDOW_ROW_COUNT
            or _has_remainder_changed(remainder, period)
        ):
            program_periods.append(period)
        else:
            later = _detect_at_constant_alpha(
                remainder.aggregate_weekly(weekly), annual_alpha, only=period.is_increase
            )
            program_periods += [
                candidate
                for candidate in later
                if period.is_open_in(candidate.detected_week) and candidate not in program_periods
            ]
    return [_Detection(program_series, period) for period in program_periods] + [
        detection
        for detection in office_detections
        if not any(
            period.is_increase == detection.period.is_increase
            and period.is_open_in(detection.period.detected_week)
            for period in program_periods
        )
    ]


def _has_remainder_changed(remainder: Series, period: ChangePeriod) -> bool:
    """Return whether `remainder` moved by half of a material change in the period's weeks."""
    during = (remainder.week >= period.start_week) & (remainder.week <= period.detected_week)
    compared = remainder.filter(during | np.isin(remainder.week, period.baseline_weeks))
    weekly = replace(
        compared, week=(compared.week >= period.start_week).astype(np.intp)
    ).aggregate_weekly()
    if len(weekly) < 2:
        return False
    start, middle, end = np.arange(3)[:, None]
    change = weekly.compare_windows((middle, end), (start, middle)).change.item()
    return bool((change if period.is_increase else -change) >= remainder.scale.min_effect / 2)


def _run_declared_monitor(monitored: MonitoredRows, monitor: Monitor) -> Iterator[_Detection]:
    """Detect breaches of the monitor's limits, or changes if it declares no limit."""
    by, parts = (
        monitor.by,
        [series for series in FIGURES[monitor.figure].build_series(monitored) if len(series.week)],
    )
    if monitor.figure == "grant_gap":
        by, parts = None, [series for series in parts if by in (None, series.family)]
    limits = _list_limits(monitor)
    if limits:
        parts = [series for series in parts if not series.fall_title]
    if limits and monitor.figure == "score_drift":
        parts = [series for series in parts if series.part != "spread"]
    for program_series in parts:
        groups: dict[str, Series] = split_series(program_series, by) if by else {"": program_series}
        starts, within = (
            [series.week.min() for series in groups.values()],
            program_series.aggregate_weekly(),
        )
        for name, series in groups.items():
            if not limits:
                weekly = series.aggregate_weekly(within)
                for period in detect_changes(
                    weekly,
                    _divide_alpha_among_groups(_DECLARED_ANNUAL_ALPHA / len(parts), starts, weekly),
                    False if series.fall_title else None,
                ):
                    yield _Detection(series, period, by, name or None)
            for limit, is_upper in limits:
                weekly, threshold = _prepare_limit_test(series, limit)
                annual_alpha = _divide_alpha_among_groups(_LIMIT_ANNUAL_ALPHA, starts, weekly)
                for period in detect_breaches(weekly, annual_alpha, threshold, is_upper):
                    yield _Detection(series, period, by, name or None, limit)


def _list_limits(monitor: Monitor) -> list[tuple[float, bool]]:
    """Return `(limit, is_upper)` pairs. For a gap, a maximum alone applies in both directions."""
    low, high = monitor.min, monitor.max
    if monitor.figure in ("grant_gap", "calibration") and low is None and high and high > 0:
        low = -high
    return [
        (limit, is_upper) for limit, is_upper in ((low, False), (high, True)) if limit is not None
    ]


def _prepare_limit_test(series: Series, limit: float) -> tuple[WeeklySeries, float]:
    """Return the weekly values to test against `limit`, and the limit on their scale."""
    if series.unit != "seconds":
        return WeeklySeries(series.week, series.values, series.scale), limit
    # A median is over a limit when more than half of the times are. Ties count for half.
    over = (np.sign(series.values - limit) + 1) / 2
    return WeeklySeries(series.week, over, series.scale._replace(is_rate=True)), 0.5


def _detect_at_constant_alpha(
    weekly: WeeklySeries, annual_alpha: float, only: bool | None = None
) -> list[ChangePeriod]:
    if len(weekly) <= MIN_BASELINE_WEEKS:
        return []
    return detect_changes(weekly, np.full(len(weekly), annual_alpha), only)


def _divide_alpha_among_groups(
    annual_alpha: float, start_weeks: Sequence[np.integer], weekly: WeeklySeries
) -> Floats:
    """Return each week's alpha: `annual_alpha` divided by the number of groups seen so far."""
    return annual_alpha / np.searchsorted(np.sort(start_weeks), weekly.weeks, side="right")


def _merge_related_detections(detections: Iterable[_Detection]) -> list[_Detection]:
    """Merge detections of one family, group and week, and drop those that disclose a small group.

    For example, twenty inputs that go blank together give one alert, which ends with the last.
    """
    merged: dict[object, _Detection] = {}
    for index, detection in enumerate(detections):
        period, family = detection.period, detection.series.family
        baseline_discloses = period.baseline_weeks and detection.series.discloses_small_group(
            period.baseline_weeks[0], period.baseline_weeks[-1]
        )
        if baseline_discloses or detection.series.discloses_small_group(
            period.start_week, period.detected_week
        ):
            continue
        key = (family, detection.group, period.detected_week) if family else index
        if (first := merged.setdefault(key, detection)) is not detection:
            ends = [end for end in (first.period.end_week, period.end_week) if end is not None]
            merged[key] = replace(
                first,
                period=replace(first.period, end_week=max(ends) if len(ends) == 2 else None),
                related_series=[*first.related_series, detection.series],
            )
    return list(merged.values())


def _end_if_inactive(detection: _Detection, weeks: Codes) -> _Detection:
    """End a group's period once it has had no decisions for `_INACTIVITY_WEEKS` active weeks.

    Otherwise the alert of a closed office would stay open forever.
    """
    later_weeks = weeks[weeks > detection.series.week.max()]
    if (
        detection.by is None
        or detection.period.end_week is not None
        or len(later_weeks) < _INACTIVITY_WEEKS
    ):
        return detection
    return replace(
        detection,
        period=replace(detection.period, end_week=int(later_weeks[_INACTIVITY_WEEKS - 1])),
    )


def _build_signal(monitor: Monitor, detection: _Detection) -> Signal:
    """Convert a detection to a `Signal`, with its title and summary."""
    series, period = detection.series, detection.period
    during = (series.week >= period.start_week) & (series.week <= period.detected_week)
    limit, zone = detection.limit, series.rows.program.zone
    signal = Signal(
        monitor=monitor.name,
        figure=monitor.figure,
        by=detection.by,
        group=detection.group,
        part=series.part,
        direction="up" if period.is_increase else "down",
        since=to_week_start(period.start_week, zone),
        raised_at=to_week_start(period.detected_week + 1, zone),
        ended_at=None if period.end_week is None else to_week_start(period.end_week + 1, zone),
        expected=series.compute_figure(np.isin(series.week, period.baseline_weeks))
        if limit is None
        else limit,
        observed=series.compute_figure(during),
        limit=limit is not None,
        further=period.is_escalation,
        title="",
        summary="",
    )
    return describe_signal(signal, series, detection.related_series)
