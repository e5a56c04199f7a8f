"""Convert an audit run to a finding view, and its chart specs to rendered figures."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.flatten import CSV_COLUMNS, FigureRow, flatten_report
from finalsay.audits.core.formatting import describe_exclusions
from finalsay.audits.core.labels import format_split_label
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.chart_spec import (
    COUNT,
    GENERAL,
    MAX_TABLE_ROWS,
    ChartSpec,
    DataPoint,
    format_cell,
)
from finalsay.audits.presentation.tables import Cell, FigureTable
from finalsay.charts import render_svg
from finalsay.errors import InvalidInput, TooLarge
from finalsay.reporting.view_models import Figure, FindingView
from finalsay.tabular.formula_escaping import encode_safe_csv

AUDIT_INPUT_ERRORS = (InvalidInput, TooLarge)
FULL_REPORT_KEY = "everything"


def build_finding_view(
    run: AuditRun, figures: Sequence[Figure] = (), *, include_full_report: bool = False
) -> FindingView:
    """Return the view of a run's finding.

    If the audit rejects its input, the finding states the error, so that other audits still show.
    """
    name, layout, title = run.name, AUDITS[run.name].load_layout(), _format_title(run)
    try:
        report = run.report
    except AUDIT_INPUT_ERRORS as error:
        return FindingView(name, title, run.parameters, error.message)
    tiles = [measure.to_data_point("", report.overall) for measure in layout.tiles if report.n]
    variants_by_title = {
        _format_title(AuditRun(name, run.dataset, variant)): variant
        for variant in list_variants(name, run.dataset)
    }
    return FindingView(
        name,
        title,
        run.parameters,
        report.summary,
        report.status,
        report.importance,
        report.next_step or report.remedy,
        n=report.n,
        exclusions="; ".join(describe_exclusions(report.excluded)),
        notes=list(report.notes),
        tiles=_format_tiles(tiles),
        headline=_format_tiles(tiles[: layout.headline]),
        on_overview=layout.on_overview,
        figures=list(figures),
        full_report=build_full_report_figure(run) if include_full_report and report.n else None,
        command=format_command(["audit", run.dataset.program.name, name], run.parameters),
        related={
            variant_title: variant
            for variant_title, variant in variants_by_title.items()
            if variant_title != title
        },
    )


def list_variants(name: str, dataset: AuditDataset) -> list[dict[str, str]]:
    """Return the parameters of each run of audit `name` that the overview and the report show."""
    if AUDITS[name].needs_split:
        return [{"by": by} for by in dataset.program.groups or ["office"]]
    return list(AUDITS[name].load_layout().list_variants(dataset.program).values()) or [{}]


def format_command(arguments: list[str], parameters: dict[str, str]) -> str:
    """Return the shell command with `arguments`, and `parameters` as options."""
    options = (f"--{key.replace('_', '-')}={value}" for key, value in sorted(parameters.items()))
    return shlex.join(["finalsay", *arguments, *options])


def render_figure(spec: ChartSpec) -> Figure:
    """Return the figure for `spec`, with its SVG rendered."""
    result, render = prepare_figure(spec)
    result.svg = render() if render else None
    return result


def prepare_figure(spec: ChartSpec) -> tuple[Figure, Callable[[], str] | None]:
    """Return the figure without its SVG, and a picklable function that renders the SVG."""
    chart, omission_note = spec.build_chart()
    caption = f"{spec.caption} {spec.hint if chart else ''}".strip()
    result = Figure(
        spec.key,
        spec.title,
        caption,
        spec.build_table(),
        export_csv(spec),
        omission_note=omission_note,
    )
    return result, partial(render_svg, chart, described=False) if chart else None


def export_csv(spec: ChartSpec) -> bytes:
    return encode_safe_csv(pl.DataFrame(spec.to_records(), infer_schema_length=None))


def build_full_report_figure(run: AuditRun) -> Figure:
    """Return a table of every figure in the run's report."""
    lines = flatten_report(run.report)
    rows = [
        [Cell(line.name, line.figure), Cell(line.group or "All"), _format_row_value(line)]
        for line in lines[:MAX_TABLE_ROWS]
    ]
    texts = [[None if value is None else str(value) for value in line.to_cells()] for line in lines]
    frame = pl.DataFrame(texts, dict.fromkeys(CSV_COLUMNS, pl.String), orient="row")
    truncation_note = f"The table shows the first {len(rows)} of {len(lines):,} rows."
    table = FigureTable(
        ["Figure", "Group", "Value"], rows, truncation_note * (len(lines) > len(rows))
    )
    caption = "The audit's whole answer. Under each figure's name is its code in the API."
    return Figure(FULL_REPORT_KEY, "Every figure", caption, table, encode_safe_csv(frame))


def _format_title(run: AuditRun) -> str:
    """Return the audit's title, followed by its split or its variant's suffix."""
    audit = AUDITS[run.name]
    values = audit.parse_query(run.parameters).model_dump()
    if audit.needs_split:
        return f"{audit.title} by {format_split_label(run.dataset.program, values['by'])}"
    suffixes = (
        suffix
        for suffix, variant in audit.load_layout().list_variants(run.dataset.program).items()
        if variant.items() <= values.items()
    )
    return f"{audit.title} {next(suffixes, '')}".strip()


def _format_tiles(tiles: Sequence[DataPoint]) -> list[tuple[str, Cell]]:
    """Format the tiles that have a value or informative bounds."""
    return [
        (point.series, format_cell(point))
        for point in tiles
        if point.drawable and not point.has_wide_bounds
    ]


def _format_row_value(line: FigureRow) -> Cell:
    if isinstance(line.content, bool):
        return Cell("Yes" if line.content else "No")
    return format_cell(
        DataPoint("", "", line.content, COUNT if isinstance(line.content, int) else GENERAL)
    )
