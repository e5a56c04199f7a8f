"""`finalsay apply`."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import AsJson, print_json, print_line, print_stderr
from finalsay.cli.parameters import DryRun, Reason, validate_force_reason
from finalsay.errors import NotFound
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.i18n.catalogs import require_catalogs
lazy from finalsay.program import read_program
lazy from finalsay.retraining.program_changes import (
    ProgramChange,
    apply_program_change,
    preview_program_change,
)
lazy from finalsay.settings import read_settings


def apply_program_file(
    file: Annotated[Path, typer.Argument(help="The program's TOML file.")],
    dry_run: DryRun = False,
    force: Annotated[
        bool, typer.Option("--force", help="Apply the change although the guard objects.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Create or update a program, and the database if need be."""
    reason = validate_force_reason(force, reason)
    program = read_program(file)
    require_catalogs(program.offered_languages, read_settings().catalog_directory)
    try:
        service = open_service(create=not dry_run)
    except NotFound:
        if not dry_run:
            raise
        change = ProgramChange(program.name, version=1, changed=True)
    else:
        with service:
            change = preview_program_change(service, program)
            if not as_json:
                _print_preview(change)
            if not dry_run:
                change = apply_program_change(
                    service, program, change, actor=get_cli_actor(), force_reason=reason
                )
    if as_json:
        print_json(change)
    else:
        _print_result(change)


def _print_preview(change: ProgramChange) -> None:
    """Print the changed keys, and their effect on the grant rate and on who decides."""
    for key_change in change.changes:
        before, after = (
            "(none)" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (key_change.before, key_change.after)
        )
        print_line(f"{key_change.key}: {before} -> {after}")
    if effect := change.grant_rate:
        basis = (
            format_count(effect.cases, "recent case") if effect.cases else "the model's own data"
        )
        print_line(
            f"Grant rate before overrides, on {basis}: {effect.before:.1%} -> {effect.after:.1%}."
        )
    if routing := change.routing:
        print_line(
            f"Of {format_count(routing.cases, 'recent case')}, {routing.need_person:,} would need "
            f"a person, {routing.automatic:,} would be automatic, and rules would deny "
            f"{routing.denied_by_rule:,}."
        )
        for name, match_count in routing.matched.items():
            blanks = f", and a blank refers {routing.blank[name]:,}" if routing.blank[name] else ""
            print_line(f"Rule {name} matches {match_count:,}{blanks}.")


def _print_result(change: ProgramChange) -> None:
    if not change.changed:
        print_line(f"{change.program} is unchanged, at version {change.version}.")
    elif change.applied:
        print_line(f"{change.program} is now at version {change.version}.")
    else:
        print_line(f"{change.program} would be at version {change.version}. Nothing was written.")
    prefix = "Passed over" if change.applied else 'This needs --force --reason "TEXT"'
    for message in (*change.notes, *(f"{prefix}: {text}" for text in change.objections)):
        print_stderr(message)
