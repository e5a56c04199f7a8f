"""Introspect the commands and options of the Typer application."""

from typer.main import get_command

from finalsay import cli
from finalsay.cli.commands import audit


def _walk_commands(group, prefix=""):
    """Yield the full name and the object of each leaf command under `group`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _walk_commands(command, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}", command


COMMANDS = {
    **dict(_walk_commands(get_command(cli.app))),
    "audit": get_command(audit.build_audit_command()[0]),
}


def list_options(name):
    flags = (
        flag
        for parameter in COMMANDS[name].params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    )
    return {flag for flag in flags if flag.startswith("--")}


def split_command(arguments):
    """Return the command's name and the remaining arguments."""
    length = 1 if arguments[0] in COMMANDS else 2
    return " ".join(arguments[:length]), arguments[length:]
