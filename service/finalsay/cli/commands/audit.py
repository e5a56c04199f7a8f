"""`finalsay audit`, whose options are generated from the audits' query models at run time."""

import inspect
from typing import Annotated, Any

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.option_names import name_options_in_errors, to_option_name
from finalsay.cli.output import AsJson, ProgramName, print_json, show_progress
lazy from finalsay.app.service import open_service
lazy from finalsay.audits.catalog import AUDITS, find_audit
lazy from finalsay.audits.presentation.audit_run import AuditRun
lazy from finalsay.cli.audit_tables import print_audit
lazy from finalsay.workers.audit_access import log_audit_access

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
_BOOLEAN_LITERALS = {"true", "false", "yes", "no", "1", "0"}


def run_audit_command(context: typer.Context) -> None:
    """Run an audit, with no server."""
    app, switches = build_audit_command()
    app(_normalize_switches(context.args, switches), prog_name=context.command_path)


def build_audit_command() -> tuple[typer.Typer, set[str]]:
    """Return a Typer app with every audit's options, and the names of the boolean options."""
    audits_by_parameter: dict[str, list[str]] = {}
    for entry in AUDITS.values():
        for name in entry.parameters:
            audits_by_parameter.setdefault(name, []).append(entry.name)
    options, switches = [], set()
    for name, audits in audits_by_parameter.items():
        field, flag = AUDITS[audits[0]].parameters[name], to_option_name(name)
        audit_list = f" ({', '.join(audits)})" if len(audits) < len(AUDITS) else ""
        if field.annotation is bool:
            switches.add(flag)
        metavar = "[true|false]" if flag in switches else "VALUE"
        option = typer.Option(flag, metavar=metavar, help=f"{field.description or ''}{audit_list}")
        options.append(
            inspect.Parameter(
                f"option_{name}",
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[str | None, option],
            )
        )

    def run_command(
        program: ProgramName,
        name: Annotated[str, typer.Argument(metavar="NAME", help="One of the audits above.")],
        as_json: AsJson = False,
        **values: str | None,
    ) -> None:
        _run_and_print_audit(
            program,
            name,
            {key.removeprefix("option_"): value for key, value in values.items()},
            as_json,
        )

    parameters = [*list(inspect.signature(run_command).parameters.values())[:-1], *options]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    listing = "\n".join(f"{entry.name}: {entry.description}" for entry in AUDITS.values())
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    help_text = f"{run_audit_command.__doc__}\n\n\b\n{listing}"
    app.command(help=help_text, no_args_is_help=True)(run_command)
    return app, switches


def _normalize_switches(arguments: list[str], switches: set[str]) -> list[str]:
    """Rewrite `--x` and `--no-x` with explicit values. `--x false` is left unchanged."""
    normalized = []
    for argument, next_argument in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--no-") and (switch := argument.replace("no-", "", 1)) in switches:
            argument = f"{switch}=false"
        elif argument in switches and next_argument.lower() not in _BOOLEAN_LITERALS:
            argument = f"{argument}=true"
        normalized.append(argument)
    return normalized


def _run_and_print_audit(
    program: str, name: str, parameters: dict[str, Any], as_json: bool
) -> None:
    """Run the audit `name`, log the access, and print the report as JSON or as tables."""
    provided = {key: value for key, value in parameters.items() if value is not None}
    with name_options_in_errors(parameters):
        query = find_audit(name).parse_query(provided)
        with open_service() as service, show_progress("Auditing"):
            run = AuditRun(
                name, service.datasets.read(program, query.as_of, query.due_by), provided
            )
            report = run.report
            log_audit_access(service, get_cli_actor(), program, name, query)
    if as_json:
        print_json(report)
    else:
        print_audit(run)
