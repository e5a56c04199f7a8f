"""Read Stata, SPSS and SAS data files with the optional pyreadstat package."""

import codecs
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl
lazy import pyreadstat

from finalsay.errors import InvalidTable
from finalsay.tabular.coding import ValueCoding
from finalsay.tabular.sheet import Sheet, build_sheet
from finalsay.tabular.source import TableSource
from finalsay.tabular.stat_times import StatPackage, convert_times

SUFFIXES = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")


def read_stat_file(source: TableSource, encoding: str | None) -> Sheet:
    """Read the file in the format that its suffix indicates, with its labels and time formats."""
    try:
        package, read = _select_reader(source.path.suffix.lower())
    except ImportError:
        raise InvalidTable(
            f"{source}: to read Stata, SPSS and SAS files, run `pip install pyreadstat`."
        ) from None
    # SAS stores value labels in a separate catalog file.
    catalog = source.path.with_name("formats.sas7bcat")
    corruption_errors = (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    )
    options: dict[str, Any] = {
        "output_format": "polars",
        "encoding": encoding and _to_iconv_name(source, encoding),
    }
    try:
        cells, metadata = read(source.path, disable_datetime_conversion=True, **options)
        labels = metadata.variable_value_labels
        if read is pyreadstat.read_sas7bdat and catalog.exists():
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
            labels = {
                name: formats.get(format_name)
                for name, format_name in metadata.variable_to_label.items()
            }
    except corruption_errors as error:
        raise InvalidTable(
            f"{source} is damaged, or of another format or --encoding ({error})."
        ) from None
    columns, codings = [], {}
    for index, codes in enumerate(cells):
        name = codes.name
        ranges = [(bounds["lo"], bounds["hi"]) for bounds in metadata.missing_ranges.get(name, ())]
        coding = ValueCoding(labels.get(name) or {}, ranges)
        display_format = metadata.original_variable_types.get(name) or ""
        times = convert_times(coding.mask_missing(codes), package, display_format)
        if times.dtype.is_temporal():
            columns.append(times)
            continue
        # pyreadstat widens a 4-byte float, which turns 0.35 into 0.34999999.
        is_float32 = metadata.readstat_variable_types[name] == "float"
        columns.append(codes.cast(pl.Float32) if is_float32 else codes)
        if coding.labels or coding.missing_ranges:
            codings[index] = coding
    return replace(build_sheet(source, pl.LazyFrame(columns)), codings=codings)


def _to_iconv_name(source: TableSource, encoding: str) -> str:
    """Return the name by which ReadStat knows the Python codec `encoding`."""
    try:
        return codecs.lookup(encoding).name.replace("_", "-").replace("iso8859", "iso-8859")
    except LookupError:
        raise InvalidTable(
            f"{source}: --encoding '{encoding}' is unknown. Name one such as cp1250 or shift_jis."
        ) from None


def _select_reader(suffix: str) -> tuple[StatPackage, Callable[..., Any]]:
    """Return the package and reader for `suffix`, raising `ImportError` without pyreadstat."""
    match suffix:
        case ".dta":
            return "stata", pyreadstat.read_dta
        case ".sav" | ".zsav":
            return "spss", partial(pyreadstat.read_sav, user_missing=True)
        case ".sas7bdat":
            return "sas", pyreadstat.read_sas7bdat
        case _:
            return "sas", pyreadstat.read_xport
