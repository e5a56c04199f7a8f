"""Render a `ProgramDraft` as a commented TOML file."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import polars as pl

from finalsay.drafting.draft import ProgramDraft
from finalsay.drafting.levels import LevelsDraft, draft_levels_from_log, draft_levels_from_rate
from finalsay.drafting.profiling import MAX_LISTED_VALUES, ColumnProfile
from finalsay.drafting.roles import infer_rating_range
from finalsay.program.spec import Wording
from finalsay.tabular.header import normalize_name

_MAX_CODE_LIKE_VALUES = 8
_STOP_WORDS = {"y", "is", "has", "flag", "outcome", "target", "label", "class", "result", "status"}


def _format_value(value: Any) -> str:
    """Format `value` as TOML. JSON literals are valid TOML, except that DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _format_key(name: str) -> str:
    """Format `name` as a TOML key, quoted if necessary."""
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name) else _format_value(name)


def render_program(
    draft: ProgramDraft,
    grants: Literal["low", "high"],
    observed: Literal["granted", "denied", "always"],
) -> str:
    """Return the text of the program file.

    Args:
        grants: The end of the risk scale that gets the benefit.
        observed: The cases whose outcomes are observed.
    """
    low_risk_is_observed = (
        None if observed == "always" else (grants == "low") == (observed == "granted")
    )
    levels = draft_levels_from_log(
        draft.roles, draft.outcome, low_risk_is_observed, draft.positive
    ) or draft_levels_from_rate(draft.adverse_rate)
    names = levels.names
    adverse = draft.positive[0] if len(draft.positive) == 1 else draft.positive
    positive = f"positive = {_format_value(adverse)}"
    lines = [
        f"# Drafted from {_format_value(draft.source_file_name)}. Check each line, then run "
        "`finalsay apply` on it.",
        f"name = {_format_value(draft.name)}",
        f"levels = {_format_value(names)}  # from low risk to high",
        "# A probability at or above a threshold moves up one level. Set them by what each kind",
        f"# of error costs. {levels.rationale}",
        f"thresholds = {_format_value(levels.thresholds)}",
        f"grants = {_format_value(names[:1] if grants == 'low' else names[-1:])}  # who gets the "
        "benefit",
        f"groups = {_format_value(draft.groups)}  # columns to audit by",
        '# reasons = ["new_information", "data_error", "other"]  # an override then needs one',
        '# timezone = "Europe/Vienna"  # where days, weeks and months begin; the default is UTC',
        "",
        "[outcome]",
        f"column = {_format_value(draft.outcome_column)}  # adverse on {draft.adverse_rate:.1%} of "
        "the rows",
        f"{positive}  # the adverse value"
        if draft.positive
        else '# positive = "0"  # the adverse value, if it is not 1, true or yes',
        f'observed = "{observed}"  # whose outcome is seen: "granted", "denied" or "always"',
        "horizon_days = 0  # an outcome counts only this long after its decision",
        "",
        "[policy]",
        'overrides = "denials_only"  # counselors may turn a denial into a grant; or "any", "none"',
        "",
        *_render_wording(draft, grants),
        "",
        "[features]",
        "# Keep only what is known when the decision is made. A label is what counselors see:",
        '# AGE = { type = "number", label = "Age", min = 18, max = 120 }',
        '# Add monotone = "up" or "down" to a number if risk may only rise, or only fall, with it.',
        *(
            _render_feature(
                column, column.name in draft.groups, draft.special_codes.get(column.name)
            )
            for column in draft.features
        ),
        *(
            f"# Left out: {_format_value(name)} {reason}."
            for name, reason in draft.excluded_columns.items()
        ),
        *_render_training(draft),
        *_render_experiment(draft),
        *_render_import(draft, levels),
    ]
    return "\n".join(lines) + "\n"


def _render_wording(draft: ProgramDraft, grants: Literal["low", "high"]) -> list[str]:
    """Return the [wording] section, whose values must be fit to show to users unedited."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[0-9])(?=[a-z])|_", " ", draft.outcome_column)
    outcome_words = [word for word in spaced.lower().split() if word not in _STOP_WORDS]
    # With `positive`, the column may be named after the good outcome.
    is_descriptive = not draft.positive and any(len(word) > 4 for word in outcome_words)
    risk = " ".join(outcome_words)[:200] if is_descriptive else Wording().risk
    benefit = "approval" if grants == "low" else "support"
    return [
        "[wording]  # your own words, for screens, notices and findings",
        f'risk = {_format_value(risk)}  # completes "the risk of ...", as in "missing a payment"',
        f'benefit = "{benefit}"  # what a grant gives, as in "a loan" or "intensive support"',
        '# appeal = "To appeal, write to us within 30 days."  # how to appeal, for notices',
    ]


def _render_feature(column: ColumnProfile, is_group: bool, special_codes: list[int] | None) -> str:
    """Return the line that declares `column` in the [features] section."""
    is_categorical = column.is_integral and (column.distinct_count == 2 or is_group)
    settings = [f'type = "{"category" if is_categorical else column.kind}"']
    comment = ""
    if (is_categorical or column.kind == "category") and column.distinct_count <= MAX_LISTED_VALUES:
        settings.append(f"values = {_format_value(column.list_distinct_codes())}")
    elif special_codes:
        comment = (
            f"  # if these are codes, not amounts, add: special = {_format_value(special_codes)}"
        )
    elif column.is_integral and column.distinct_count <= _MAX_CODE_LIKE_VALUES:
        comment = f'  # if its {column.distinct_count} values are codes, make it a "category"'
    if is_group:
        settings.append("input = false")
        comment = "  # audited, but not a model input"
    return f"{_format_key(column.name)} = {{ {', '.join(settings)} }}{comment}"


def _render_training(draft: ProgramDraft) -> Iterator[str]:
    """Yield the [training] section, if the table has a person or a weight column."""
    if columns := draft.training.model_dump(exclude_none=True):
        yield from ("", "[training]  # how the table was sampled; check this")
        yield from (f"{key} = {_format_value(name)}" for key, name in columns.items())


def _render_experiment(draft: ProgramDraft) -> Iterator[str]:
    """Yield the [experiment] section, if the log has an arm column."""
    roles = draft.roles
    arm = roles.get("arm")
    if arm is None or not 2 <= arm.distinct_count <= 20:
        return
    unit = "case"
    for cluster_unit in ("counselor", "office"):
        if cluster_unit in roles:
            pairs = pl.DataFrame({"unit": roles[cluster_unit].values, "arm": arm.values})
            unit = cluster_unit if pairs.drop_nulls().unique()["unit"].is_unique().all() else unit
    yield from ("", "[experiment]", f'unit = "{unit}"  # what was assigned to an arm')
    yield "[experiment.arms]"
    yield "# The log does not say what an arm saw. Where the model was hidden, set advice = false."
    initial = roles.get("initial_level") or roles.get("initial_probability")
    for name in arm.list_distinct_codes():
        explain = "factors" in roles and name.lower() not in ("control", "0")
        blind = initial and initial.values.filter(arm.codes == name).count() > 0
        settings = (
            f"advice = true, explain = {_format_value(explain)}, "
            f"blind_first = {_format_value(bool(blind))}"
        )
        yield f"{_format_key(name)} = {{ {settings} }}"


def _render_import(draft: ProgramDraft, levels: LevelsDraft) -> Iterator[str]:
    """Yield the [import] section, if the table is a decision log."""
    if not draft.roles:
        return
    yield from ("", "[import]  # our column name = the file's")
    yield 'overrides = "any"  # the policy that the logged decisions were made under'
    for role, column in draft.roles.items():
        comment = "" if normalize_name(role) == normalize_name(column.name) else "  # check this"
        source = _format_value(column.name)
        if role == "confidence" and (bounds := infer_rating_range(column)) not in (None, (1, 5)):
            source, comment = (
                f"{{ column = {source}, range = {_format_value(bounds)} }}",
                "  # check this",
            )
        yield f"{role} = {source}{comment}"
    unmapped_values = _list_unmapped_levels(draft, levels)
    if levels.level_by_value or unmapped_values:
        yield "[import.levels]  # the file's value = our level; check that risk rises this way"
        for value, level in levels.level_by_value.items():
            yield f"{_format_value(value)} = {_format_value(level)}"
        for value in unmapped_values:
            yield f'# {_format_value(value)} = "?"  # fill in one of {_format_value(levels.names)}'


def _list_unmapped_levels(draft: ProgramDraft, levels: LevelsDraft) -> list[str]:
    """Return the values of the level columns for which the draft has no level."""
    known_values = {value.lower() for value in (*levels.names, *levels.level_by_value)}
    values = {
        value
        for role, column in draft.roles.items()
        if role.endswith("_level")
        for value in column.list_distinct_codes()[:MAX_LISTED_VALUES]
    }
    return sorted(value for value in values if value.lower() not in known_values)
