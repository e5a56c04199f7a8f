"""`finalsay init`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from finalsay.cli.output import (
    AsJson,
    is_interactive,
    print_json,
    print_line,
    print_stderr,
    print_table,
    show_progress,
)
from finalsay.cli.output_files import has_content, replace_atomically, require_writable
from finalsay.cli.read_options import TableFile, add_read_options, format_read_options
from finalsay.errors import Conflict, InvalidInput
from finalsay.tabular.options import ReadOptions
from finalsay.text import format_count
lazy from finalsay.drafting.draft import ProgramDraft, draft_program
lazy from finalsay.drafting.rendering import render_program
lazy from finalsay.program import Program, parse_program

GrantedEnd = Literal["low", "high"]
ObservedCases = Literal["granted", "denied", "always"]

_GRANTS_PROMPT = (
    "Which end of risk gets the benefit: low (as with a loan) or high (as with job support)"
)
_OBSERVED_PROMPT = (
    "Whose outcome is seen: granted (as with a loan), always, "
    "or denied (where the benefit itself changes the outcome)"
)


@add_read_options
def init_program(
    data: TableFile,
    outcome: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    out: Annotated[Path | None, typer.Option(help="Where to write. Default: NAME.toml.")] = None,
    grants: Annotated[GrantedEnd | None, typer.Option(help=f"{_GRANTS_PROMPT}.")] = None,
    observed: Annotated[ObservedCases | None, typer.Option(help=f"{_OBSERVED_PROMPT}.")] = None,
    positive: Annotated[
        list[str] | None,
        typer.Option(help="The adverse outcome, if not 1, true or yes. Repeatable."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="OURS=THEIRS", help="Name a decision log's column. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite a .toml file.")] = False,
    as_json: AsJson = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Draft a program file from a table or a decision log."""
    with show_progress("Reading the table"):
        draft = draft_program(
            data, outcome, read_options, positive or [], _parse_column_options(column or [])
        )
    if not is_interactive() and not (grants and observed):
        raise InvalidInput(
            "A table does not say how decisions are made. Run this at a terminal, or give both:\n"
            f"  --grants    {_GRANTS_PROMPT}.\n  --observed  {_OBSERVED_PROMPT}."
        )
    target = out or Path(f"{draft.name}.toml")
    require_writable(target)
    if target.exists() and target.samefile(data):
        raise InvalidInput("--out names the table itself. Name another file.")
    text = render_program(
        draft,
        grants or _prompt_choice(_GRANTS_PROMPT, GrantedEnd),
        observed or _prompt_choice(_OBSERVED_PROMPT, ObservedCases),
    )
    program = parse_program(text)
    _write_program_file(target, text, force=force)
    mapping = {role: source.name for role, source in draft.roles.items()}
    if as_json:
        print_json(
            {
                "file": target,
                "program": program.name,
                "features": list(program.features),
                "groups": program.groups,
                "likely_codes": draft.special_codes,
                "left_out": draft.excluded_columns,
                "import": mapping,
                "notes": draft.notes,
            }
        )
        return
    _print_draft(draft, program, target, mapping)
    next_command = [
        "import" if mapping else "train",
        program.name,
        str(data),
        *format_read_options(read_options),
    ]
    print_line("Check the file, then:")
    for arguments in (["apply", str(target)], next_command):
        print_line(f"  finalsay {shlex.join(arguments)}")


def _write_program_file(path: Path, text: str, *, force: bool) -> None:
    """Write `text`, replacing different content only in a .toml file and only with consent."""
    if has_content(path) and path.read_bytes() != text.encode():
        if path.resolve().suffix.lower() != ".toml":
            raise Conflict(f"{path} exists, and is not a .toml file. Name another with --out.")
        if not (force or (is_interactive() and typer.confirm(f"Overwrite {path}?", err=True))):
            raise Conflict(f"{path} exists. Name another file with --out, or pass --force.")
    with replace_atomically(path) as temp_path:
        temp_path.write_bytes(text.encode())


def _print_draft(
    draft: ProgramDraft, program: Program, path: Path, mapping: dict[str, str]
) -> None:
    """Summarize the program written to `path`, with the header of each log column in `mapping`."""
    features = format_count(len(program.features), "feature")
    print_line(f"Wrote {path}: program '{program.name}', with {features}.")
    print_line(
        f"The outcome '{draft.outcome_column}' is adverse on {draft.adverse_rate:.1%} of the rows."
    )
    print_line(f"Levels, from low risk to high: {', '.join(program.levels)}.")
    print_line(f"Granted: {', '.join(program.grants)}.")
    if program.groups:
        print_line(f"Audited, but not model inputs: {', '.join(program.groups)}.")
    for name, reason in draft.excluded_columns.items():
        print_line(f"Left out '{name}': it {reason}.")
    if mapping:
        print_table(["ours", "the file's"], mapping.items(), "This looks like a decision log:")
    for note in draft.notes:
        print_stderr(note)


def _parse_column_options(pairs: list[str]) -> dict[str, str]:
    """Parse `--column ROLE=HEADER` values into a mapping."""
    for pair in pairs:
        if "=" not in pair:
            raise InvalidInput(
                f"--column takes OURS=THEIRS, as in final_level=verdict, not '{pair}'."
            )
    return {role: header for role, _, header in (pair.partition("=") for pair in pairs)}


def _prompt_choice(question: str, choices: Any) -> Any:
    """Prompt until the answer is a member of the `Literal` type `choices`."""
    while (answer := typer.prompt(question, err=True).strip().lower()) not in get_args(choices):
        print_stderr(f"Answer {' or '.join(get_args(choices))}.")
    return answer
