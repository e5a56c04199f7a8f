"""Lay out a notice as plain text, as an HTML fragment, or as a printable page."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from finalsay.schemas.notices import Notice, NoticeSection

STYLESHEET_PATH = Path(__file__).with_name("static") / "notice.css"


def format_plain_text(issuer: str, title: str, sections: Sequence[NoticeSection]) -> str:
    """Return the notice as text, with a blank line between sections."""
    blocks = [[issuer, title]]
    for section in sections:
        items = [": ".join(filter(None, (item.label, item.value))) for item in section.items]
        blocks.append([*filter(None, [section.heading]), *section.paragraphs, *items])
    return "\n\n".join("\n".join(lines) for lines in blocks)


def render_notice_article(notice: Notice) -> str:
    """Return the notice as an escaped `<article>`, for a page that links `notice.css`."""
    return _get_environment().get_template("article.html").render(notice=notice)


def render_notice_page(notice: Notice) -> str:
    """Return the notice as an HTML document that loads nothing else."""
    template = _get_environment().get_template("page.html")
    return template.render(notice=notice, stylesheet=_read_stylesheet())


def build_content_security_policy() -> str:
    """Return a policy that permits only the inline stylesheet of `render_notice_page`."""
    digest = b64encode(sha256(_read_stylesheet().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'sha256-{digest}'"


@cache
def _read_stylesheet() -> str:
    return STYLESHEET_PATH.read_text(encoding="utf-8")


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=PackageLoader("finalsay.notices"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
