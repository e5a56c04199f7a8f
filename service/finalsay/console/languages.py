"""Choose the language of a console request."""

from starlette.requests import Request

from finalsay.i18n.catalogs import is_available, negotiate_language
from finalsay.i18n.translation import SOURCE_LANGUAGE
from finalsay.program import Program
from finalsay.service import Service

COOKIE_NAME = "finalsay_language"
MAX_AGE_SECONDS = 365 * 24 * 3600


def list_offered_languages(service: Service, program: Program | None) -> list[str]:
    """Return the languages of `program`, or of all programs, with the default first."""
    if program:
        programs = [program]
    else:
        names = service.ledger.list_programs()
        programs = [service.registry.get_cached_state(name).program for name in names]
    languages = dict.fromkeys(tag for program in programs for tag in program.offered_languages)
    directory = service.settings.catalog_directory
    return [tag for tag in languages if is_available(tag, directory)] or [SOURCE_LANGUAGE]


def choose_language(request: Request, offered: list[str]) -> str:
    """Return the user's choice, else the browser's preference, else the default."""
    return (
        negotiate_language(request.cookies.get(COOKIE_NAME, ""), offered)
        or negotiate_language(request.headers.get("accept-language", ""), offered)
        or offered[0]
    )
