"""`finalsay models`."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.model_cards import format_optional_percent, format_preferred_auc, print_comparison
from finalsay.cli.model_registration import get_hosted_program, register_and_print
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_stderr,
    print_table,
    show_progress,
)
from finalsay.cli.output_files import has_content, replace_atomically, require_writable
from finalsay.cli.parameters import Force, Reason, get_only_program, validate_force_reason
from finalsay.cli.read_options import add_read_options
from finalsay.errors import Conflict, InvalidInput
from finalsay.tabular.options import ReadOptions
lazy from finalsay.app.service import open_service
lazy from finalsay.registry.models import (
    describe_models,
    needs_comparison,
    promote_model,
    set_shadow,
    set_suspended,
)
lazy from finalsay.scoring.upload.column_map import read_column_map
lazy from finalsay.scoring.upload.import_model import CheckRows, import_model
lazy from finalsay.tabular.labelled import read_check_table
lazy from finalsay.workers.retraining import attach_comparison, compare_with_active_model

app = typer.Typer(help="Add, list and switch a program's models.", no_args_is_help=True)
Version = Annotated[str, typer.Argument(help="The model's version.")]


@app.command("add")
@add_read_options
def add_model_file(
    program: ProgramName,
    file: Annotated[
        Path,
        typer.Argument(help="An XGBoost or LightGBM file, a scorecard, or a sklearn export."),
    ],
    column_map: Annotated[
        Path | None, typer.Option("--map", help="Category orders, or a scorecard's scale.")
    ] = None,
    check: Annotated[
        Path | None, typer.Option(help="A table of cases, with your own probabilities.")
    ] = None,
    force: Force = False,
    reason: Reason = None,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Register your own model. A program's first becomes active if it is checked and sound."""
    reason = validate_force_reason(force, reason)
    with open_service() as service:
        spec = get_hosted_program(service, program)
        cases = None
        if check:
            table = read_check_table(check, spec, read_options)
            for note in table.notes:
                print_stderr(note)
            cases = CheckRows(table.features, table.probability, table.outcome, table.groups)
        mapping = read_column_map(column_map) if column_map else None
        candidate = import_model(spec, file.read_bytes(), mapping=mapping, check=cases)
        register_and_print(
            service, program, attach_comparison(service, program, candidate), as_json, reason
        )


@app.command("list")
def list_models(
    program: Annotated[str | None, typer.Argument(help="Needed if there are several.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a program's models. --json has their whole cards."""
    with open_service() as service:
        name = program or get_only_program(service.ledger.list_programs())
        models = describe_models(service.registry.load_state(name))
    if as_json:
        print_json(models)
        return
    print_table(
        ["version", "status", "source", "added", "by", "AUC", "grant rate"],
        (
            [
                model.version,
                model.status,
                model.card.source,
                f"{model.added_at:%Y-%m-%d %H:%M}",
                model.added_by,
                format_preferred_auc(model.card),
                format_optional_percent(model.grant_rate),
            ]
            for model in models
        ),
    )


@app.command("compare")
def compare_with_active(program: ProgramName, version: Version, as_json: AsJson = False) -> None:
    """Compare a model with the active one, overall and by group."""
    with open_service() as service, show_progress("Comparing"):
        comparison = compare_with_active_model(service, program, version)
    (print_json if as_json else print_comparison)(comparison)


@app.command("export")
def export_model_file(
    program: ProgramName,
    version: Version,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    as_json: AsJson = False,
) -> None:
    """Write a stored model, its columns and its card."""
    description_path = out.with_name(f"{out.name}.card.json")
    with open_service() as service:
        record = service.registry.load_state(program).get_model_record(version)
        artifact = service.ledger.load_blob(record.blob)
    description = {"sha256": record.blob, "layout": record.layout, "card": record.card}
    contents = {out: artifact, description_path: json.dumps(description, indent=2).encode()}
    for path, content in contents.items():
        require_writable(path)
        if has_content(path) and path.read_bytes() != content:
            raise Conflict(f"{path} exists, and is not this model's. Name another file.")
    for path, content in contents.items():
        with replace_atomically(path) as temp_path:
            temp_path.write_bytes(content)
    if as_json:
        print_json({"file": out, "description": description_path, "sha256": record.blob})
    else:
        print_line(f"Wrote model {version} to {out}, and its columns to {description_path}.")


@app.command("promote")
def promote_version(
    program: ProgramName,
    version: Version,
    force: Force = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make a model the active one, or roll back to an earlier one."""
    with open_service() as service:
        comparison = None
        if needs_comparison(service.registry.load_state(program), version):
            with show_progress("Comparing"):
                comparison = compare_with_active_model(service, program, version)
        promotion = promote_model(
            service.registry,
            program,
            version,
            actor=get_cli_actor(),
            force=force,
            reason=reason,
            comparison=comparison,
        )
    if as_json:
        print_json(promotion)
        return
    print_line(
        f"Model {version} is active{', by force' if promotion.forced else ''}. Grant rate before: "
        f"{format_optional_percent(promotion.grant_rate_before)}; after: "
        f"{format_optional_percent(promotion.grant_rate_after)}."
    )
    if promotion.comparison:
        print_comparison(promotion.comparison)
    for objection in promotion.objections:
        print_stderr(f"Passed over: {objection}")


@app.command("shadow")
def set_shadow_version(
    program: ProgramName,
    version: Annotated[str | None, typer.Argument(help="The model's version.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Leave no shadow model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have the drift audit score a model too. Counselors never see it."""
    if clear == (version is not None):
        raise InvalidInput("Give either a VERSION or --clear.")
    with open_service() as service:
        set_shadow(service.registry, program, version, actor=get_cli_actor())
    if as_json:
        print_json({"program": program, "shadow": version})
    elif clear:
        print_line(f"{program} has no shadow model.")
    else:
        print_line(
            f"Model {version} is the shadow. To see how it does: finalsay audit {program} drift"
        )


@app.command("suspend")
def suspend_advice(
    program: ProgramName,
    reason: Annotated[str | None, typer.Option(help="Why; it goes on the record.")] = None,
    as_json: AsJson = False,
) -> None:
    """The stop switch: counselors go on deciding, without advice."""
    _set_suspended(program, True, reason, as_json)


@app.command("resume")
def resume_advice(program: ProgramName, as_json: AsJson = False) -> None:
    """Let a suspended model advise again."""
    _set_suspended(program, False, None, as_json)


def _set_suspended(program: str, suspended: bool, reason: str | None, as_json: bool) -> None:
    with open_service() as service:
        set_suspended(service.registry, program, suspended, actor=get_cli_actor(), reason=reason)
    if as_json:
        print_json({"program": program, "suspended": suspended})
    else:
        print_line(f"{program} now gives {'no advice' if suspended else 'advice'}.")
