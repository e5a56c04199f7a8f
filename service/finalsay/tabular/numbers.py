"""Parse numbers with either decimal mark, thousands separators, percent or currency signs."""

from collections.abc import Sequence

import polars as pl

from finalsay.program.features import format_special_codes
from finalsay.tabular.categories import OVERFLOW_MESSAGE, is_overflow, is_unparsed
from finalsay.tabular.options import DecimalMark
from finalsay.tabular.table import Table, TableColumn

_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_AMBIGUOUS_NUMBER_PATTERN = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}%?$"


def _build_number_pattern(mark: DecimalMark) -> str:
    """Return a regular expression that matches numbers written with the decimal `mark`."""
    decimal, thousands = _MARKS[mark]
    grouped = "|".join(
        rf"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{2,3}})*[{separator}][0-9]{{3}}"
        for separator in f"{thousands} '’"
    )
    digits = rf"(?:(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"^[+-]?{digits}(?:[eE][+-]?[0-9]+|%)?$"


def _normalize_signs(text: pl.Series) -> pl.Series:
    """Remove currency symbols, and rewrite "(5)" and "5-" as "-5"."""
    return (
        text.str.normalize("NFKC")
        .str.replace("\N{MINUS SIGN}", "-", literal=True)
        .str.replace(r" ?[$€£¥] ?", "")
        .str.replace(r" %$", "%")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )


def looks_numeric(text: pl.Series) -> pl.Series:
    """Return a mask of the cells that are numbers under either decimal mark."""
    return _normalize_signs(text).str.contains(
        f"{_build_number_pattern('point')}|{_build_number_pattern('comma')}"
    )


def _count_unambiguous_values(normalized: pl.Series) -> dict[DecimalMark, int]:
    """Count the values that are valid under only one decimal mark, omitting zero counts."""
    point, comma = (normalized.str.contains(_build_number_pattern(mark)) for mark in _MARKS)
    counts = {"point": (point & ~comma).sum(), "comma": (comma & ~point).sum()}
    return {mark: int(counts[mark]) for mark in _MARKS if counts[mark]}


def _infer_file_decimal_mark(table: Table) -> DecimalMark | None:
    """Return the decimal mark that the table's sample implies, or None if it is inconclusive."""
    cells = pl.concat([pl.Series(dtype=pl.String), *table.sample]).unique()
    counts = _count_unambiguous_values(_normalize_signs(cells))
    return next(iter(counts)) if len(counts) == 1 else None


def _resolve_decimal_mark(column: TableColumn, normalized: pl.Series) -> DecimalMark:
    """Return the decimal mark from the options, else from the column, else from the whole file.

    Ambiguous cells are rejected if none of these determines it.
    """
    table = column.table
    if table.options.decimal:
        return table.options.decimal
    if counts := _count_unambiguous_values(normalized):
        return max(counts, key=counts.__getitem__)
    ambiguous = normalized.str.contains(_AMBIGUOUS_NUMBER_PATTERN)
    if not ambiguous.any():
        return "point"
    has_commas = normalized.str.contains(",", literal=True).any()
    file_mark = _infer_file_decimal_mark(table)
    if not has_commas and table.separator in (",", None) and file_mark != "comma":
        return "point"
    # Decimal commas elsewhere in a comma-separated file are not reliable evidence.
    if file_mark is None or (file_mark == "comma" and table.separator == ","):
        column.reject_cells(ambiguous, "is ambiguous. Pass --decimal point or --decimal comma.")
    return file_mark or "point"


def _parse_text(column: TableColumn, text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the parsed values, and a mask of the cells that were percentages."""
    floats = text.cast(pl.Float64, strict=False)
    can_cast = column.table.options.decimal != "comma" and not floats.is_nan().any()
    if can_cast and not is_unparsed(text, floats).any():
        ambiguous = text.str.contains(_AMBIGUOUS_NUMBER_PATTERN)
        if not ambiguous.any() or (text.str.contains(".", literal=True) & ~ambiguous).any():
            return floats, pl.repeat(False, len(text), eager=True)
    normalized = _normalize_signs(text)
    mark = _resolve_decimal_mark(column, normalized)
    decimal, thousands = _MARKS[mark]
    is_valid = normalized.str.contains(_build_number_pattern(mark))
    if mark == "comma" and column.table.separator is None:
        # A workbook's numeric cells are rendered with a point, even among text with decimal commas.
        is_valid &= ~normalized.str.contains(r"^[^,.]*\.[^,.]*$")
    digits = normalized.str.replace_all(f"[{thousands} '’]", "").str.replace(
        decimal, ".", literal=True
    )
    values = digits.str.replace("%", "e-2", literal=True).cast(pl.Float64, strict=False)
    values = values.set(~is_valid.fill_null(True), None)
    other_mark = (
        normalized.str.contains(_build_number_pattern("comma" if mark == "point" else "point"))
        & ~is_valid
    )
    column.reject_cells(other_mark, f"does not fit the decimal {mark} (see --decimal).")
    column.reject_cells(overflow := is_overflow(text), OVERFLOW_MESSAGE)
    unknown = is_unparsed(text, values) & ~other_mark & ~overflow
    column.reject_cells(unknown, "is not a number. If unknown, leave it empty.")
    return values, normalized.str.ends_with("%").fill_null(False)


def parse_numbers(
    column: TableColumn,
    minimum: float,
    maximum: float,
    scale: float = 1,
    fix_hint: str = "",
    special: Sequence[float] = (),
) -> pl.Series:
    """Parse a column as Float64, rejecting values outside `minimum` to `maximum`.

    Args:
        scale: A multiplier applied before the range check, except to percentages and special codes.
        fix_hint: A sentence appended to the out-of-range message.
        special: Codes that are accepted outside the range.
    """
    # Stata's `encode` turns numbers that were text into labels, whose codes are only ranks.
    if column.labels and looks_numeric(pl.Series(column.labels.values(), dtype=pl.String)).all():
        column = column.strip_partial_labels()
    else:
        column = column.strip_labels(keep_missing=special)
    if column.cells.dtype.is_numeric():
        # Cast Float32 through text, so that 0.35 stays 0.35 and does not cross a threshold.
        exact = column.to_text() if column.cells.dtype == pl.Float32 else column.cells
        values = exact.cast(pl.Float64).fill_nan(None)
        is_percent = pl.repeat(False, len(values), eager=True)
    else:
        values, is_percent = _parse_text(column, column.to_text())
    is_special = values.is_in(special) & ~is_percent
    if scale != 1:
        values = values.zip_with(is_percent | is_special, (values * scale).round_sig_figs(15))
    out_of_range = ~values.is_between(minimum, maximum) & ~is_special
    valid_range = f"{minimum / scale:g} to {maximum / scale:g}{format_special_codes(special)}"
    message = f"is not from {valid_range}. {fix_hint}"
    column.reject_cells(out_of_range, message.strip())
    if is_percent.any():
        column.reject_cells(
            ~(is_percent | out_of_range | is_special) & (values.abs() > 1),
            "lacks the % that others have.",
        )
    return values
