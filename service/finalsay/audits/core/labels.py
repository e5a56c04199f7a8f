"""Format the codes of features, splits, groups and arms as labels for readers."""

import re
from datetime import date

from finalsay.audits.core.queries import parse_name_list
from finalsay.program import Program
from finalsay.schemas.audits.groups import GROUP_NAME_SEPARATOR, get_group_values
from finalsay.schemas.estimates import MISSING

_SPLIT_LABELS = {
    "arm": "arm of the experiment",
    "model": "model version",
    "advice": "the model's advice",
    "experience": "counselor's experience",
    "basis": "basis of the decision",
}
_BOOLEAN_LABELS = {"true": "yes", "false": "no"}


def replace_underscores(code: str) -> str:
    """Replace each single underscore between two other characters with a space."""
    return re.sub(r"(?<=[^_])_(?=[^_])", " ", code)


def decapitalize_label(label: str) -> str:
    """Lowercase a sentence-case label: "Age" becomes "age", and "ID card" is unchanged."""
    first_word = label.split(" ", 1)[0]
    return (
        label[0].lower() + label[1:] if len(first_word) > 1 and first_word[1:].islower() else label
    )


def format_feature_label(program: Program, name: str) -> str:
    """Return the label of a feature or group, for use inside a sentence."""
    feature = program.features.get(name)
    return (
        decapitalize_label(feature.label)
        if feature and feature.label
        else decapitalize_label(replace_underscores(name))
    )


def format_value_label(program: Program, name: str, code: str) -> str:
    """Return the label of one value of a feature or group, such as "yes" for "true"."""
    feature = program.features.get(name)
    if feature and feature.values and feature.values.get(code, code) != code:
        return feature.values[code]
    return (
        "not recorded"
        if code == MISSING
        else _BOOLEAN_LABELS.get(code.lower(), replace_underscores(code))
    )


def format_arm_label(program: Program, name: str) -> str:
    """Return a phrase such as "the blind first arm"."""
    return f"the {replace_underscores(name).removesuffix(' arm')} arm"


def format_percent_range(probability_bin: str) -> str:
    """Return a probability bin as percentages, such as "10–20%" for "0.1-0.2"."""
    low, high = (round(float(edge) * 100) for edge in probability_bin.split("-"))
    return f"{low}–{high}%"


def parse_split_attributes(program: Program, by: str) -> list[str]:
    """Return the attribute names in `by`. The name of a program's group may contain commas."""
    return [by] if by in program.groups else parse_name_list(by, program.groups)


def format_split_label(program: Program, by: str) -> str:
    """Return the phrase that follows "by" in a sentence, such as "sex and age band"."""
    return " and ".join(
        _SPLIT_LABELS.get(name) or format_feature_label(program, name)
        for name in parse_split_attributes(program, by)
    )


def format_group_label(program: Program, by: str, group: str) -> str:
    """Return the label of a key of `Report.groups`, for a table or axis that names the split."""
    return GROUP_NAME_SEPARATOR.join(
        _format_attribute_value(program, *pair)
        for pair in _pair_attributes_with_values(program, by, group)
    )


def format_group_phrase(program: Program, by: str, group: str) -> str:
    """Return a group's name for a sentence, such as "office o3" or "people with sex “female”"."""
    pairs = _pair_attributes_with_values(program, by, group)
    traits = [_format_trait(program, *pair) for pair in pairs if pair[0] in program.groups]
    people = "people " + " and ".join(traits).replace(" and with ", " and ")
    others = [
        _format_attribute_phrase(program, *pair) for pair in pairs if pair[0] not in program.groups
    ]
    return " in ".join([people] * bool(traits) + others)


def _pair_attributes_with_values(program: Program, by: str, group: str) -> list[tuple[str, str]]:
    names = parse_split_attributes(program, by)
    return list(zip(names, get_group_values(group), strict=True))


def _format_trait(program: Program, name: str, code: str) -> str:
    label, value = format_feature_label(program, name), format_value_label(program, name, code)
    if code == MISSING:
        return f"with no record of {label}"
    if value in _BOOLEAN_LABELS.values():
        return f"to whom “{label}” {'applies' if value == 'yes' else 'does not apply'}"
    return f"with {label} “{value}”"


def _format_attribute_value(program: Program, name: str, value: str) -> str:
    if name in program.groups or value == MISSING:
        return format_value_label(program, name, value)
    if name == "month":
        return f"{date.fromisoformat(f'{value}-01'):%B %Y}"
    return replace_underscores(value) if name == "arm" else value


def _format_attribute_phrase(program: Program, name: str, value: str) -> str:
    if value == MISSING:
        return f"cases with no {'date' if name in ('week', 'month', 'quarter') else name}"
    label = _format_attribute_value(program, name, value)
    phrases = {
        "arm": format_arm_label(program, value),
        "advice": f"the model's {value}s",
        "experience": f"counselors with {value} earlier decisions",
        "week": f"the week of {value}",
        "month": label,
        "quarter": label,
    }
    return phrases.get(name) or (label if label.lower().startswith(name) else f"{name} {label}")
