"""Run audits at one ledger position, and assemble what a page or the report shows.

The serving process imports these functions to submit them to a worker process, so every import
that loads Polars or NumPy is lazy.
"""

from collections.abc import Sequence
from typing import Any

lazy import polars as pl

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.queries import parse_query
from finalsay.errors import InvalidInput, NotFound
from finalsay.reporting.view_models import AuditPage, LedgerPosition, Scope
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.parameters import format_error
from finalsay.service import Service
from finalsay.text import capitalize_first
lazy from finalsay.audits.core.dataset import AuditDataset, resolve_due_by
lazy from finalsay.audits.core.outcomes import DECISION_EFFECT_CAVEAT
lazy from finalsay.audits.core.selection import UNDECIDED, select_unsuppressed_rows
lazy from finalsay.audits.core.splits import validate_split
lazy from finalsay.audits.presentation.audit_run import AuditRun
lazy from finalsay.audits.presentation.layout import iter_chart_specs
lazy from finalsay.reporting import figures
lazy from finalsay.reporting.alerts import build_alert_views
lazy from finalsay.reporting.filters import build_filter_fields


def build_overview_page(
    service: Service, program: str, names: Sequence[str], parameters: dict[str, str]
) -> AuditPage:
    """Return a page with the findings of the audits in `names`, without their charts."""
    page, dataset = _create_page_or_error_form(service, program, AuditQuery, parameters)
    if not page.field_errors:
        audit_runs = plan_runs(names, dataset, parameters | page.position.parameters)
        page.findings = [figures.build_finding_view(run) for run in audit_runs]
        deduplicate_notes(page)
        # A slow finding is fetched alone, for a page that has its alerts already.
        if len(names) > 1:
            page.alerts = build_alert_views(service, dataset)
    return page


def build_audit_page(
    service: Service,
    program: str,
    name: str,
    parameters: dict[str, str],
    figure_key: str | None = None,
) -> AuditPage:
    """Return a page with one audit's finding and its figures, or only the one for `figure_key`."""
    page, dataset = _create_page_or_error_form(service, program, AUDITS[name].query, parameters)
    if not page.field_errors:
        run = _create_run(name, dataset, parameters | page.position.parameters)
        try:
            rendered = [
                figures.render_figure(spec)
                for spec in iter_chart_specs(run)
                if figure_key in (None, spec.key)
            ]
        except InvalidInput as error:
            return _attach_error(page, error)
        page.findings = [
            figures.build_finding_view(run, rendered, include_full_report=figure_key is None)
        ]
    return page


def export_figure_csv(
    service: Service, program: str, name: str, parameters: dict[str, str], key: str
) -> bytes:
    """Return the CSV of the audit's figure `key`.

    Raises:
        NotFound: If the audit has no such figure under these parameters.
    """
    page, dataset = create_page(service, program, AUDITS[name].query, parameters)
    run = _create_run(name, dataset, parameters | page.position.parameters)
    if key == figures.FULL_REPORT_KEY:
        return figures.build_full_report_figure(run).csv
    for spec in iter_chart_specs(run):
        if spec.key == key:
            return figures.export_csv(spec)
    raise NotFound(f"The {name} audit has no table '{key[:200]}' for these filters.")


def create_page(
    service: Service, program: str, query_type: type[AuditQuery], parameters: dict[str, str]
) -> tuple[AuditPage, AuditDataset]:
    """Return a page without findings, and the dataset to compute them from.

    Raises:
        InvalidInput: If a parameter is invalid. No audit has run at that point.
    """
    query = parse_query(query_type, parameters)
    dataset = service.datasets.read(program, query.as_of, query.due_by)
    validate_split(dataset.program, query.by)
    assert dataset.head
    position = LedgerPosition(
        dataset.as_of, dataset.head.hash, dataset.head.time, resolve_due_by(dataset)
    )
    filter_fields = build_filter_fields(query_type, dataset, query.by)
    return AuditPage(position, _compute_scope(dataset, query), filter_fields), dataset


def plan_runs(
    names: Sequence[str], dataset: AuditDataset, parameters: dict[str, str]
) -> list[AuditRun]:
    """Return a run for each variant of each audit. Variants that `parameters` equate run once."""
    unique_runs: dict[Any, AuditRun] = {}
    for name in names:
        for variant in figures.list_variants(name, dataset):
            run = AuditRun(name, dataset, variant | parameters)
            unique_runs[name, frozenset(run.parameters.items())] = run
    return list(unique_runs.values())


def deduplicate_notes(page: AuditPage) -> None:
    """Move notes that several findings share from the findings to the page, in place."""
    titles: dict[str, list[str]] = {}
    for finding in page.findings:
        for note in finding.notes:
            titles.setdefault(note, []).append(finding.title)
    page.caveat = DECISION_EFFECT_CAVEAT if titles.pop(DECISION_EFFECT_CAVEAT, None) else None
    page.shared_notes = {
        note: note_titles for note, note_titles in titles.items() if len(note_titles) > 1
    }
    for finding in page.findings:
        finding.notes = [note for note in finding.notes if len(titles.get(note, ())) == 1]


def _create_run(name: str, dataset: AuditDataset, parameters: dict[str, str]) -> AuditRun:
    """Create a run, with the first variant's `by` as a default if the audit needs a split."""
    default_split = figures.list_variants(name, dataset)[0] if AUDITS[name].needs_split else {}
    return AuditRun(name, dataset, default_split | parameters)


def _compute_scope(dataset: AuditDataset, query: AuditQuery) -> Scope:
    """Count the decisions, counselors and offices that match the query's filters."""
    rows = select_unsuppressed_rows(dataset, query.model_copy(update={"by": None}), UNDECIDED).rows
    totals = pl.DataFrame(map(rows.get_series, ("counselor", "office", "decided_at"))).select(
        pl.col("counselor", "office").drop_nulls().n_unique(),
        first=pl.min("decided_at"),
        last=pl.max("decided_at"),
    )
    return Scope(len(rows), dataset.rows["final_level"].count(), *totals.row(0))


def _create_page_or_error_form(
    service: Service, program: str, query_type: type[AuditQuery], parameters: dict[str, str]
) -> tuple[AuditPage, AuditDataset]:
    """Like `create_page`, but return the filter form with the error if a parameter is invalid."""
    try:
        return create_page(service, program, query_type, parameters)
    except InvalidInput as error:
        page, dataset = create_page(service, program, query_type, {})
        return _attach_error(page, error), dataset


def _attach_error(page: AuditPage, error: InvalidInput) -> AuditPage:
    """Record `error` on the page, with parameters named by their form labels."""
    labels = {field.name: f"“{field.label}”" for field in page.filters}
    page.field_errors = {error.field or "": capitalize_first(format_error(error, labels))}
    return page
