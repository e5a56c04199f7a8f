"""Download responses for the audit rows and the report, shared by the API and the console."""

from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from finalsay.schemas.audits.common import Filters
from finalsay.schemas.rows import MEDIA_TYPES, TableFormat
from finalsay.workers.audit_access import export_report, export_rows
from finalsay.workers.server import Server

MAX_CELL_COUNTS: dict[TableFormat, int] = {
    "csv": 100_000_000,
    "parquet": 100_000_000,
    "xlsx": 10_000_000,
}
"""The file is staged in the temporary directory, which a container may limit to 1 GB."""

_DOWNLOAD_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class _TemporaryFileResponse(FileResponse):
    """Sends a file and then deletes the temporary directory that contains it."""

    directory: TemporaryDirectory[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.directory:
            await super().__call__(scope, receive, send)


async def build_rows_response(
    server: Server, actor: str, program: str, filters: Filters, table_format: TableFormat
) -> Response:
    """Export the filtered rows to a temporary file in a worker process, and stream that file.

    The rows are never loaded into the server's memory.
    """
    # A large workbook takes minutes to write, which must not delay the audits.
    worker = server.fit_worker if table_format == "xlsx" else server.audit_worker
    directory = TemporaryDirectory(prefix="finalsay-rows-")
    path = Path(directory.name, "rows")
    try:
        export = await worker.run_job(
            export_rows,
            actor,
            program,
            filters,
            table_format,
            path,
            max_cell_count=MAX_CELL_COUNTS[table_format],
        )
    except BaseException:
        directory.cleanup()
        raise
    headers = _DOWNLOAD_HEADERS | {"X-Rows": str(export.rows), "X-As-Of": str(export.as_of)}
    if export.due_by:
        headers["X-Due-By"] = export.due_by.isoformat().replace("+00:00", "Z")
    filename = f"{program}-rows-{export.as_of}.{table_format}"
    response = _TemporaryFileResponse(
        path, 200, headers, MEDIA_TYPES[table_format], filename=filename
    )
    response.directory = directory
    return response


async def build_report_response(
    server: Server, actor: str, program: str, filters: Filters
) -> Response:
    """Render the HTML report in a worker process, and return it as a file attachment."""
    html, as_of = await server.fit_worker.run_job(export_report, actor, program, filters)
    disposition = f'attachment; filename="{program}-report-{as_of}.html"'
    headers = _DOWNLOAD_HEADERS | {"Content-Disposition": disposition, "X-As-Of": str(as_of)}
    return Response(html, headers=headers, media_type="text/html")
