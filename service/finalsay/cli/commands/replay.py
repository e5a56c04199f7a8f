"""`finalsay replay`."""

from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_table,
    show_progress,
)
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.retraining.replay import ReplayedAssessment, ReplayReport, replay_assessments

EXIT_MISMATCH = 3
_SKIP_CAUSES = {
    "erased": "of erased cases",
    "no_advice": "made without advice",
    "caller_advice": "whose advice came from the caller",
    "too_many_blanks": "with too many blanks for the model",
}


def replay_logged_scores(
    program: ProgramName,
    case_id: Annotated[str | None, typer.Argument(help="The default is every case.")] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Score with this model, not the one that advised."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Recompute logged scores and factors. Exits 3 if a model does not reproduce its own."""
    with open_service() as service, show_progress("Replaying") as on_progress:
        report = replay_assessments(
            service,
            program,
            actor=get_cli_actor(),
            case_id=case_id,
            model=model,
            progress=on_progress,
        )
    (print_json if as_json else _print_report)(report)
    if report.mismatches:
        raise typer.Exit(EXIT_MISMATCH)


def _print_report(report: ReplayReport) -> None:
    for assessment in report.assessments:
        _print_assessment(assessment)
    scored_by = f" with model {report.model}" if report.model else ""
    print_line(f"Replayed {format_count(report.replayed, 'assessment')}{scored_by}.")
    for cause, count in report.skipped.items():
        print_line(f"Skipped {format_count(count, 'assessment')} {_SKIP_CAUSES[cause]}.")
    if not report.replayed:
        return
    print_line(
        f"The largest difference is {report.largest_probability_difference:.2g} in a probability "
        f"and {report.largest_factor_difference:.2g} in a factor. "
        f"Levels changed: {report.changed_levels:,}."
    )
    if report.mismatches:
        print_line(f"The log differs in {format_count(report.mismatches, 'assessment')}.")
    elif report.model is None:
        print_line("Every replayed score and factor matches the log.")


def _print_assessment(assessment: ReplayedAssessment) -> None:
    sides = (assessment.logged, assessment.replayed)
    rows = [
        ["model", *(advice.model for advice in sides)],
        ["probability", *(f"{advice.probability:.6f}" for advice in sides)],
        ["level", *(advice.level for advice in sides)],
    ]
    for name in assessment.logged.factors | assessment.replayed.factors:
        values = (advice.factors.get(name) for advice in sides)
        rows.append([name, *("" if value is None else f"{value:+.6f}" for value in values)])
    print_table(["", "logged", "replayed"], rows, f"Assessment {assessment.assessment_id}")
