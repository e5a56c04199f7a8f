"""The options of every command that reads a table.

`add_read_options` adds them to a command, and passes them as its `read_options` argument.
"""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.cli.option_groups import create_option_group
from finalsay.cli.option_names import to_option_name
from finalsay.tabular.options import (
    DEFAULT_READ_OPTIONS,
    DateOrder,
    DecimalMark,
    QuoteStyle,
    ReadOptions,
)

TableFile = Annotated[Path, typer.Argument(help="A CSV, Parquet, xlsx, Stata, SPSS or SAS file.")]

_OPTIONS = {
    "decimal": Annotated[
        DecimalMark | None, typer.Option(help="The file's decimal mark, if 1,234 is ambiguous.")
    ],
    "date_order": Annotated[
        DateOrder | None, typer.Option(help="Day, month and year, if 03/04/2026 is ambiguous.")
    ],
    "timezone": Annotated[
        str | None, typer.Option(help="The zone of the file's times, if not the program's.")
    ],
    "sheet": Annotated[str | None, typer.Option(help="The sheet to read from a workbook.")],
    "encoding": Annotated[
        str | None, typer.Option(help="The text's encoding, if not Unicode or Windows-1252.")
    ],
    "quotes": Annotated[
        QuoteStyle, typer.Option(help="How a CSV file writes a quotation mark inside quoted text.")
    ],
}


def format_read_options(read_options: ReadOptions) -> list[str]:
    """Return the command-line arguments for the non-default values of `read_options`."""
    return [
        f"{to_option_name(name)}={getattr(read_options, name)}"
        for name in _OPTIONS
        if getattr(read_options, name) != getattr(DEFAULT_READ_OPTIONS, name)
    ]


add_read_options = create_option_group("read_options", _OPTIONS, ReadOptions, DEFAULT_READ_OPTIONS)
