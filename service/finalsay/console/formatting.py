"""Format values for display. Most of these functions are also template filters."""

from finalsay.i18n import N_
from finalsay.i18n import gettext as _
from finalsay.i18n.formats import format_number
from finalsay.i18n.localized_text import localize
from finalsay.program import Program
from finalsay.program.features import Feature
from finalsay.text import capitalize_first, humanize_code

CONFIDENCE_LABELS = {
    1: N_("Very unsure"),
    2: N_("Unsure"),
    3: N_("Fairly sure"),
    4: N_("Sure"),
    5: N_("Very sure"),
}
_TRANSLATED_ROLES = (N_("counselor"), N_("supervisor"), N_("auditor"), N_("admin"))


def replace_underscores(code: str) -> str:
    return code.replace("_", " ")


def format_role(role: str) -> str:
    return _(role) if role in _TRANSLATED_ROLES else role


def format_group_label(name: str, program: Program) -> str:
    """Return the label of the group `name`."""
    return humanize_code(localize(program.group_labels.get(name, name)))


def describe_valid_numbers(feature: Feature) -> str:
    """Return a numeric feature's valid values as a phrase, or "" if it is unrestricted."""
    if feature.max is None and feature.min is None:
        message = _("a number") if feature.special else ""
    elif feature.max is None:
        message = _("{minimum} or more")
    else:
        message = _("up to {maximum}") if feature.min is None else _("{minimum} to {maximum}")
    phrase = message.format(
        minimum=format_number(feature.lower_bound), maximum=format_number(feature.upper_bound)
    )
    if not feature.special:
        return phrase
    codes = ", ".join(map(format_number, feature.special))
    return _("{range}, or a special code ({codes})").format(range=phrase, codes=codes)


def format_number_range(feature: Feature) -> str:
    return capitalize_first(describe_valid_numbers(feature))
