"""Parameters and result of exporting the audits' rows to a file."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field

from finalsay.schemas.audits.common import Filters

TableFormat = Literal["csv", "parquet", "xlsx"]

MEDIA_TYPES: dict[TableFormat, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class RowsQuery(Filters):
    format: TableFormat | None = Field(None, description="By default as `Accept` says, or CSV.")


class RowExportResult(NamedTuple):
    rows: int
    as_of: int
    due_by: datetime | None
    """Set if outcomes fell due after the entry at `as_of`, as in an audit's report."""
