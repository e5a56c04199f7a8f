"""Write an alert's title and summary for a manager. No text includes a counselor's name."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from finalsay.audits.core.formatting import format_share, join_sentences
from finalsay.audits.core.labels import format_feature_label, format_group_phrase
from finalsay.monitoring.figures import FIGURES
from finalsay.monitoring.points import compute_point, find_latest_point
from finalsay.monitoring.series import Series, to_week_index, to_week_start
from finalsay.program import Program
from finalsay.schemas.alerts import Signal
from finalsay.text import format_count, format_list

_OVERRELIANCE_ADVICE = (
    "Counselors may be taking the advice without weighing it, so ask what has changed"
)
_ADVICE_BY_DIRECTION = {
    ("denial_override_rate", "down"): _OVERRELIANCE_ADVICE,
    ("override_rate", "down"): _OVERRELIANCE_ADVICE,
    ("median_seconds", "down"): _OVERRELIANCE_ADVICE,
    ("under_5_seconds", "up"): _OVERRELIANCE_ADVICE,
    ("denial_override_rate", "up"): "Counselors may know something that the model does not, "
    "so read the reasons that they give",
    ("blank_inputs", "up"): "Check the form or the system that supplies the data",
}
_DEFAULT_ADVICE = "Ask the managers concerned what changed at that time, and whether it was meant"
_ADVICE_BY_FIGURE = {
    "score_drift": "The cases or their data may have changed, and the drift audit shows where",
    "calibration": "Check whether the model still fits, and whether to retrain it",
    "grant_gap": "The fairness audit shows whether the model or the counselors made the gap",
}


def describe_signal(signal: Signal, series: Series, related_series: Sequence[Series]) -> Signal:
    """Return `signal` with its title and summary filled in.

    `related_series` are other series of the same family that changed in the same week.
    """
    program, figure = series.rows.program, FIGURES[signal.figure]
    rose, scope = signal.direction == "up", _format_scope(program, signal)
    expected, observed = _format_distinct_values(series, signal.expected, signal.observed)
    first_week, last_week = to_week_index(signal.since), to_week_index(signal.raised_at) - 1
    row_count = compute_point(series, first_week, last_week).row_count
    period = f"{_format_week_range(first_week, last_week)} ({format_count(row_count, 'case')})"
    if signal.limit:
        side = "above" if rose else "below"
        relation = "beyond" if series.unit == "gap" else side
        title = f"“{signal.monitor}” is {relation} its limit"
        predicate = f"was {observed} {period}, which is {relation} the limit of {expected}"
    else:
        title = figure.rise_title if rose else series.fall_title or figure.fall_title
        verb = "moved" if series.unit == "gap" else "rose" if rose else "fell"
        verb += " further" * signal.further
        predicate = f"{verb} from {expected} to {observed} {period}"
    advice = _ADVICE_BY_DIRECTION.get(
        (signal.figure, signal.direction), _ADVICE_BY_FIGURE.get(signal.figure, _DEFAULT_ADVICE)
    )
    summary = join_sentences(
        f"{scope}{', ' * bool(scope)}{series.label} {predicate}",
        None if signal.ended_at else describe_latest_value(series, last_week),
        _describe_related_series(program, signal, related_series),
        _describe_model_change(series, first_week, last_week),
        None if signal.ended_at else advice,
    )
    return signal.model_copy(update={"title": f"{title} {scope}".strip(), "summary": summary})


def describe_latest_value(series: Series, after_week: int) -> str | None:
    """Return a sentence on the series' latest value after `after_week`, or None."""
    latest_point = find_latest_point(series, after_week)
    if latest_point is None:
        return None
    period = _format_week_range(latest_point.first_week, latest_point.last_week)
    return join_sentences(f"{period} it was {_format_value(series, latest_point.value)}")


def format_day(moment: datetime) -> str:
    return f"{moment.day} {moment:%B %Y}"


def _format_week_range(first_week: int, last_week: int) -> str:
    if first_week == last_week:
        return f"in the week of {format_day(to_week_start(first_week))}"
    last_day = to_week_start(last_week + 1) - timedelta(days=1)
    return f"in the {last_week - first_week + 1} weeks to {format_day(last_day)}"


def _format_scope(program: Program, signal: Signal) -> str:
    """Return a phrase such as "in office o3", or "" for a signal on the whole program."""
    if signal.by is None or signal.group is None:
        return ""
    if signal.by == "counselor":
        return "for one counselor"
    preposition = (
        "among" if signal.by in program.groups else "under" if signal.by == "model" else "in"
    )
    return f"{preposition} {format_group_phrase(program, signal.by, signal.group)}"


def _format_value(series: Series, value: float, extra_precision: bool = False) -> str:
    """Format `value` in the series' unit."""
    if series.unit == "seconds":
        return f"{value:,.1f} seconds" if extra_precision or value < 2 else f"{value:,.0f} seconds"
    if series.unit == "rating":
        return f"{value:.{1 + extra_precision}f} out of 5"
    if series.unit == "gap":
        size = f"{abs(value) * 100:.{int(extra_precision)}f}"
        side = f"{size} point{'s' * (size != '1')} {'higher' if value > 0 else 'lower'}"
        return side if float(size) else "the same"
    return f"{value:.1%}" if extra_precision else format_share(value)


def _format_distinct_values(series: Series, first: float, second: float) -> tuple[str, str]:
    """Format two values, with extra precision if they would otherwise look equal."""
    extra_precision = _format_value(series, first) == _format_value(series, second)
    return _format_value(series, first, extra_precision), _format_value(
        series, second, extra_precision
    )


def _describe_related_series(
    program: Program, signal: Signal, related_series: Sequence[Series]
) -> str | None:
    if not related_series or signal.figure == "score_drift":
        return None
    if signal.figure == "grant_gap":
        return f"The gap also moved for {format_count(len(related_series), 'other group')}"
    names = [f"“{format_feature_label(program, series.part or '')}”" for series in related_series]
    return f"The same happened to {format_list(names)}"


def _describe_model_change(series: Series, first_week: int, last_week: int) -> str | None:
    """Return a sentence if over a quarter of the rows use a model unseen in the prior 8 weeks."""
    model, week = series.rows["model"], series.week
    before, during = (
        model[(week < first_week) & (week >= first_week - 8)],
        (week >= first_week) & (week <= last_week),
    )
    is_new_model = ~np.isin(model, before) & ~series.rows.is_missing("model")
    if len(before) and is_new_model[during].mean() > 0.25:
        return "Another model came into use at about that time, which may explain it"
    return None
