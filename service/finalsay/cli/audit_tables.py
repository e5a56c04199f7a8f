"""Print an audit's report as terminal tables."""

from finalsay.audits.catalog import AUDITS
from finalsay.audits.core.flatten import FigureRow, flatten_report
from finalsay.audits.core.formatting import format_interval, format_value_or_bounds
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.chart_spec import DataPoint, list_distinct
from finalsay.audits.presentation.layout import (
    GROUP_TABLE_KEY,
    build_group_table,
    iter_chart_specs,
)
from finalsay.cli.output import print_line, print_table
from finalsay.reporting.figures import build_finding_view
from finalsay.reporting.view_models import STATUS_LABELS
from finalsay.schemas.estimates import Estimate
from finalsay.text import format_count


def print_audit(run: AuditRun) -> None:
    """Print the finding, then a table of the groups with `--by`, or else every overall figure."""
    report, finding_view = run.report, build_finding_view(run)
    print_line(f"{STATUS_LABELS[finding_view.status]}. {finding_view.summary}")
    if finding_view.remedy:
        print_line(f"{finding_view.remedy_heading}: {finding_view.remedy}")
    due = f", with outcomes due by {report.due_by.isoformat()}" if report.due_by else ""
    row_count = format_count(report.n, AUDITS[run.name].row_noun)
    basis = f"{row_count} at ledger position {report.as_of}{due}"
    print_line(f"\nBased on {basis}. Left out: {finding_view.exclusions or 'none'}.")
    for note in report.notes:
        print_line(note)
    if AUDITS[run.name].load_layout().tables_in_terminal:
        _print_chart_tables(run)
    elif report.n and "by" not in run.parameters:
        lines = (line for line in flatten_report(report) if line.group is None)
        print_table(
            ["figure", "code", "value", "95% interval", "n", "note"], map(_format_figure_row, lines)
        )
    if report.groups:
        _print_group_table(run)


def _print_chart_tables(run: AuditRun) -> None:
    for spec in iter_chart_specs(run):
        if spec.key != GROUP_TABLE_KEY:
            table = spec.build_table()
            print_line(f"\n{spec.title}. {spec.caption}")
            print_table(table.headers, ([cell.text for cell in row] for row in table.rows))
            for note in table.notes:
                print_line(note)
    if not run.report.groups:
        print_line("--json gives every figure, with its 95% interval.")


def _print_group_table(run: AuditRun) -> None:
    spec, notes = build_group_table(run), dict[str, int]()
    figures = [*spec.points, *run.build_group_points(AUDITS[run.name].load_layout().compared)]
    columns = {point.series: point.figure for point in figures}
    point_by_cell = {(point.label, point.series): point for point in figures}
    codes = {point.label: point.group for point in spec.points}
    rows = [
        [
            _append_code(label, codes[label]),
            *(_format_group_cell(point_by_cell.get((label, column)), notes) for column in columns),
        ]
        for label in list_distinct(spec.points, "label")
    ]
    headers = [f"{name}\n({code})" if code else name for name, code in columns.items()]
    print_table([spec.heading, *headers], rows)
    for note, number in notes.items():
        print_line(f"[{number}] {note}")
    print_line("Ranges in brackets are 95% intervals. --json gives every figure of every group.")


def _append_code(label: str, code: str | None) -> str:
    return label if code is None or code.casefold() in label.casefold() else f"{label} ({code})"


def _format_group_cell(point: DataPoint | None, notes: dict[str, int]) -> str:
    """Format a table cell. Its reason or note is added to `notes` and replaced by a number."""
    value = point.value if point else None
    if not isinstance(value, Estimate):
        return _format_scalar(value)
    note = value.reason or value.note
    marker = note and f"[{notes.setdefault(note, len(notes) + 1)}]"
    interval = None if value.value is None else format_interval(value, _format_scalar)
    return " ".join(
        filter(
            None,
            [
                format_value_or_bounds(value, _format_scalar) or "-",
                interval and f"({interval})",
                marker,
            ],
        )
    )


def _format_figure_row(line: FigureRow) -> list[object]:
    content = line.content
    if not isinstance(content, Estimate):
        return [line.name, line.figure, _format_scalar(content), None, None, None]
    p_value = None if content.p_value is None else f"p = {content.p_value:.2g}"
    note = "; ".join(filter(None, [content.reason, content.note, p_value]))
    return [
        line.name,
        line.figure,
        format_value_or_bounds(content, _format_scalar) or "-",
        format_interval(content, _format_scalar),
        f"{content.n:,}",
        note,
    ]


def _format_scalar(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:,.3f}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
