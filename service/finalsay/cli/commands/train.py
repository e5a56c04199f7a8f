"""`finalsay train`."""

from finalsay.cli.model_registration import get_hosted_program, register_and_print
from finalsay.cli.output import AsJson, ProgramName, print_stderr, show_progress
from finalsay.cli.parameters import Force, Reason, Seed, validate_force_reason
from finalsay.cli.read_options import TableFile, add_read_options
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.retraining.table_training import train_candidate
lazy from finalsay.tabular.labelled import read_labelled


@add_read_options
def train_from_table(
    program: ProgramName,
    data: TableFile,
    seed: Seed = 0,
    force: Force = False,
    reason: Reason = None,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Train, evaluate and register a model. A program's first becomes active if it is sound."""
    reason = validate_force_reason(force, reason)
    with open_service() as service:
        spec = get_hosted_program(service, program)
        table = read_labelled(data, spec, read_options)
        for note in table.notes:
            print_stderr(note)
        with show_progress("Training") as on_progress:
            candidate = train_candidate(
                service, program, table, data, seed=seed, progress=on_progress
            )
        register_and_print(service, program, candidate, as_json, reason)
