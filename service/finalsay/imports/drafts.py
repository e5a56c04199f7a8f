"""Convert a decision log's new rows to ledger drafts."""

import polars as pl

from finalsay.cases.events.imports import ImportedRowBody
from finalsay.ledger.transaction import Draft
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.decision_logs import DecisionLog


def build_drafts(log: DecisionLog, rows: pl.DataFrame, import_id: int) -> list[Draft]:
    """Return a draft for each of `rows`. Case references are assigned later, under the lock."""
    row_indices = log.rows["row"].search_sorted(rows["row"])
    body = [rows[name] for name in ImportedRowBody.__annotations__ if log.rows[name].count()]
    details = [
        column[row_indices]
        for column in _select_populated_columns(log.rows.select("factors", "reason"))
    ]
    groups = [log.groups[row_indices].to_struct("groups")] if log.groups.width else []
    fields = {
        "kind": pl.lit(EntryKind.IMPORTED.value),
        "body": _encode_json_objects(body),
        "parent": pl.lit(import_id, pl.Int64),
        "details": _encode_json_objects(details + groups),
        "features": _encode_json_objects(
            [column[row_indices] for column in _select_populated_columns(log.features)]
        ),
        **{name: pl.col(name) for name in ("counselor", "office", "case_id")},
    }
    encoded = rows.select(**{name: fields.get(name) for name in Draft._fields})
    return list(map(Draft._make, encoded.rows()))


def _select_populated_columns(table: pl.DataFrame) -> list[pl.Series]:
    """Return the columns that have a non-null value.

    Pass the whole log, so that a row's stored form does not depend on its batch.
    """
    return [column for column in table if column.count()]


def _encode_json_objects(columns: list[pl.Series]) -> pl.Expr:
    """Encode each row of `columns` as a JSON object."""
    return pl.lit(pl.DataFrame(columns).to_struct().struct.json_encode() if columns else "{}")
