"""Convert the numbers that Stata, SPSS and SAS store for times, by their display formats.

pyreadstat converts only the formats on a fixed list, and returns the others as plain numbers.
"""

import re
from datetime import date
from typing import Literal

import polars as pl

type StatPackage = Literal["stata", "spss", "sas"]

_NUMBER = pl.first().cast(pl.Float64)


def _build_duration(seconds_per_unit: float) -> pl.Expr:
    microseconds = (_NUMBER * (seconds_per_unit * 1e6)).round().cast(pl.Int64)
    return microseconds.cast(pl.Duration("us"))


def _build_period_start(periods_per_year: int) -> pl.Expr:
    """Return the first day of a Stata period. Its weeks restart on each 1 January."""
    period = _NUMBER.floor().cast(pl.Int64)
    year, index = 1960 + period // periods_per_year, period % periods_per_year
    if periods_per_year == 52:
        return pl.date(year, 1, 1) + pl.duration(weeks=index)
    return pl.date(year, index * (12 // periods_per_year) + 1, 1)


_EPOCH_1960, _SPSS_EPOCH = pl.datetime(1960, 1, 1), pl.datetime(1582, 10, 14)
_DAYS_FROM_1960 = (
    _NUMBER.floor().cast(pl.Int32) + (date(1960, 1, 1) - date(1970, 1, 1)).days
).cast(pl.Date)
# The first pattern that matches the start of a format applies.
_CONVERSIONS: dict[StatPackage, dict[str, pl.Expr]] = {
    "stata": {
        r"%-?t[cC][HhMSsaAm:._]+$": _build_duration(0.001),
        r"%-?t[cC]": _EPOCH_1960 + _build_duration(0.001),
        r"%-?t?d": _DAYS_FROM_1960,
        r"%-?tw": _build_period_start(52),
        r"%-?tm": _build_period_start(12),
        r"%-?tq": _build_period_start(4),
        r"%-?th": _build_period_start(2),
    },
    "spss": {
        r"DATETIME|YMDHMS": _SPSS_EPOCH + _build_duration(1),
        r"[AEJS]?DATE|QYR|MOYR|WKYR": (_SPSS_EPOCH + _build_duration(1)).dt.date(),
        r"[DM]?TIME": _build_duration(1),
    },
    "sas": {
        r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
        r"|(E|B|IS)8601(D[NTXZ]|LX))[\d.]*$": _EPOCH_1960 + _build_duration(1),
        r"(?i)(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM(E|AP)"
        r"|(E|B|IS)8601(T[MXZ]|LZ))[\d.]*$": _build_duration(1),
        r"(?i)(DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYMON|MONYY|MONNAME"
        r"|MONTH|QTRR?|YEAR|JUL(IAN|DAY)|WEEK(DAT[EX]|DAY|[UVW])|WORDDAT[EX]|NLDATE[A-Z]*|EURDF[A-Z]+"
        r"|(E|B|IS)8601DA)[\d.]*$": _DAYS_FROM_1960,
    },
}


def convert_times(values: pl.Series, package: StatPackage, display_format: str) -> pl.Series:
    """Return `values` as dates, timestamps or durations, or unchanged for any other format."""
    for pattern, conversion in _CONVERSIONS[package].items():
        if values.dtype.is_numeric() and re.match(pattern, display_format):
            return values.to_frame().select(conversion.alias(values.name)).to_series()
    return values
