"""`finalsay report`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
lazy from concurrent.futures import Executor

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.filters import add_filter_options
from finalsay.cli.option_names import name_options_in_errors
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line, show_progress
from finalsay.cli.output_files import replace_atomically, require_writable
from finalsay.errors import InvalidInput
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.charts import render_svg
lazy from finalsay.reporting.html_report import render_report
lazy from finalsay.workers.audit_access import log_report_access
lazy from finalsay.workers.processes import create_process_pool


@add_filter_options
def write_html_report(
    program: ProgramName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    as_json: AsJson = False,
    *,
    filters: dict[str, str],
) -> None:
    """Write every audit as one self-contained HTML file."""
    require_writable(out)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InvalidInput(
            f"{out}: the report is an HTML file, so its name must end in .html. "
            "For a PDF, open the report in a browser and print it."
        )
    with (
        _start_chart_renderer() as renderer,
        name_options_in_errors(filters),
        open_service() as service,
        show_progress("Auditing") as on_progress,
    ):
        html, page = render_report(service, program, filters, on_progress, renderer)
        log_report_access(service, get_cli_actor(), program, filters | page.position.parameters)
    with replace_atomically(out) as temp_path:
        temp_path.write_text(html, encoding="utf-8")
    position = page.position
    if as_json:
        due_by = position.parameters.get("due_by")
        print_json({"out": out, "as_of": position.as_of, "hash": position.hash, "due_by": due_by})
    else:
        covered = format_count(page.scope.decision_count, "decision")
        ledger = f"ledger position {position.as_of} (hash {position.hash})"
        print_line(f"Wrote {out}, on {covered} as of {ledger}.")


@contextmanager
def _start_chart_renderer() -> Iterator[Executor]:
    """Yield an executor that renders charts in a child process.

    Rendering holds the GIL, and takes longer than the audits of a small log.
    """
    renderer = create_process_pool(1)
    try:
        # Start the JavaScript engine now, in parallel with this process's imports.
        renderer.submit(render_svg, {"mark": "point"})
        yield renderer
    finally:
        renderer.shutdown(cancel_futures=True)
