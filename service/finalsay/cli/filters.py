"""The audits' filters, as options of the commands that write files."""

from typing import Annotated

import typer

from finalsay.cli.option_groups import create_option_group

_OPTIONS = {
    name: Annotated[value_type | None, typer.Option(help=help_text)]
    for name, value_type, help_text in (
        ("since", str, "Decisions from this date on, in the program's time zone."),
        ("until", str, "Decisions before this date, in the program's time zone."),
        ("office", str, "Only this office."),
        ("counselor", str, "Only this counselor."),
        ("arm", str, "Only this arm."),
        ("model", str, "Only this model version."),
        ("min_seconds", float, "Leave out faster decisions."),
        ("as_of", int, "An earlier answer's ledger position."),
        ("due_by", str, "The time by which outcomes count as due."),
    )
}


def _collect_filters(**filters: object) -> dict[str, str]:
    return {name: str(value) for name, value in filters.items() if value is not None}


add_filter_options = create_option_group("filters", _OPTIONS, _collect_filters)
"""Decorates a command, whose `filters` parameter receives the filters by their API names."""
