"""`finalsay retrain`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.model_registration import get_hosted_program, register_and_print
from finalsay.cli.output import AsJson, ProgramName, print_stderr, show_progress
from finalsay.cli.parameters import Seed
from finalsay.cli.read_options import add_read_options
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.retraining import candidates
lazy from finalsay.tabular.labelled import read_labelled


@add_read_options
def retrain_active_model(
    program: ProgramName,
    data: Annotated[
        Path | None,
        typer.Option(help="The original training table. Without it, the ledger's cases alone."),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Train a candidate on the ledger's cases. It is compared with the active model."""
    with open_service() as service:
        spec = get_hosted_program(service, program)
        original = read_labelled(data, spec, read_options) if data else None
        for note in original.notes if original else []:
            print_stderr(note)
        with show_progress("Retraining") as on_progress:
            candidate = candidates.retrain_model(
                service.registry,
                service.datasets,
                program,
                original,
                seed=seed,
                progress=on_progress,
            )
        register_and_print(service, program, candidate, as_json)
