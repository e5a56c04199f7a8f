"""Format a program's labels, risks and feature values in the active language."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from finalsay.i18n import gettext as _
from finalsay.i18n.formats import format_number, format_percent
from finalsay.i18n.localized_text import LocalizedText, localize
from finalsay.program.features import FeatureValue
from finalsay.program.spec import Program, Wording
from finalsay.text import humanize_code

_current_program: ContextVar[Program | None] = ContextVar("current_program", default=None)


def use_labels(program: Program | None) -> AbstractContextManager[object]:
    """Take labels from `program`, the current version, for a `with` block.

    A case that was scored before a language was added is then shown in that language too.
    """
    return _current_program.set(program)


def format_label(label: str) -> str:
    """Return a label of any program version in the active language."""
    program = _current_program.get()
    if program and not isinstance(label, LocalizedText):
        label = program.localized_labels.get(label, label)
    return localize(label)


def format_feature_label(name: str, program: Program) -> str:
    return format_label(program.get_feature_label(name))


def format_level(level: str) -> str:
    program = _current_program.get()
    label = program.level_labels.get(level) if program else None
    return localize(label) if label else humanize_code(level)


def format_reason(code: str) -> str:
    """Return the label of the override reason `code`."""
    program = _current_program.get()
    reasons: Sequence[str] = program.reasons if program else ()
    return humanize_code(localize(next((reason for reason in reasons if reason == code), code)))


def localize_wording(program: Program) -> Wording:
    """Return the program's [wording], defaults included, in the active language."""
    defaults = Wording()
    phrases = {
        key: _(text) if text == getattr(defaults, key) == localize(text) else localize(text)
        for key, text in program.wording
        if text
    }
    return program.wording.model_copy(update=phrases)


def format_risk(probability: float, program: Program) -> str:
    """Format a percentage, adding decimals where rounding would change its level or give 0 or
    100.
    """
    for digits in range(3):
        rounded = round(probability, digits + 2)
        same_level = program.classify_probability(rounded) == program.classify_probability(
            probability
        )
        if same_level and (0 < rounded < 1 or rounded == probability):
            break
    return format_percent(probability, digits)


def format_feature_value(value: FeatureValue, program: Program, name: str) -> str:
    """Format the value of feature `name`, using its category label if it has one."""
    if value is None:
        return _("Not known")
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, str):
        feature = program.features.get(name)
        label = (feature.values or {}).get(value) if feature else None
        return format_label(label) if label else value
    return format_number(value)
