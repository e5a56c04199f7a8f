"""Command output: text, tables or one JSON value on stdout, and progress on stderr."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any
lazy import json

import typer
lazy from pydantic_core import to_jsonable_python
lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from rich.table import Table

from finalsay.progress import ProgressCallback, ignore_progress

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, for programs.")]
ProgramName = Annotated[str, typer.Argument(metavar="PROGRAM", help="The program's name.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def is_interactive() -> bool:
    """Return whether stdin is a terminal, so that a prompt can be answered."""
    return sys.stdin.isatty()


def sanitize_text(text: object) -> str:
    """Replace control characters, so that user data cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(text))


def print_line(text: str) -> None:
    typer.echo(sanitize_text(text))


def print_stderr(text: str) -> None:
    typer.echo(sanitize_text(text), err=True)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(to_jsonable_python(value), indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table, with None as an empty cell. Piped output is 200 columns wide."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in headers:
        table.add_column(sanitize_text(header), overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else sanitize_text(cell) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(sanitize_text(title), style="bold")
    console.print(table)


@contextmanager
def show_progress(description: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback that draws a transient bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda completed, total: bar.update(task, completed=completed, total=total)
