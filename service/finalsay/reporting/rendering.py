"""The Jinja environment of the report, which the console extends, and its template filters."""

import re
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template

from finalsay.audits.catalog import AUDITS
from finalsay.i18n import gettext as _
from finalsay.i18n.formats import format_date, format_integer
from finalsay.reporting.view_models import STATUS_LABELS
from finalsay.text import format_count

STYLESHEET_DIRECTORY = Path(__file__).with_name("static")
# A filter cannot read the page's values inside an imported macro.
_display_zone: ContextVar[tzinfo] = ContextVar("display_zone", default=UTC)


def create_environment(*packages: str) -> Environment:
    """Return an environment that loads the templates of `packages` and of this package."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, "finalsay.reporting")]),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (format_count, format_day, format_thousands, format_timestamp, split_first_sentence)
    environment.filters.update({function.__name__: function for function in filters})
    environment.globals.update(AUDITS=AUDITS, STATUS_LABELS=STATUS_LABELS)
    return environment


def render_in_zone(template: Template, zone: tzinfo, /, **values: Any) -> str:
    """Render `template` with `values`, showing its days and times in `zone`."""
    with _display_zone.set(zone):
        return template.render(values)


def split_first_sentence(summary: str) -> tuple[str, str]:
    """Split `summary` after its first sentence, ignoring periods inside parentheses."""
    boundary = re.search(r"\.(?= |$)(?![^(]*\))", summary)
    return (summary[: boundary.end()], summary[boundary.end() :]) if boundary else (summary, "")


def format_thousands(count: int) -> str:
    return format_integer(count)


def format_day(time: datetime | None) -> str:
    if time is None:
        return _("Undated")
    return format_date(time.astimezone(_display_zone.get()).date())


def format_timestamp(time: datetime) -> str:
    return f"{format_day(time)}, {time.astimezone(_display_zone.get()):%H:%M %Z}"
