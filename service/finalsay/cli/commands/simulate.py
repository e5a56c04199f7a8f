"""`finalsay simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from finalsay.cli.output import (
    AsJson,
    print_json,
    print_line,
    print_stderr,
    print_table,
    show_progress,
)
from finalsay.cli.output_files import replace_atomically, require_chart_path
from finalsay.cli.parameters import OverrideRate, SelectionRate
from finalsay.cli.read_options import TableFile, add_read_options
from finalsay.errors import InvalidInput
from finalsay.tabular.options import ReadOptions
lazy from finalsay import charts
lazy from finalsay.program import read_program
lazy from finalsay.simulation.charts import build_study_chart
lazy from finalsay.simulation.design import StudyDesign
lazy from finalsay.simulation.results import Study
lazy from finalsay.simulation.study import run_study
lazy from finalsay.simulation.worker_pool import WorkerPool
lazy from finalsay.tabular.labelled import read_labelled


@add_read_options
def simulate_overrides(
    file: Annotated[Path, typer.Argument(help="A program file.")],
    data: TableFile,
    *,
    selection_rate: SelectionRate,
    size: Annotated[
        int | None, typer.Option(help="Cases in each training set; by default the most that fit.")
    ] = None,
    draws: Annotated[int, typer.Option(help="How many random sets of overrides to try.")] = 1000,
    override_rate: OverrideRate = 0.03,
    seed: Annotated[int, typer.Option(help="Decides the split and the draws.")] = 0,
    subgroup: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE", help="Override only such cases.")
    ] = None,
    sweep_override: Annotated[
        bool, typer.Option("--sweep-override", help="Also try override rates of 0.5% to 4%.")
    ] = False,
    sweep_selection: Annotated[
        bool, typer.Option("--sweep-selection", help="Also try selection rates of 5% to 95%.")
    ] = False,
    sweep_draws: Annotated[int, typer.Option(help="Draws at each swept override rate.")] = 100,
    chart: Annotated[Path | None, typer.Option(help="Draw to this SVG, PNG or PDF file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the chart.")] = False,
    jobs: Annotated[int, typer.Option(help="Draws to run at once; -1 uses every core.")] = -1,
    backend: Annotated[
        Literal["loky", "threading", "dask", "ray"],
        typer.Option(envvar="FINALSAY_STUDY_BACKEND", help="The joblib backend for the draws."),
    ] = "loky",
    cluster: Annotated[
        str | None,
        typer.Option(envvar="FINALSAY_STUDY_CLUSTER", help="A Dask or Ray cluster's address."),
    ] = None,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Run the override study. What does retraining on grants alone cost, and what helps?"""
    name, equals, value = (subgroup or "").partition("=")
    if subgroup is not None and not equals:
        raise InvalidInput(f"--subgroup takes NAME=VALUE, such as gender=F, not '{subgroup}'.")
    design = StudyDesign(
        selection_rate=selection_rate,
        size=size,
        draws=draws,
        override_rate=override_rate,
        seed=seed,
        subgroup=(name, value) if equals else None,
        sweep_override=sweep_override,
        sweep_selection=sweep_selection,
        sweep_draws=min(sweep_draws, draws),
    )
    workers = WorkerPool(jobs, backend, cluster)
    if chart:
        require_chart_path(chart, force)
    program = read_program(file)
    table = read_labelled(data, program, read_options)
    with show_progress("Simulating") as on_progress:
        study = run_study(program, table, design, workers, on_progress)
    if chart:
        with replace_atomically(chart) as temp_path:
            charts.save_chart(build_study_chart(study), temp_path)
        print_stderr(f"Drew {chart}.")
    if as_json:
        print_json(study)
    else:
        _print_study(study)


def _print_study(study: Study) -> None:
    def print_rounded_table(title: str, headers: list[str], rows: list[tuple[object, ...]]) -> None:
        cells = [
            [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in rows
        ]
        print_table(headers, cells, title)

    auc, precision = study.auc_with_error, study.auc_pr_with_error
    among = f" among {study.subgroup}" if study.subgroup else ""
    print_rounded_table(
        f"{study.size:,} cases in each training set; "
        f"{study.overrides:,} overrides{among} in each of {study.draws:,} draws",
        ["model", "AUC", "AUC-PR"],
        [
            ("initial", study.auc_initial, study.auc_pr_initial),
            ("without error", study.auc_without_error, study.auc_pr_without_error),
            *(
                (f"with error: {name}", getattr(auc, name), getattr(precision, name))
                for name in ("low", "mode", "median", "high")
            ),
            ("naive (misleading)", study.auc_naive, study.auc_pr_naive),
        ],
    )
    print_rounded_table(
        "DeLong tests",
        ["models", "AUC difference", "95% from", "to", "p"],
        [
            (name.replace("_", " "), test.value, test.low, test.high, _format_p_value(test.p_value))
            for name, test in study.delong.items()
        ],
    )
    print_rounded_table(
        "Adverse outcomes among the cases that each model would select",
        ["selected", "initial", "without error", "with error"],
        [
            (f"{rates.share:.0%}", rates.initial, rates.without_error, rates.with_error)
            for rates in study.outcome_rates
        ],
    )
    if study.override_sweep:
        print_rounded_table(
            "AUC by override rate",
            ["rate", "overrides", "low", "mode", "median", "high"],
            [
                (
                    f"{point.override_rate:.1%}",
                    point.overrides,
                    point.auc.low,
                    point.auc.mode,
                    point.auc.median,
                    point.auc.high,
                )
                for point in study.override_sweep
            ],
        )
    if study.selection_sweep:
        print_rounded_table(
            f"AUC by selection rate, with {study.selection_sweep[0].size:,} cases in each set",
            ["rate", "initial", "without error"],
            [
                (f"{point.selection_rate:.0%}", point.auc_initial, point.auc_without_error)
                for point in study.selection_sweep
            ],
        )
    print_line(study.summary)
    for note in study.notes:
        print_stderr(note)


def _format_p_value(value: float | None) -> str | float | None:
    return "<0.001" if value is not None and value < 0.001 else value
