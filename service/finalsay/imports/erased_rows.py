"""Find the rows of a file that would restore an erased case."""

import polars as pl

from finalsay.analytics.columns import DAY_IN_MICROSECONDS
from finalsay.cases.erased_ids import IdHasher
from finalsay.imports.existing_rows import read_existing_events
from finalsay.ledger.bulk_reads import read_entries_of_kind
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.cell_errors import CellErrors

_JUDGEMENT_COLUMNS = ["counselor_key", "model_level", "final_level"]
_ERASURE_BODY_DTYPE = pl.Struct(
    {"id_hash": pl.String, "unpadded_hash": pl.String, "covers_until": pl.Int64}
)
# Re-saving a file may round a probability or shift a time, so adjacent buckets also match.
_BUCKETS = {
    "day": pl.col("decided_at") // DAY_IN_MICROSECONDS,
    "score": (pl.col("model_probability") * 100).round().cast(pl.Int64),
}
_NULL_BUCKET, _WILDCARD_BUCKET = -(2**62), 2**62


def read_erasures(repository: EntryRepository, after: int = 0) -> pl.DataFrame:
    """Return the case erasures after position `after`. `id_hash` is null for release 0.1.0."""
    erasures = read_entries_of_kind(
        repository, EntryKind.ERASURE, after, "position", "case_ref", "at", "body"
    )
    erasures = erasures.with_columns(pl.col("body").str.json_decode(_ERASURE_BODY_DTYPE)).unnest(
        "body"
    )
    return erasures.with_columns(pl.col("covers_until").fill_null(pl.col("at")))


def drop_erased_rows(
    repository: EntryRepository, rows: pl.DataFrame, erasures: pl.DataFrame
) -> pl.DataFrame:
    """Return `rows` without those of erased cases.

    A row dated after its id's erasure is a new decision, and is kept.
    """
    if not erasures["id_hash"].count():
        return rows
    hash_id = IdHasher(repository)
    hashes = pl.Series([hash_id(case_id.strip()) for case_id in rows["case_id"]], dtype=pl.String)
    hashed_rows = rows.select("row", "decided_at", "ref", *_JUDGEMENT_COLUMNS, id_hash=hashes)
    exact_matches = hashed_rows.join(erasures, on="id_hash")
    # As for existing cases, id 7 matches 007 only if both have the same judgement.
    padded = erasures.filter(pl.col("unpadded_hash").is_in(hashes.implode()))
    judgements = read_existing_events(repository, padded["case_ref"]).select(
        *_JUDGEMENT_COLUMNS, case_ref="ref"
    )
    unpadded_erasures = judgements.join(padded, on="case_ref").with_columns(id_hash="unpadded_hash")
    unknown_rows = hashed_rows.filter(pl.col("ref").is_null())
    padded_matches = unknown_rows.join(
        unpadded_erasures, on=["id_hash", *_JUDGEMENT_COLUMNS], nulls_equal=True
    )
    is_covered = (pl.col("decided_at") <= pl.col("covers_until")).fill_null(True)
    erased_rows = pl.concat(
        [matches.filter(is_covered)["row"] for matches in (exact_matches, padded_matches)]
    )
    return rows.filter(~pl.col("row").is_in(erased_rows.implode()))


def report_lookalike_rows(
    repository: EntryRepository,
    rows: pl.DataFrame,
    erasures: pl.DataFrame,
    errors: CellErrors,
    column: str,
) -> None:
    """Add an error for each row that resembles one erased without an id hash.

    Such an erasure leaves only the judgement, which an unrelated case can share.
    """
    erased_rows = read_existing_events(
        repository, erasures.filter(pl.col("id_hash").is_null())["case_ref"]
    )
    erased_rows = erased_rows.filter(pl.col("kind") == EntryKind.IMPORTED.value).select(
        *_JUDGEMENT_COLUMNS, **_BUCKETS
    )
    if erased_rows.is_empty():
        return
    file_rows = rows.select("row", *_JUDGEMENT_COLUMNS, **_BUCKETS)
    # A null on either side matches every value on the other.
    for name in _BUCKETS:
        bucket = pl.col(name)
        erased_buckets = (
            bucket.fill_null(_NULL_BUCKET),
            bucket - 1,
            bucket + 1,
            pl.lit(_WILDCARD_BUCKET),
        )
        erased_rows = (
            pl.concat(erased_rows.with_columns(variant.alias(name)) for variant in erased_buckets)
            .drop_nulls(name)
            .unique()
        )
        file_buckets = (bucket.fill_null(_WILDCARD_BUCKET), pl.lit(_NULL_BUCKET))
        file_rows = pl.concat(
            file_rows.with_columns(variant.alias(name)) for variant in file_buckets
        )
    matches = file_rows.join(
        erased_rows, on=[*_JUDGEMENT_COLUMNS, *_BUCKETS], how="semi", nulls_equal=True
    )
    suspect_rows = rows.filter(pl.col("row").is_in(matches["row"].implode()))
    message = (
        "looks like a row that release 0.1.0 erased, which kept nothing to tell its id by. Take "
        "the erased cases out of the file, and then pass --include-lookalikes."
    )
    errors.add(column, suspect_rows["row"], suspect_rows["case_id"], message)
