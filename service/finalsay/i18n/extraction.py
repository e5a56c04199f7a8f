"""Extract the package's messages, and merge them into PO files."""

from collections.abc import Iterator
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.extract import extract_from_file
from babel.messages.pofile import write_po

from finalsay.i18n.catalogs import (
    has_valid_placeholders,
    is_translated,
    list_forms,
    read_catalog,
)

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_JINJA_OPTIONS = {"extensions": "jinja2.ext.do", "silent": "false"}


def extract_messages() -> Catalog:
    """Return the messages of every template, and of every module that imports this package."""
    template = Catalog()
    for path in sorted([*_PACKAGE_DIRECTORY.rglob("*.html"), *_PACKAGE_DIRECTORY.rglob("*.py")]):
        if path.suffix == ".html":
            messages = extract_from_file("jinja2.ext:babel_extract", path, options=_JINJA_OPTIONS)
        elif b"from finalsay.i18n import " in path.read_bytes():
            messages = extract_from_file("python", path)
        else:
            continue
        location = path.relative_to(_PACKAGE_DIRECTORY).as_posix()
        for line_number, message_id, _comments, _context in messages:
            template.add(message_id, locations=[(location, line_number)])
    return template


def update_catalog(path: Path, template: Catalog) -> None:
    """Give the PO file at `path` exactly the messages of `template`, keeping its translations."""
    if path.exists():
        catalog = read_catalog(path)
    else:
        catalog = Catalog(path.stem.replace("-", "_"), "", project="finalsay", fuzzy=False)
    catalog.update(template, no_fuzzy_matching=True, update_creation_date=False)
    with path.open("wb") as file:
        write_po(file, catalog, width=0, ignore_obsolete=True, include_lineno=False)


def list_problems(path: Path, template: Catalog) -> Iterator[str]:
    """Yield a line for each message of `template` that `path` lacks or has with wrong fields."""
    catalog = read_catalog(path)
    for source in template:
        if not source.id:
            continue
        message, text = catalog.get(source.id), " | ".join(list_forms(source.id))
        if message is None or not is_translated(message):
            yield f"{path.name}: missing: {text}"
        elif not has_valid_placeholders(message):
            yield f"{path.name}: mismatched placeholders: {text}"
