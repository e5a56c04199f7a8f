"""Export the audit rows and the report, and log auditors' access to per-counselor data."""

from pathlib import Path
from typing import Any

from finalsay.audits.catalog import AUDITS
from finalsay.auth.access_log import log_access
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.errors import InvalidInput
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.audits.common import AuditQuery, Filters
from finalsay.schemas.rows import RowExportResult, TableFormat
from finalsay.service import Service
lazy from finalsay.audits.core.dataset import resolve_due_by
lazy from finalsay.audits.row_table import RowTable
lazy from finalsay.reporting.html_report import render_report
lazy from finalsay.tabular.writers import check_row_limit, write_table


def export_rows(
    service: Service,
    actor: str,
    program: str,
    filters: Filters,
    table_format: TableFormat,
    path: Path,
    progress: ProgressCallback = ignore_progress,
    max_cell_count: int | None = None,
) -> RowExportResult:
    """Write the filtered audit rows to `path`, after logging the access.

    Raises:
        InvalidInput: If the table exceeds `max_cell_count` or the format's row limit.
    """
    dataset = service.datasets.read(program, filters.as_of, filters.due_by)
    privacy = StaffPrivacy.from_program(service.decisions.secrets, dataset.program)
    table = RowTable(service.ledger, dataset, filters, privacy)
    check_row_limit(table_format, len(table))
    if max_cell_count and table.cell_count > max_cell_count:
        raise InvalidInput(
            f"There are {len(table):,} rows, and a server sends up to "
            f"{max_cell_count * len(table) // table.cell_count:,} of this program as "
            f"{table_format}. Narrow them with since and until, choose another format, or ask an "
            "operator for `finalsay rows`."
        )
    logged_parameters = _dump_explicit_parameters(filters) | {
        "as_of": dataset.as_of,
        "format": table_format,
    }
    service.ledger.write(log_access(actor, program, "rows", logged_parameters, len(table)))
    write_table(table.iter_batches(progress), table_format, path)
    return RowExportResult(len(table), dataset.as_of, resolve_due_by(dataset))


def export_report(service: Service, actor: str, program: str, filters: Filters) -> tuple[str, int]:
    """Render the HTML report and log the access. Return the HTML and its ledger position."""
    explicit_filters = filters.model_dump(mode="json", exclude_none=True)
    parameters = {name: str(value) for name, value in explicit_filters.items()}
    html, page = render_report(service, program, parameters)
    log_report_access(service, actor, program, parameters | page.position.parameters)
    return html, page.position.as_of


def log_audit_access(
    service: Service, actor: str, program: str, name: str | None, query: AuditQuery
) -> None:
    """Log an audit that shows per-counselor figures. `name` is None for the overview."""
    split_columns = [part.strip() for part in (query.by or "").split(",")]
    lists_counselors = (name and AUDITS[name].lists_counselors) or getattr(query, "sparsity", False)
    if not (lists_counselors or query.counselor or "counselor" in split_columns):
        return
    if service.registry.load_state(program).program.privacy.counselors != "hidden":
        resource = f"audit {name}" if name else "overview"
        service.ledger.write(log_access(actor, program, resource, _dump_explicit_parameters(query)))


def log_report_access(
    service: Service, actor: str, program: str, parameters: dict[str, str]
) -> None:
    service.ledger.write(log_access(actor, program, "report", parameters))


def _dump_explicit_parameters(query: Filters) -> dict[str, Any]:
    return query.model_dump(mode="json", by_alias=True, exclude_defaults=True)
