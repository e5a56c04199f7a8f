"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from finalsay.errors import InvalidInput
from finalsay.text import format_list

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen; write nothing.")]

IncludeErased = Annotated[
    bool, typer.Option("--include-erased", help="Also load rows that were erased earlier.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="For the random draws.")]
Force = Annotated[
    bool, typer.Option("--force", help="Let the model go live although the guard objects.")
]
Reason = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Why you use --force. It goes on the record.")
]


def validate_force_reason(force: bool, reason: str | None) -> str | None:
    """Return the stripped `reason`, raising `InvalidInput` unless it and `force` come together.

    Call this before training, so that a usage error does not waste a run.
    """
    reason = (reason or "").strip() or None
    if force != bool(reason):
        raise InvalidInput('Give --force and --reason "TEXT" together. The reason is recorded.')
    return reason


def get_only_program(names: list[str]) -> str:
    """Return the single element of `names`, raising `InvalidInput` if there is not exactly one."""
    if len(names) != 1:
        raise InvalidInput(f"Name a program. There are: {format_list(names, 20) or 'none'}.")
    return names[0]


SelectionRate = Annotated[float, typer.Option(help="The share of cases that the model grants.")]
OverrideRate = Annotated[float, typer.Option(help="The share of denials that people override.")]
