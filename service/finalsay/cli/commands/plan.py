"""`finalsay plan`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_stderr,
    print_table,
    show_progress,
)
from finalsay.cli.output_files import replace_atomically, require_chart_path
lazy from finalsay import charts
lazy from finalsay.app.service import open_service
lazy from finalsay.experiments.planning.chart import build_power_chart
lazy from finalsay.experiments.planning.design import PlanRequest
lazy from finalsay.experiments.planning.plan import plan_trial
lazy from finalsay.schemas.plans import Basis, Plan

_SOURCE_LABELS = {"history": "the program's history", "assumed": "assumed", "given": "given"}


def plan_pilot(
    program: ProgramName,
    *,
    units: Annotated[
        int | None, typer.Option(help="The offices or counselors in all the arms together.")
    ] = None,
    cases: Annotated[int, typer.Option(help="The decisions in the whole trial.")],
    effect: Annotated[
        float, typer.Option(help="In points of confidence, or for a rate a share such as 0.05.")
    ],
    measure: Annotated[
        Literal["overlap", "grant_rate", "agreement_final", "confidence", "adverse_rate"],
        typer.Option(help="The overlap effect, or a figure in which two arms differ."),
    ] = "overlap",
    strata: Annotated[int | None, typer.Option(help="How many strata the draw will have.")] = None,
    spread: Annotated[
        float | None, typer.Option(help="The measure's standard deviation between units.")
    ] = None,
    base_rate: Annotated[float | None, typer.Option(help="The rate in the control arm.")] = None,
    monthly: Annotated[
        int | None, typer.Option(min=1, max=10**8, help="The trial's cases a month.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the simulated trials.")] = 0,
    chart: Annotated[Path | None, typer.Option(help="Draw to this SVG, PNG or PDF file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the chart.")] = False,
    as_json: AsJson = False,
) -> None:
    """Simulate a trial, to see if it is large enough. Nothing is recorded."""
    if chart:
        require_chart_path(chart, force)
    request = PlanRequest(cases, effect, units, measure, strata, spread, base_rate, monthly, seed)
    with open_service() as service, show_progress("Simulating trials") as on_progress:
        state, dataset = service.registry.load_state(program), service.datasets.read(program)
        trial_plan = plan_trial(state, dataset, request, on_progress)
    if chart:
        with replace_atomically(chart) as temp_path:
            charts.save_chart(build_power_chart(trial_plan), temp_path)
        print_stderr(f"Drew {chart}.")
    if as_json:
        print_json(trial_plan)
    else:
        _print_plan(trial_plan)


def _print_plan(trial_plan: Plan) -> None:
    print_line(f"{trial_plan.summary}\n")
    print_line(
        f"Power: {trial_plan.power:.0%} ({trial_plan.power_low:.0%} to "
        f"{trial_plan.power_high:.0%}, from {trial_plan.trials:,} simulated trials)"
    )
    print_line(
        f"Smallest p-value that a randomisation test can give: {trial_plan.smallest_p:.2g}\n"
    )
    for title, curve in (
        (f"{trial_plan.unit}s", trial_plan.by_units),
        ("cases", trial_plan.by_cases),
    ):
        if len(curve) > 1:
            rows = [
                [f"{point.units:,}", f"{point.cases:,}", f"{point.power:.0%}"] for point in curve
            ]
            first_column = int(trial_plan.unit == "case")
            headers = [f"{trial_plan.unit}s", "cases", "power"][first_column:]
            print_table(
                headers, (row[first_column:] for row in rows), f"With more or fewer {title}"
            )
    _print_basis(trial_plan.basis | trial_plan.reliance.basis)
    print_line(trial_plan.reliance.summary)
    if options := trial_plan.reliance.options:
        rows = [
            [f"{option.rate * 100:g}%", f"{option.cases:,}", f"{option.months:,}"]
            for option in options
        ]
        print_table(["lottery rate", "cases", "months"], rows)
    for note in trial_plan.notes:
        print_line(f"Note: {note}")


def _print_basis(basis: dict[str, Basis]) -> None:
    rows = (
        [
            assumption.label,
            f"{assumption.value:,.0f}" if assumption.value >= 100 else f"{assumption.value:.3g}",
            _SOURCE_LABELS[assumption.source],
        ]
        for assumption in basis.values()
    )
    print_table(["the plan rests on", "value", "source"], rows)
