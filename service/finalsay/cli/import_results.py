"""Print the results of the commands that import a file."""

from finalsay.cli.output import print_json, print_line, print_stderr
from finalsay.text import format_count
lazy from finalsay.staff.imports import StaffImportReport

DRY_RUN_MESSAGE = "Dry run: nothing was written."


def print_counts(counts: dict[str, int], notes: list[str]) -> None:
    """Print the nonzero `counts` to stdout, and `notes` to stderr."""
    for label, count in counts.items():
        if count:
            print_line(f"  {label}: {count:,}")
    for note in notes:
        print_stderr(note)


def print_staff_import(report: StaffImportReport, record_kind: str, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    print_line(f"Read {format_count(report.rows, 'row')} of {record_kind}.")
    print_counts(
        {
            "New": report.added,
            "Updated": report.updated,
            "Unchanged": report.unchanged,
            "Erased earlier, and left out (see --include-erased)": report.erased,
            "Repeated in the file, and left out": report.repeated,
        },
        report.notes,
    )
    if report.dry_run:
        print_line(DRY_RUN_MESSAGE)
