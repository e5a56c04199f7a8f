"""Load gettext catalogs. A PO file is compiled in memory, so there is no build step."""

import re
from collections.abc import Iterable
from functools import cache
from gettext import GNUTranslations, NullTranslations
from io import BytesIO
from pathlib import Path
from string import Formatter

lazy from babel.messages.catalog import Catalog, Message
lazy from babel.messages.mofile import write_mo
lazy from babel.messages.pofile import PoFileError, read_po

from finalsay.errors import InvalidInput
from finalsay.i18n.translation import SOURCE_LANGUAGE, Translator, list_fallback_languages

BUNDLED_DIRECTORY = Path(__file__).with_name("locales")


def read_catalog(path: Path) -> Catalog:
    """Parse the PO file at `path`, or raise InvalidInput."""
    try:
        with path.open("rb") as file:
            return read_po(file, abort_invalid=True)
    except (OSError, PoFileError, ValueError, LookupError) as error:
        raise InvalidInput(f"{path} is not a readable PO file: {error}") from None


def list_forms(text: str | Iterable[str] | None) -> list[str]:
    """Return the plural forms of a message id or translation, or its only form."""
    return [text] if isinstance(text, str) else list(text or [""])


def is_translated(message: Message) -> bool:
    return all(list_forms(message.string)) and not message.fuzzy


def has_valid_placeholders(message: Message) -> bool:
    """Return whether each translated form has the source's placeholders. `count` is optional."""
    optional = {("count", "", None)} if message.pluralizable else set()

    def parse_placeholders(text: str) -> set[object]:
        fields = (field[1:] for field in Formatter().parse(text) if field[1] is not None)
        return {field for field in fields if field not in optional}

    try:
        expected = parse_placeholders(list_forms(message.id)[-1])
        return all(parse_placeholders(form) == expected for form in list_forms(message.string))
    except ValueError:
        return False


@cache
def _compile_catalog(path: Path) -> bytes:
    """Return the translated messages of `path` in MO format."""
    catalog, output = read_catalog(path), BytesIO()
    for message in [message for message in catalog if message.id]:
        if not is_translated(message):
            catalog.delete(message.id, message.context)
        elif not has_valid_placeholders(message):
            raise InvalidInput(
                f"{path}, line {message.lineno}: the translation must have the same "
                f"placeholders as {list_forms(message.id)[-1]!r}."
            )
    catalog.fuzzy = False
    write_mo(output, catalog)
    return output.getvalue()


@cache
def find_catalogs(language: str, override_directory: Path | None) -> tuple[Path, ...]:
    """Return the PO files of `language`, in descending order of precedence."""
    paths = (
        directory / f"{tag}.po"
        for tag in list_fallback_languages(language)
        for directory in (override_directory, BUNDLED_DIRECTORY)
        if directory
    )
    return tuple(path for path in paths if path.is_file())


def is_available(language: str, override_directory: Path | None) -> bool:
    """Return whether `language` is English or has a catalog."""
    is_source = SOURCE_LANGUAGE in list_fallback_languages(language)
    return is_source or bool(find_catalogs(language, override_directory))


def require_catalogs(languages: Iterable[str], override_directory: Path | None) -> None:
    """Raise InvalidInput if one of `languages` has no catalog."""
    for language in languages:
        if not is_available(language, override_directory):
            raise InvalidInput(
                f"The language '{language}' has no catalog. Put {language}.po in the directory "
                "that FINALSAY_CATALOG_DIRECTORY names."
            )


@cache
def load_translator(language: str, override_directory: Path | None) -> Translator:
    """Return the translator of `language`. A message that no catalog has stays in English."""
    messages = NullTranslations()
    for path in find_catalogs(language, override_directory):
        messages.add_fallback(GNUTranslations(BytesIO(_compile_catalog(path))))
    return Translator(language, messages)


def validate_catalogs(override_directory: Path | None) -> None:
    """Raise InvalidInput if any PO file in `override_directory` is invalid."""
    for path in sorted(override_directory.glob("*.po")) if override_directory else ():
        _compile_catalog(path)


def negotiate_language(accept_language: str, offered: Iterable[str]) -> str | None:
    """Return the language in `offered` that an Accept-Language header ranks highest, if any."""
    by_tag = {language.lower(): language for language in offered}
    for tag, language in list(by_tag.items()):
        by_tag.setdefault(tag.partition("-")[0], language)
    ranges = re.findall(
        r"([a-z][a-z0-9-]*)\s*(?:;\s*q=([01](?:\.[0-9]*)?))?", accept_language[:500].lower()
    )
    for requested, weight in sorted(ranges, key=lambda item: -float(item[1] or 1)):
        for tag in list_fallback_languages(requested):
            if tag in by_tag and float(weight or 1):
                return by_tag[tag]
    return None
