"""Escape CSV cells that a spreadsheet would evaluate as formulas."""

import polars as pl

# Leading apostrophes also match, and gain one more, so that escaping is reversible.
_FORMULA_PATTERN = r"^'*(?:[\t\r\n]|\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NEGATIVE_NUMBER_PATTERN = r"^-(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that starts like a formula, except negative numbers."""
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with(is_formula & ~text.str.contains(_NEGATIVE_NUMBER_PATTERN), text)


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Remove the apostrophe that `encode_safe_csv` puts before a formula."""
    return text.str.strip_prefix("'").zip_with(text.str.contains(_FORMULA_PATTERN), text)


def encode_safe_csv(table: pl.DataFrame, *, header: bool = True) -> bytes:
    """Encode `table` as UTF-8 CSV, escaping formulas in its text cells and header."""
    text_dtypes = (pl.String, pl.Categorical, pl.Enum)
    # Polars takes a generator in chunks of 1,000 and stacks them as rows, so pass a list.
    cells = pl.DataFrame(
        [
            (_escape_formulas(column) if column.dtype in text_dtypes else column).alias(name)
            for column, name in zip(table, _escape_formulas(pl.Series(table.columns)), strict=True)
        ]
    )
    return cells.write_csv(
        include_header=header, datetime_format="%Y-%m-%dT%H:%M:%S%.6f%:z"
    ).encode()
