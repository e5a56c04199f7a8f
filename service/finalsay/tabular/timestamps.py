"""Parse dates, timestamps and durations in common formats. Timestamps are returned in UTC."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from finalsay.errors import InvalidInput
from finalsay.program.timezones import validate_timezone
from finalsay.tabular.categories import is_unparsed
from finalsay.tabular.numbers import parse_numbers
from finalsay.tabular.options import DateOrder
from finalsay.tabular.table import TableColumn
from finalsay.text import format_count

TIMESTAMP_DTYPE = pl.Datetime("us", "UTC")
_NAIVE_DTYPE = pl.Datetime("us")
_DATETIME_PATTERN = (
    r"^(?<day>.+?)(?:[t ,]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?:(?<meridiem>[ap])\.?m\.?)?"
    r" ?(?<zone>z|utc|gmt|(?:utc|gmt)?"
    r"(?<sign>[+-])(?<zone_hours>[01]?\d)(?::?(?<zone_minutes>[0-5]\d))?"
    # JavaScript appends the zone's name in parentheses, and Java in brackets.
    r"(?: ?\(.+\)|\[.+\])?)?)?$"
)
# Dates are first normalized to space-separated tokens. Each pattern has one strptime format.
_UNAMBIGUOUS_DATE_FORMATS = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{8}$": "%Y%m%d",
    r"^\d\d? [a-z]+ \d{4}$": "%d %B %Y",
    r"^\d\d? [a-z]+ \d\d$": "%d %B %y",
    r"^[a-z]+ \d\d? \d{4}$": "%B %d %Y",
    r"^\d{4} [a-z]+ \d\d?$": "%Y %B %d",
}
_DATE_FORMATS_BY_ORDER: dict[DateOrder, dict[str, str]] = {
    "dmy": {r"^\d\d? \d\d? \d{4}$": "%d %m %Y", r"^\d\d? \d\d? \d\d$": "%d %m %y"},
    "mdy": {r"^\d\d? \d\d? \d{4}$": "%m %d %Y", r"^\d\d? \d\d? \d\d$": "%m %d %y"},
    "ymd": {r"^\d\d \d\d? \d\d?$": "%y %m %d"},
}
# A spreadsheet serial date (days since 1900), or Unix time in seconds or milliseconds.
_EPOCH_NUMBER_PATTERN = r"^(\d{5}|\d{10}|\d{13})([.,]\d+)?$"
_DATE_PREFIX_PATTERN = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|\p{L}{3,9})[-/. ]\d{2,4}"
    r"|(?:\p{L}{3},? )?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"\p{L}*\.? \d\d?,? \d{4})([T ,]|$)"
)
_DURATION_PATTERN = r"^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_UNIX_EPOCH_SERIAL = 25_569
_MIN_EPOCH_NUMBER_YEAR = 1990
_SOFTWARE_EPOCHS = [datetime(year, 1, 1, tzinfo=UTC) for year in (1900, 1904, 1960, 1970)]
"""The dates that spreadsheets, SQL Server, Stata, SAS and Unix show for a zero."""


def looks_like_date(text: pl.Series) -> pl.Series:
    """Return a mask of the cells that start with a date in a common format."""
    return text.str.contains(_DATE_PREFIX_PATTERN)


def _apply_date_formats(tokens: pl.Series, format_by_pattern: dict[str, str]) -> pl.Series:
    """Parse each date with the format of the first pattern that it matches."""
    day = pl.col("day")
    candidates = (
        pl.when(day.str.contains(pattern)).then(day).str.to_date(date_format, strict=False)
        for pattern, date_format in format_by_pattern.items()
    )
    return pl.DataFrame({"day": tokens}).select(pl.coalesce(candidates)).to_series()


def _parse_dates(column: TableColumn, text: pl.Series) -> pl.Series:
    """Parse dates with one field order for the whole column.

    The order is the stated one, or else the one that parses the most dates. Cells on which equally
    good orders disagree are rejected.
    """
    distinct = text.drop_nulls().unique()
    tokens = (
        distinct.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
        .str.replace(r"\bsept\b", "sep")
        .str.replace(r"^(\d\d?)([a-z]+)(\d+)$", "${1} ${2} ${3}")
        .str.replace_all(r"[\s/.,-]+", " ")
        .str.strip_chars()
    )
    stated_order = column.table.options.date_order
    dates_by_order = {
        order: _apply_date_formats(
            tokens, _UNAMBIGUOUS_DATE_FORMATS | _DATE_FORMATS_BY_ORDER[order]
        )
        for order in ([stated_order] if stated_order else _DATE_FORMATS_BY_ORDER)
    }
    min_null_count = min(dates.null_count() for dates in dates_by_order.values())
    best_orders = [
        order for order, dates in dates_by_order.items() if dates.null_count() == min_null_count
    ]
    dates = dates_by_order[best_orders[0]]
    ambiguous = pl.concat(
        [distinct.filter(dates_by_order[order] != dates) for order in best_orders]
    )
    options = " or ".join(f"--date-order {order}" for order in best_orders)
    column.reject_cells(text.is_in(ambiguous.implode()), f"is ambiguous. Say {options}.")
    return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date)


def _parse_epoch_numbers(column: TableColumn, text: pl.Series) -> pl.Series:
    """Parse spreadsheet serial dates and Unix times.

    Implausible years are rejected, because other software uses other epochs.
    """
    digits = text.str.extract(_EPOCH_NUMBER_PATTERN, 0).str.replace(",", ".")
    number = pl.first().cast(pl.Float64, strict=False)
    seconds = (
        pl.when(number < 1e5)
        .then(((number - _UNIX_EPOCH_SERIAL) * 86_400).round())
        .when(number < 1e10)
        .then(number)
        .otherwise(number / 1000)
    )
    timestamps = digits.to_frame().select((seconds * 1e6).round().cast(pl.Int64).cast(_NAIVE_DTYPE))
    years = timestamps.to_series().dt.year()
    max_year = datetime.now(UTC).year + 1
    column.reject_cells(
        ~years.is_between(_MIN_EPOCH_NUMBER_YEAR, max_year),
        f"is no date from {_MIN_EPOCH_NUMBER_YEAR} to {max_year} as a spreadsheet's day number or "
        "as Unix time. Stata and SAS count from 1960: give their own file, or write the dates out.",
    )
    return timestamps.to_series()


def _parse_text(column: TableColumn, text: pl.Series) -> pl.Series:
    """Parse text timestamps. An explicit UTC offset takes precedence over the time zone option."""
    text = text.str.normalize("NFKC").str.to_lowercase()
    parts = text.str.extract_groups(_DATETIME_PATTERN).struct.unnest()
    parts = parts.with_columns(
        pl.col("hour", "minute", "zone_hours", "zone_minutes").cast(pl.Int64, strict=False),
        pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False),
        day=_parse_dates(column, parts["day"]),
        is_date=pl.col("hour").is_null() & ~text.str.contains(r"^\d+[.,]\d+$"),
        epoch_time=_parse_epoch_numbers(column, text),
        zone=pl.when(text.str.contains(r"^\d{10}")).then(pl.lit("utc")).otherwise("zone"),
    ).with_columns(pl.col("hour", "minute", "second", "zone_hours", "zone_minutes").fill_null(0))
    hour, minute, second, meridiem = (
        pl.col(name) for name in ("hour", "minute", "second", "meridiem")
    )
    is_valid_time = (hour < pl.when(meridiem.is_null()).then(24).otherwise(13)) & (minute < 60)
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    microseconds = ((hours * 3600 + minute * 60 + second) * 1e6).round().cast(pl.Int64)
    explicit = pl.col("day").cast(_NAIVE_DTYPE) + pl.duration(microseconds=microseconds)
    local = pl.coalesce(pl.when(is_valid_time & (second < 61)).then(explicit), "epoch_time")
    offset_minutes = pl.col("zone_hours") * 60 + pl.col("zone_minutes")
    offset = pl.duration(
        minutes=pl.when(pl.col("sign") == "-").then(-offset_minutes).otherwise(offset_minutes)
    )
    naive, by_offset = parts.select(local=local, by_offset=(local - offset).cast(TIMESTAMP_DTYPE))
    column.reject_cells(
        is_unparsed(text, naive), "is not a date, such as 2026-03-25 or 2026-03-25 14:30."
    )
    has_zone = parts["zone"].is_not_null()
    localized = _localize_to_utc(column, naive.set(has_zone, None), parts["is_date"])
    return by_offset.zip_with(has_zone, localized)


def convert_dates_to_utc(dates: pl.Series, timezone: str) -> pl.Series:
    """Return the first instant of each of `dates` in `timezone`, even where midnight is skipped."""
    distinct: list[date] = dates.filter(dates.dt.year().is_between(2, 9998)).unique().to_list()
    starts = [datetime.combine(day, time(), ZoneInfo(timezone)).astimezone(UTC) for day in distinct]
    return dates.replace_strict(
        pl.Series(distinct, dtype=pl.Date),
        pl.Series(starts, dtype=TIMESTAMP_DTYPE),
        default=dates.cast(TIMESTAMP_DTYPE),
    )


def _localize_to_utc(
    column: TableColumn, naive: pl.Series, is_date: pl.Series | bool = False
) -> pl.Series:
    """Interpret `naive` in the time zone option, and convert it to UTC.

    A date without a time is interpreted in the program's time zone, so that it stays on its day.
    Dates are the cells where `is_date` is true, or all cells if each is at midnight.

    At a daylight saving transition, a repeated time takes the earlier instant and a skipped time is
    rejected.
    """
    options = column.table.options
    try:
        zone = validate_timezone(options.timezone or options.program_timezone)
    except ValueError as error:
        raise InvalidInput(f"--timezone: {error}") from None
    localized = naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    localized = localized.dt.convert_time_zone("UTC")
    is_midnight = (naive.dt.time() == time()).fill_null(True)
    if (date_mask := is_midnight & (is_date | is_midnight.all())).any():
        day_starts = convert_dates_to_utc(naive.dt.date(), options.program_timezone)
        localized = day_starts.zip_with(date_mask, localized)
    nonexistent = naive.is_not_null() & localized.is_null()
    column.reject_cells(
        nonexistent, f"does not exist in {zone}: the clocks went forward. See --timezone."
    )
    return localized


def parse_durations(column: TableColumn, max_seconds: float, scale: float) -> pl.Series:
    """Parse numbers of seconds, H:MM:SS text or duration cells as seconds.

    `scale` applies only to plain numbers.
    """
    cells = column.cells
    if cells.dtype == pl.Datetime:
        # A workbook stores a duration as a time after its epoch, in 1900 or in 1904.
        column.reject_cells(cells.dt.year() > 1904, "is a date, not a duration.")
        timestamp = pl.first().cast(_NAIVE_DTYPE)
        epoch = (
            pl.when(timestamp.dt.year() == 1904)
            .then(pl.datetime(1904, 1, 1))
            .when(timestamp < pl.datetime(1900, 3, 1))
            .then(pl.datetime(1899, 12, 31))
            # Spreadsheets count a 29 February 1900, which did not exist.
            .otherwise(pl.datetime(1899, 12, 30))
        )
        cells = cells.to_frame().select(timestamp - epoch).to_series()
    if cells.dtype in (pl.Time, pl.Duration):
        cells = cells.cast(pl.Duration("ns")).dt.total_microseconds() / 1e6
    elif cells.dtype == pl.String and cells.str.contains(_DURATION_PATTERN).any():
        hours, minutes, second_part = (
            cells.str.extract_groups(_DURATION_PATTERN).struct.unnest().cast(pl.Float64)
        )
        column.reject_cells(is_unparsed(cells, hours), "is not written as H:MM:SS, as others are.")
        cells = hours * 3600 + minutes * 60 + second_part
    else:
        return parse_numbers(column, 0, max_seconds, scale)
    return parse_numbers(replace(column, cells=cells), 0, max_seconds)


def parse_timestamps(column: TableColumn) -> pl.Series:
    """Parse a column as UTC timestamps, adding a note if any is over a day in the future."""
    dtype = column.cells.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = column.cells.cast(TIMESTAMP_DTYPE)
    elif dtype in (pl.Datetime, pl.Date):
        values = _localize_to_utc(column, column.cells.cast(_NAIVE_DTYPE))
    else:
        values = _parse_text(column, column.to_text().str.strip_suffix(".0"))
    column.reject_cells(
        ~values.dt.year().is_between(1900, 2200), "is not in the years 1900 to 2200."
    )
    if future_count := int((values > datetime.now(UTC) + timedelta(days=1)).sum()):
        column.table.notes.append(
            f"'{column.name}' is in the future on {format_count(future_count, 'row')}."
        )
    return values


def parse_event_times(column: TableColumn) -> pl.Series:
    """Parse the times of decisions, outcomes or answers, rejecting placeholders for a null."""
    values = parse_timestamps(column)
    is_near_epoch = pl.any_horizontal(
        (pl.first() - epoch).abs() <= timedelta(days=1) for epoch in _SOFTWARE_EPOCHS
    )
    column.reject_cells(
        values.to_frame().select(is_near_epoch).to_series(),
        "is the date that software writes for a missing one. If unknown, leave it empty.",
    )
    return values
