"""`finalsay show`."""

from typing import Annotated

import typer

from finalsay.cli.output import AsJson, ProgramName, print_json, print_line
from finalsay.errors import NotFound
lazy from finalsay.app.service import open_service
lazy from finalsay.program.rendering import render_program_file


def show_program_file(
    program: ProgramName,
    version: Annotated[int | None, typer.Option(help="The default is the current one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a stored program version as a program file."""
    with open_service() as service:
        state = service.registry.load_state(program)
    version = state.version if version is None else version
    if version not in state.versions:
        raise NotFound(f"{program} has no version {version}. Its latest is {state.version}.")
    if as_json:
        print_json({"version": version, "program": state.versions[version].to_stored_dict()})
    else:
        print_line(f"# Version {version} of {state.version}.")
        print_line(render_program_file(state.versions[version]).rstrip("\n"))
