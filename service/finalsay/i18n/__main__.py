"""Update catalogs from the source, and list missing messages: `python -m finalsay.i18n`."""

from pathlib import Path
from typing import Annotated

import typer

from finalsay.errors import InvalidInput
from finalsay.i18n.catalogs import BUNDLED_DIRECTORY
from finalsay.i18n.extraction import extract_messages, list_problems, update_catalog
from finalsay.i18n.localized_text import validate_language


def update_catalogs(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="PO files, such as it.po. The default is the bundled catalogs."),
    ] = None,
) -> None:
    """Create or update PO files. Exit with 1 if a translation is missing or invalid."""
    template, problems = extract_messages(), list[str]()
    for path in paths or sorted(BUNDLED_DIRECTORY.glob("*.po")):
        try:
            validate_language(path.stem)
            update_catalog(path, template)
        except (InvalidInput, OSError, ValueError) as error:
            raise typer.BadParameter(str(error)) from None
        problems += list_problems(path, template)
    typer.echo("\n".join(problems) or f"All {len(template)} messages are translated.")
    raise typer.Exit(bool(problems))


if __name__ == "__main__":
    typer.run(update_catalogs)
