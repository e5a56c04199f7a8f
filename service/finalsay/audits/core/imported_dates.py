"""Keep imported dates on their day when a program's time zone changes."""

import polars as pl

from finalsay.registry.state import ProgramState
from finalsay.tabular.timestamps import convert_dates_to_utc


def move_dates_to_timezone(rows: pl.DataFrame, state: ProgramState, timezone: str) -> pl.DataFrame:
    """Move each imported date without a time to the start of the same day in `timezone`.

    An import stores such a date as the start of its day in the time zone then in force.
    """
    version_positions = pl.Series(state.applied_at.values())
    timezones = pl.Series([state.versions[version].timezone for version in state.applied_at])
    if (timezones == timezone).all():
        return rows
    version_indices = (version_positions.search_sorted(rows["position"], "right") - 1).clip(0)
    import_timezones, times = timezones.gather(version_indices), rows["decided_at"]
    moved = times
    for earlier_timezone in set(timezones) - {timezone}:
        dates = times.dt.convert_time_zone(earlier_timezone).dt.date()
        is_date = (times == convert_dates_to_utc(dates, earlier_timezone)).fill_null(False)
        is_date &= rows["imported"] & (import_timezones == earlier_timezone)
        moved = convert_dates_to_utc(dates, timezone).zip_with(is_date, moved)
    return rows.with_columns(decided_at=moved)
