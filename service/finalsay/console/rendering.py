"""The Jinja environment for the console's pages."""

from datetime import tzinfo
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import Environment

from finalsay.auth.roles import Action
from finalsay.console import formatting
from finalsay.i18n.formats import format_percent, get_language_name
from finalsay.i18n.jinja import install_translations
from finalsay.i18n.localized_text import localize
from finalsay.notices.rendering import STYLESHEET_PATH, render_notice_article
from finalsay.program.formatting import (
    format_feature_label,
    format_feature_value,
    format_label,
    format_level,
    format_reason,
    format_risk,
    localize_wording,
)
from finalsay.reporting.rendering import STYLESHEET_DIRECTORY, create_environment, render_in_zone
from finalsay.schemas.fields import is_same_name
from finalsay.text import humanize_code

_STATIC_DIRECTORIES = [
    Path(__file__).with_name("static"),
    STYLESHEET_DIRECTORY,
    STYLESHEET_PATH.parent,
]


def render_template(template: str, zone: tzinfo, /, **values: Any) -> str:
    """Render `templates/{template}.html` with `values`, showing times in `zone`."""
    return render_in_zone(_get_environment().get_template(f"{template}.html"), zone, **values)


@cache
def _get_environment() -> Environment:
    environment = create_environment("finalsay.console")
    install_translations(environment)
    for formatter in (
        formatting.replace_underscores,
        humanize_code,
        formatting.format_role,
        formatting.format_group_label,
        format_feature_label,
        format_label,
        format_level,
        format_percent,
        format_reason,
        get_language_name,
        localize,
        localize_wording,
        format_risk,
        formatting.format_number_range,
        format_feature_value,
        render_notice_article,
    ):
        environment.filters[formatter.__name__] = formatter
    assets = sorted(path for directory in _STATIC_DIRECTORIES for path in directory.iterdir())
    asset_bytes = b"".join(path.read_bytes() for path in assets)
    environment.globals.update(
        Action=Action,
        CONFIDENCE_LABELS=formatting.CONFIDENCE_LABELS,
        is_same_name=is_same_name,
        asset_version=sha256(asset_bytes).hexdigest()[:10],
    )
    return environment
