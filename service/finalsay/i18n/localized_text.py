"""Language tags, and a Pydantic string type that also accepts a table by language."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    PlainSerializer,
    SerializationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
lazy from babel import UnknownLocaleError

from finalsay.i18n.formats import load_locale
from finalsay.i18n.translation import SOURCE_LANGUAGE, get_language, list_fallback_languages

PLAIN_TEXT_CONTEXT = {"plain_text": True}
"""The serialization context in which a table is dumped as its English or first text."""


def validate_language(tag: str) -> str:
    """Return `tag`, raising `ValueError` unless it is a language that CLDR knows."""
    if tag == SOURCE_LANGUAGE:
        return tag
    error = ValueError(f"'{tag[:40]}' is not a language. Give a tag such as pt or pt-BR.")
    if not re.fullmatch(r"[a-z]{2,3}(-[A-Z][a-z]{3})?(-[A-Z]{2})?", tag):
        raise error
    try:
        load_locale(tag)
    except UnknownLocaleError:
        raise error from None
    return tag


Language = Annotated[str, AfterValidator(validate_language)]


class LocalizedText(str):
    """Text in several languages. As a string it is the English text, or else the first."""

    translations: Mapping[str, str]

    @classmethod
    def from_table(cls, translations: Mapping[str, str]) -> Self:
        text = cls(translations.get(SOURCE_LANGUAGE) or next(iter(translations.values())))
        text.translations = translations
        return text


def localize(text: str) -> str:
    """Return `text` in the active language, if it is a LocalizedText that has that language."""
    if isinstance(text, LocalizedText):
        for language in list_fallback_languages(get_language()):
            if language in text.translations:
                return text.translations[language]
    return str(text)


def _validate_text(value: Any, validate_string: ValidatorFunctionWrapHandler) -> Any:
    table = value.translations if isinstance(value, LocalizedText) else value
    if not isinstance(table, dict):
        return validate_string(value)
    if not table:
        raise ValueError('a table by language needs an entry, such as { en = "Age" }.')
    return LocalizedText.from_table(
        {validate_language(str(tag)): validate_string(text) for tag, text in table.items()}
    )


def _serialize_text(text: str, info: SerializationInfo) -> Any:
    if isinstance(text, LocalizedText) and info.context != PLAIN_TEXT_CONTEXT:
        return dict(text.translations)
    return str(text)


type Localized[T] = Annotated[T, WrapValidator(_validate_text), PlainSerializer(_serialize_text)]
"""The string type `T`, or a table of such strings by language."""
