"""Serialize training rows as JSON, CSV or Parquet."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson
import polars as pl

from finalsay.analytics.features import collect_feature_dtypes, decode_features
from finalsay.program.spec import OutcomeSection
from finalsay.progress import ProgressCallback
from finalsay.registry.state import ProgramState
from finalsay.retraining.feed import FeedExport, FeedPage
from finalsay.schemas.training import FeedFormat
from finalsay.tabular.categories import BOOLEAN_TOKENS
from finalsay.tabular.formula_escaping import encode_safe_csv
from finalsay.tabular.sampling_design import is_feed_header
from finalsay.tabular.writers import read_column_names, write_table


def render_page(page: FeedPage, state: ProgramState, file_format: FeedFormat) -> bytes:
    """Serialize one page. Only JSON includes the cursor in its body."""
    if file_format == "json":
        return b"".join(_encode_json([page.rows], page.next, page.has_more))
    if file_format == "csv":
        return encode_safe_csv(flatten_rows(page.rows, state))
    flatten_rows(page.rows, state).write_parquet(content := io.BytesIO())
    return content.getvalue()


def write_export(
    export: FeedExport,
    state: ProgramState,
    file_format: FeedFormat,
    path: Path,
    progress: ProgressCallback,
) -> None:
    """Write `export` to `path` in batches, with file mode 0600."""

    def iterate_batches() -> Iterator[pl.DataFrame]:
        written_count = 0
        for batch in export.batches:
            yield batch
            progress(written_count := written_count + batch.height, export.row_count)

    if file_format != "json":
        write_table((flatten_rows(batch, state) for batch in iterate_batches()), file_format, path)
        return
    path.touch()
    path.chmod(0o600)
    with path.open("wb") as file:
        file.writelines(_encode_json(iterate_batches(), export.next, False))


def is_feed_export(path: Path, file_format: FeedFormat) -> bool:
    """Return whether the file at `path` starts like one that `write_export` writes."""
    if file_format == "json":
        with path.open("rb") as file:
            return file.read(100).startswith((b'{"items":[{"row_id":', b'{"items":[],"next":'))
    return is_feed_header(read_column_names(path, file_format))


def flatten_rows(rows: pl.DataFrame, state: ProgramState) -> pl.DataFrame:
    """Expand `features` into columns, and add the outcome in the program's own spelling."""
    types, outcome = collect_feature_dtypes(state), state.program.outcome
    program_columns = decode_features(rows["features"], types).get_columns() if types else []
    if outcome_labels := _build_outcome_labels(outcome):
        outcome_text = rows["outcome"].replace_strict(outcome_labels, return_dtype=pl.String)
        program_columns.append(outcome_text.alias(outcome.column))
    # Training looks columns up by the program's names, so on a collision the feed's column gets a
    # prefix.
    by_name = {column.name: column for column in program_columns}
    feed_columns = rows.drop("features").rename(
        lambda name: f"finalsay_{name}" if name in by_name else name
    )
    return feed_columns.hstack(list(by_name.values()))


def _build_outcome_labels(outcome: OutcomeSection) -> dict[bool, str] | None:
    """Map each outcome to the text that training expects, or return None if booleans suffice."""
    adverse = next(iter(outcome.adverse_values), "1")
    truth = BOOLEAN_TOKENS.get(adverse.casefold())
    if outcome.column == "outcome" and (truth or (truth is None and not adverse.isdigit())):
        return None
    return {True: adverse, False: f"not {adverse}" if truth is None else str(int(not truth))}


def _encode_json(batches: Iterable[pl.DataFrame], cursor: str, has_more: bool) -> Iterator[bytes]:
    """Yield the chunks of a `TrainingPage` document."""
    yield b'{"items":['
    for index, rows in enumerate(batch for batch in batches if batch.height):
        # Features are stored as JSON text and are inserted without parsing.
        time = pl.col("decided_at").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")
        open_object = pl.struct(pl.exclude("features")).struct.json_encode().str.strip_suffix("}")
        item = open_object + ',"features":' + pl.col("features").fill_null("null") + "}"
        items: str = rows.with_columns(time).select(item.str.join(",")).item()
        yield (("," if index else "") + items).encode()
    yield b"]," + orjson.dumps({"next": cursor, "has_more": has_more})[1:]
