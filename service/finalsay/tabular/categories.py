"""Parsers for categorical columns: ids, categories, booleans and outcomes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import polars as pl

from finalsay.errors import format_suggestion
from finalsay.program.features import MAX_CATEGORY_LENGTH
from finalsay.tabular.header import normalize_name
from finalsay.tabular.table import TableColumn
from finalsay.text import format_list

# Null literals written by R, SQL, Excel and pandas. They are null even in free text.
_EXPORTED_NULLS = ["NA", "NULL", "null", "\\N", "#N/A", "<NA>", "NaN"]
# Case-insensitive null literals, applied only where the cell is not a valid value.
NULL_TOKENS = ["na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?", "."]
OVERFLOW_MESSAGE = (
    "stands for a value that was too wide. Widen the column, and save the file again."
)
BOOLEAN_TOKENS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_CLEAN_TEXT_PATTERN = r"^[A-Za-z0-9_ -]{1,40}$"
"""Matches text that needs neither normalization nor validation."""
_BOOLEAN_LETTERS = {"y": True, "t": True, "n": False, "f": False}


def _strip_zero_fraction(text: pl.Series) -> pl.Series:
    """Strip the zero fraction that spreadsheets append to integers, as in "7.0"."""
    return text.str.replace(r"^(-?[0-9]+)(?:\.0+|,00?)$", "${1}")


def normalize_text(text: pl.Series) -> pl.Series:
    """Return comparison keys that ignore case, spacing, Unicode form and zero fractions."""
    normalized = text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return _strip_zero_fraction(normalized.str.strip_chars())


def cast_to_codes(values: pl.Series) -> pl.Series:
    """Cast parsed values to category codes, so that 2.0 becomes "2"."""
    text = values.cast(pl.String)
    return text.str.strip_suffix(".0") if values.dtype.is_float() else text


def is_overflow(text: pl.Series) -> pl.Series:
    """Return a mask of "###" cells, which a spreadsheet saves for a value wider than its column."""
    return text.str.contains(r"^#{3,}$")


def _parse_free_text(column: TableColumn, forbidden_pattern: str) -> pl.Series:
    """Return normalized text, rejecting cells that are too long or match `forbidden_pattern`."""
    text = column.to_text()
    if text.str.contains(_CLEAN_TEXT_PATTERN).all() and not text.is_in(_EXPORTED_NULLS).any():
        return text
    text = _strip_zero_fraction(text.replace(_EXPORTED_NULLS, None))
    text = text.str.normalize("NFC")
    column.reject_cells(is_overflow(text), OVERFLOW_MESSAGE)
    too_long = text.str.len_chars() > MAX_CATEGORY_LENGTH
    column.reject_cells(too_long, f"has over {MAX_CATEGORY_LENGTH} characters.")
    column.reject_cells(text.str.contains(forbidden_pattern), "holds a control character.")
    return text


def parse_ids(column: TableColumn) -> pl.Series:
    """Parse ids, preserving leading zeros and case, except that "1.0" becomes "1"."""
    if column.labels:
        # Two people can share a label, so such an id also needs its code.
        shared = [label for label, count in Counter(column.labels.values()).items() if count > 1]
        labels = column.to_text()
        qualified = labels + " (" + cast_to_codes(column.strip_labels().cells) + ")"
        column = replace(column, cells=qualified.zip_with(labels.is_in(shared), labels))
    return _parse_free_text(column, r"[\x00-\x1f\x7f]")


def parse_free_categories(column: TableColumn) -> pl.Series:
    """Parse unlisted categories, merging case and spacing variants into the most frequent one."""
    text = _parse_free_text(column, r"\x00").alias("text")
    counts = text.drop_nulls().value_counts()
    counts = counts.with_columns(key=normalize_text(counts["text"]))
    if counts["key"].n_unique() == len(counts):
        return text
    counts = counts.sort("count", "text", descending=[True, False])
    modal_spellings = counts.select(pl.col("text").first().over("key")).to_series()
    return text.replace(counts["text"], modal_spellings)


def _normalize_spreadsheet_keys(keys: pl.Series) -> pl.Series:
    """Normalize `keys` for spreadsheets, which drop leading zeros and write 1 as TRUE."""
    digit_by_token = {word: str(int(value)) for word, value in BOOLEAN_TOKENS.items()}
    return keys.replace(digit_by_token).str.replace(r"^0+([0-9]+)$", "${1}")


def _map_spellings(text: pl.Series, value_by_spelling: Mapping[str, str]) -> pl.Series:
    """Map each cell to its value, or to null if no spelling matches.

    An exact match takes precedence. A normalized match counts only if it is unambiguous.
    """
    spellings = pl.Series("key", list(value_by_spelling), pl.String)
    distinct = text.drop_nulls().unique()
    values = pl.Series([None] * len(distinct), dtype=pl.String)
    for keys, cell_keys in (
        (spellings, distinct),
        (normalize_text(spellings), normalize_text(distinct)),
        (
            _normalize_spreadsheet_keys(normalize_text(spellings)),
            _normalize_spreadsheet_keys(normalize_text(distinct)),
        ),
    ):
        pairs = pl.DataFrame({"key": keys, "value": list(value_by_spelling.values())}).unique()
        unambiguous = pairs.filter(pl.col("key").is_unique())
        values = values.fill_null(
            cell_keys.replace_strict(*unambiguous, default=None, return_dtype=pl.String)
        )
    return text.replace_strict(distinct, values, default=None, return_dtype=pl.String)


def is_unparsed(text: pl.Series, values: pl.Series) -> pl.Series:
    """Return a mask of the cells whose `text` is not a null literal but whose value is null."""
    unparsed = text.is_not_null() & values.is_null()
    return unparsed & ~text.str.to_lowercase().is_in(NULL_TOKENS) if unparsed.any() else unparsed


def parse_choices(
    column: TableColumn, value_by_spelling: Mapping[str, str], fix_hint: str = ""
) -> pl.Series:
    """Parse a column of listed values, rejecting any other.

    Args:
        value_by_spelling: The value of each accepted spelling.
        fix_hint: A sentence appended to the error message.
    """
    text = column.to_text()
    values = _map_spellings(text, value_by_spelling)
    if column.labels and is_unparsed(text, values).any():
        values = values.fill_null(
            _map_spellings(column.strip_labels().to_text(), value_by_spelling)
        )
    unknown = is_unparsed(text, values)
    if unknown.any():
        unknown_values = text.filter(unknown).unique()
        suggestion = (
            format_suggestion(unknown_values[0], value_by_spelling)
            if len(unknown_values) == 1
            else ""
        )
        column.reject_cells(
            unknown,
            f"is not one of: {format_list(value_by_spelling, 20)}.{suggestion} {fix_hint}".strip(),
        )
    return values


def build_identity_map(names: Collection[str]) -> dict[str, str]:
    """Return a dictionary that maps each name to itself."""
    return {name: name for name in names}


def _select_binary_cells(column: TableColumn, known_values: Collection[str]) -> TableColumn:
    """Return a labelled column with its labels if one is in `known_values`, or else its codes."""
    labels, known = (
        normalize_text(pl.Series(list(texts), dtype=pl.String))
        for texts in (column.labels.values(), known_values)
    )
    return column if labels.is_in(known.implode()).any() else column.strip_labels()


def parse_booleans(column: TableColumn, fix_hint: str = "") -> pl.Series:
    """Parse a boolean column, appending `fix_hint` to the message for an invalid cell."""
    # If both 0 and 1 have labels, such as "bad" and "good", then 1 need not mean yes.
    if column.labels and not column.labels.keys() >= {0, 1}:
        column = _select_binary_cells(column, BOOLEAN_TOKENS)
    if column.cells.dtype == pl.Boolean:
        return column.cells
    text = column.cells if column.cells.dtype.is_integer() else column.to_text()
    for true_token, false_token in (
        [("1", "0"), ("true", "false")] if text.dtype == pl.String else [(1, 0)]
    ):
        if ((is_true := text == true_token) | (text == false_token)).all():
            return is_true
    text = column.to_text()
    distinct = text.drop_nulls().unique()
    distinct_values = normalize_text(distinct).replace_strict(
        BOOLEAN_TOKENS | _BOOLEAN_LETTERS, default=None
    )
    values = text.replace_strict(distinct, distinct_values, default=None, return_dtype=pl.Boolean)
    message = f"is not yes or no (1 or 0, true or false). {fix_hint}"
    column.reject_cells(is_unparsed(text, values), message.strip())
    return values


def parse_outcomes(column: TableColumn, adverse_values: Sequence[str]) -> pl.Series:
    """Parse an outcome column as booleans, where true is adverse and null is unknown.

    With one adverse value the column must be binary. A third value is rejected, because it would
    otherwise count as a good outcome.
    """
    if (
        column.labels
        and adverse_values
        and all(value.lstrip("-").isdigit() for value in adverse_values)
    ):
        column = _select_binary_cells(column, adverse_values)
    text = column.to_text()
    if len(adverse_values) > 1:
        return _parse_statuses(column, adverse_values)
    positive = next(iter(adverse_values), None)
    if positive is None:
        fix_hint = "Name the adverse value as `positive` under [outcome]."
        if not text.is_in(["T", "t"]).any():
            column.reject_cells(text.is_in(["F", "f"]), f"may be false or a failure. {fix_hint}")
        return parse_booleans(column, fix_hint)
    adverse_key: str = _normalize_spreadsheet_keys(normalize_text(pl.Series([positive])))[0]
    keys = _normalize_spreadsheet_keys(normalize_text(text)).replace(
        [token for token in NULL_TOKENS if token != adverse_key], None
    )
    if not adverse_key.isdigit() and keys.is_in(["0", "1"]).all() and keys.count():
        # An exported `outcome` column is true when adverse, regardless of `positive`.
        if normalize_name(column.name) != "outcome":
            column.reject_cells(
                keys.is_not_null(), f"does not say whether the outcome is '{positive}'."
            )
        column.table.notes.append(f"Read 1, true and yes in '{column.name}' as adverse.")
        return keys == "1"
    other_keys = keys.filter(keys != adverse_key)
    if len(other_keys):
        good_key = min(other_keys.mode())
        column.reject_cells(
            ~keys.is_in([adverse_key, good_key]),
            f"is neither '{positive}' (adverse) nor '{good_key}', the usual other outcome. "
            "Leave unknown outcomes empty. If several values are adverse, list them as `positive`.",
        )
    if len(other_keys) and len(other_keys) == keys.count():
        column.table.notes.append(f"No row of '{column.name}' is adverse ('{positive}').")
    return keys == adverse_key


def _parse_statuses(column: TableColumn, adverse_values: Sequence[str]) -> pl.Series:
    """Parse outcomes with several adverse values, and list in a note the values read as good."""
    text = column.to_text()
    adverse_keys = _normalize_spreadsheet_keys(normalize_text(pl.Series(adverse_values))).to_list()
    keys = _normalize_spreadsheet_keys(normalize_text(text)).replace(
        [token for token in NULL_TOKENS if token not in adverse_keys], None
    )
    if keys.is_in(["0", "1"]).all() and not any(map(str.isdigit, adverse_keys)):
        return parse_outcomes(column, adverse_values[:1])
    is_adverse = keys.is_in(adverse_keys)
    if len(good_values := text.filter(~is_adverse).unique().sort()):
        column.table.notes.append(
            f"Read these values of '{column.name}' as good outcomes: "
            f"{format_list(good_values, 20)}. Leave unknown outcomes empty."
        )
    return is_adverse
