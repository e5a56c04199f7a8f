"""Install the active language's messages in a Jinja environment."""

from typing import Any

from jinja2 import Environment
from markupsafe import Markup, escape

from finalsay.i18n import translation
from finalsay.i18n.formats import format_integer


def install_translations(environment: Environment) -> None:
    """Add Jinja's i18n extension, with `_`, `ngettext` and `build_link`.

    The extension's own new-style functions would trust a catalog as HTML. These escape it.
    """
    environment.add_extension("jinja2.ext.i18n")
    environment.install_gettext_callables(_render_message, _render_plural)  # type: ignore[attr-defined]
    environment.globals.update(
        build_link=_build_link_placeholders, get_language=translation.get_language
    )


def _render_message(message: str, /, **values: Any) -> Markup:
    return escape(translation.gettext(message)).format(**values)


def _render_plural(singular: str, plural: str, count: int, /, **values: Any) -> Markup:
    message = translation.ngettext(singular, plural, count)
    return escape(message).format(count=format_integer(count), **values)


def _build_link_placeholders(url: str) -> dict[str, Markup]:
    """Return the values of the placeholders that enclose a link's text in a message."""
    return {"link": Markup('<a href="{}">').format(url), "end_link": Markup("</a>")}
