"""Recognize protected attributes in English, Portuguese, Spanish, French and German."""

import unicodedata
from collections.abc import Iterable

from finalsay.drafting.profiling import split_name


def _build_word_set(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_GROUP_WORDS = _build_word_set(
    "sex gender race ethnicity ethnic white black hispanic male female religion nationality",
    "disability disabled foreign foreigner migrant immigrant citizen citizenship",
    "sexo genero raca etnia religiao nacionalidade deficiencia estrangeiro imigrante cidadania",
    "raza nacionalidad discapacidad extranjero inmigrante migrante ciudadania",
    "sexe ethnie nationalite handicap etranger immigre citoyennete",
    "geschlecht rasse konfession nationalitat nationalitaet behinderung schwerbehinderung",
    "staatsangehorigkeit staatsangehoerigkeit staatsburgerschaft staatsbuergerschaft",
    "auslander auslaender migrationshintergrund",
)
# These are legitimate inputs in many programs, so they get a note and remain inputs.
_SENSITIVE_WORDS = _build_word_set(
    "age birth marital marriage married pregnant language origin country veteran orientation",
    "health postcode zip",
    "idade etaria nascimento civil casado gravida lingua idioma origem naturalidade pais saude",
    "edad nacimiento embarazada origen salud postal",
    "genre naissance matrimonial matrimoniale enceinte langue origine pays sante",
    "alter altersgruppe geburtsdatum geburtsjahr geburtsland familienstand verheiratet schwanger",
    "sprache muttersprache herkunft herkunftsland gesundheit postleitzahl plz",
)
_SENSITIVE_VALUES = _build_word_set(
    "male female black white hispanic asian muslim christian",
    "masculino feminino homem mulher femenino hombre mujer masculin feminin homme femme",
    "mannlich maennlich weiblich mann frau",
)


def _fold_text(text: str) -> str:
    """Return `text` in lower case, without diacritics."""
    characters = unicodedata.normalize("NFKD", text.lower())
    return "".join(character for character in characters if not unicodedata.combining(character))


def _list_words(name: str) -> set[str]:
    return set(map(_fold_text, split_name(unicodedata.normalize("NFC", name))))


def is_group_name(name: str) -> bool:
    """Return whether the column `name` is that of an attribute to keep out of the model."""
    return bool(_list_words(name) & _GROUP_WORDS)


def is_sensitive(name: str, values: Iterable[str]) -> bool:
    """Return whether a column's `name` or distinct `values` suggest a protected attribute."""
    return (
        bool(_list_words(name) & (_SENSITIVE_WORDS | _GROUP_WORDS))
        or len(set(map(_fold_text, values)) & _SENSITIVE_VALUES) > 1
    )
