"""`finalsay rows`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.filters import add_filter_options
from finalsay.cli.option_names import name_options_in_errors
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line, show_progress
from finalsay.cli.output_files import has_content, replace_atomically, require_writable
from finalsay.errors import Conflict, InvalidInput
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.audits.core.queries import parse_query
lazy from finalsay.audits.row_table import FIRST_COLUMNS
lazy from finalsay.schemas.audits.common import Filters
lazy from finalsay.tabular.writers import read_column_names
lazy from finalsay.workers.audit_access import export_rows

_FORMAT_BY_SUFFIX: dict[str, Literal["csv", "parquet", "xlsx"]] = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}


@add_filter_options
def export_audit_rows(
    program: ProgramName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .parquet or .xlsx file.")],
    as_json: AsJson = False,
    *,
    filters: dict[str, str],
) -> None:
    """Write the rows that audits read, with every column. The export is logged."""
    if (table_format := _FORMAT_BY_SUFFIX.get(out.suffix.lower())) is None:
        raise InvalidInput(f"{out}: the name must end in .csv, .parquet or .xlsx.")
    require_writable(out)
    if (
        has_content(out)
        and read_column_names(out, table_format)[: len(FIRST_COLUMNS)] != FIRST_COLUMNS
    ):
        raise Conflict(f"{out} exists, and is not an earlier file of rows. Name another file.")
    with name_options_in_errors(filters):
        query = parse_query(Filters, filters)
        with (
            open_service() as service,
            show_progress("Writing") as on_progress,
            replace_atomically(out) as temp_path,
        ):
            written = export_rows(
                service, get_cli_actor(), program, query, table_format, temp_path, on_progress
            )
    if as_json:
        print_json({"out": out, **written._asdict()})
    else:
        position = f"ledger position {written.as_of}"
        print_line(f"Wrote {format_count(written.rows, 'row')} to {out}, as of {position}.")
