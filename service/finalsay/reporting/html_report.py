"""Render every audit as one self-contained HTML file."""

from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version

from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.layout import iter_chart_specs
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.reporting import audit_pages, figures
from finalsay.reporting.alerts import build_alert_views
from finalsay.reporting.rendering import STYLESHEET_DIRECTORY, create_environment, render_in_zone
from finalsay.reporting.view_models import AuditPage, Figure, remove_position
from finalsay.schemas.audits.common import AuditQuery
from finalsay.service import Service


def render_report(
    service: Service,
    program: str,
    parameters: dict[str, str],
    progress: ProgressCallback = ignore_progress,
    chart_executor: Executor | None = None,
) -> tuple[str, AuditPage]:
    """Return the report's HTML, and the page that it shows.

    Args:
        parameters: The filters that all audits share.
        chart_executor: Renders each audit's charts while the following audits run.
    """
    page, dataset = audit_pages.create_page(service, program, AuditQuery, parameters)
    pinned_parameters = parameters | page.position.parameters
    audit_runs = audit_pages.plan_runs(list(AUDITS), dataset, pinned_parameters)
    pending_charts: list[tuple[Figure, Callable[[], str]]] = []
    for completed_count, run in enumerate(audit_runs, 1):
        prepared = _prepare_figures(run)
        for figure, render_chart in prepared:
            if render_chart and chart_executor:
                pending_charts.append((figure, chart_executor.submit(render_chart).result))
            elif render_chart:
                pending_charts.append((figure, render_chart))
        run_figures = [figure for figure, _ in prepared]
        page.findings.append(figures.build_finding_view(run, run_figures, include_full_report=True))
        progress(completed_count, len(audit_runs))
    audit_pages.deduplicate_notes(page)
    page.alerts = build_alert_views(service, dataset, include_replayed=True)
    for figure, get_svg in pending_charts:
        figure.svg = get_svg()
    style = "".join(
        (STYLESHEET_DIRECTORY / f"{name}.css").read_text("utf-8") for name in ("base", "audits")
    )
    html = render_in_zone(
        create_environment().get_template("report.html"),
        dataset.program.zone,
        page=page,
        program=dataset.program,
        parameters=remove_position(parameters),
        command=figures.format_command(["report", program, "--out=again.html"], pinned_parameters),
        style=style,
        style_hash=_encode_base64(sha256(style.encode()).digest()),
        base64=_encode_base64,
        version=version("finalsay"),
    )
    return html, page


def _prepare_figures(run: AuditRun) -> list[tuple[Figure, Callable[[], str] | None]]:
    """Prepare the run's figures. It has none if it does not apply or rejects its input."""
    with suppress(*figures.AUDIT_INPUT_ERRORS):
        if run.report.status != "not_applicable":
            return [figures.prepare_figure(spec) for spec in iter_chart_specs(run)]
    return []


def _encode_base64(content: bytes) -> str:
    return b64encode(content).decode()
