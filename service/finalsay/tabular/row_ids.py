"""Derive case ids for a decision log that has none."""

from hashlib import blake2b

import polars as pl

from finalsay.tabular.timestamps import TIMESTAMP_DTYPE

GENERATED_IDS_NOTE = (
    "The file has no case id, so each row is one case, with an id made from its values. If it has "
    "one under another name, retract this import and name the column under [import]."
)
_LATER_COLUMNS = ("row", "case_id", "outcome", "observed_at")


def generate_case_ids(rows: pl.DataFrame, *attributes: pl.DataFrame) -> pl.Series:
    """Return an id for each row, which stays the same if the file is sorted or extended.

    The id is a hash of the values known at the decision, and a counter among identical rows.
    Numbers and times are rounded first, because saving a file again may drop digits or seconds.
    """
    columns = [
        *rows.drop(*_LATER_COLUMNS, "factors", "level_derived"),
        *(column for frame in attributes for column in frame),
    ]
    # Nulls are left out, so that a column that the file lacks does not change the ids.
    pairs = (
        (f"{column.name}=" + _format_stable_text(column)).alias(str(index))
        for index, column in enumerate(sorted(columns, key=lambda column: column.name))
        if column.count()
    )
    texts = pl.DataFrame(list(pairs)).select(
        pl.concat_str(pl.all(), separator="\x1f", ignore_nulls=True)
    )
    digests = pl.Series(
        "digest", [blake2b(text.encode(), digest_size=10).hexdigest() for text in texts.to_series()]
    )
    occurrence = pl.int_range(1, pl.len() + 1).over("digest")
    return (
        digests.to_frame().select(case_id=pl.format("row-{}-{}", "digest", occurrence)).to_series()
    )


def _format_stable_text(column: pl.Series) -> pl.Series:
    if column.dtype == TIMESTAMP_DTYPE:
        column = column.dt.epoch("s") // 60
    elif column.dtype.is_float():
        column = column.round_sig_figs(6)
    return column.cast(pl.String).str.to_lowercase().str.replace(r"^0+([0-9]+)$", "${1}")
