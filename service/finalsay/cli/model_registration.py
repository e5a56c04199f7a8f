"""Register a candidate model and print the result, for `train`, `retrain` and `models add`."""

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.model_cards import print_card
from finalsay.cli.output import print_json, print_line, print_stderr
lazy from finalsay.program import Program
lazy from finalsay.registry.models import describe_model, register_model, require_hosted
lazy from finalsay.scoring.card import Candidate
lazy from finalsay.service import Service

EXIT_NO_ACTIVE_MODEL = 3


def get_hosted_program(service: Service, name: str) -> Program:
    """Return the current program, raising an error if its advice comes from the caller."""
    program = service.registry.load_state(name).program
    require_hosted(program)
    return program


def register_and_print(
    service: Service,
    program: str,
    candidate: Candidate,
    as_json: bool,
    force_reason: str | None = None,
) -> None:
    """Register `candidate`, and print its card and status.

    Exit with `EXIT_NO_ACTIVE_MODEL` if the program still has no active model.
    """
    version = register_model(
        service.registry, program, candidate, actor=get_cli_actor(), force_reason=force_reason
    )
    state = service.registry.load_state(program)
    model = describe_model(state, version)
    promote_command = f"finalsay models promote {program} {version}"
    if as_json:
        print_json(model)
    else:
        print_card(model.card)
        if model.status == "active":
            print_line(f"Model {version} is active{', by force' if model.forced_because else ''}.")
        elif model.objections:
            print_line(f"Model {version} is registered, but is not active.")
        else:
            print_line(f"Model {version} is registered. To use it: {promote_command}")
    if model.objections:
        print_stderr(f"As things stand, the guard refuses model {version}:")
        for objection in model.objections:
            print_stderr(f"- {objection}")
        print_stderr(f'To use it all the same: {promote_command} --force --reason "TEXT"')
    if force_reason and model.status != "active":
        print_stderr("Here --force applies only to a program with no active model.")
    # Stop a script from serving a program that cannot give advice.
    if state.active is None:
        raise typer.Exit(EXIT_NO_ACTIVE_MODEL)
