"""The active language, and the gettext functions that translate into it.

Messages use `str.format` placeholders, and are plain text in every language.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from gettext import NullTranslations

SOURCE_LANGUAGE = "en"


@dataclass(frozen=True)
class Translator:
    """A language's BCP 47 tag and its messages."""

    language: str = SOURCE_LANGUAGE
    messages: NullTranslations = field(default_factory=NullTranslations)


SOURCE_TRANSLATOR = Translator()
_active_translator = ContextVar("translator", default=SOURCE_TRANSLATOR)


def use_translator(translator: Translator) -> AbstractContextManager[object]:
    """Activate `translator` for a `with` block. Outside any such block, text is English."""
    return _active_translator.set(translator)


def get_language() -> str:
    return _active_translator.get().language


def list_fallback_languages(language: str) -> list[str]:
    """Return `language` and then its primary subtag, such as ["pt-BR", "pt"]."""
    return list(dict.fromkeys([language, language.partition("-")[0]]))


def is_english() -> bool:
    return SOURCE_LANGUAGE in list_fallback_languages(get_language())


def gettext(message: str) -> str:
    return _active_translator.get().messages.gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return _active_translator.get().messages.ngettext(singular, plural, count)


def N_(message: str) -> str:
    """Mark `message` for extraction and return it unchanged, for a later call of `gettext`."""
    return message
