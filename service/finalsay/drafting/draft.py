"""Infer a program's outcome, features, groups and import mapping from a table."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from finalsay.drafting.associations import compute_agreement
from finalsay.drafting.leaks import LeakDetector
from finalsay.drafting.profiling import (
    MAX_LISTED_VALUES,
    ColumnProfile,
    find_exclusion_reason,
    profile_column,
)
from finalsay.drafting.protected_attributes import is_group_name, is_sensitive
from finalsay.drafting.roles import PERSON_WORDS, grades_logged_judgement, guess_roles
from finalsay.drafting.special_codes import find_special_codes
from finalsay.errors import InvalidInput, InvalidTable, format_suggestion
from finalsay.program.features import MAX_CATEGORY_LENGTH
from finalsay.program.spec import AUDIT_SPLITS, LOG_COLUMNS, MAX_GROUP_COUNT, TrainingSection
from finalsay.tabular import categories
from finalsay.tabular.options import ReadOptions
from finalsay.tabular.sampling_design import describe_design_columns, detect_design_columns
from finalsay.tabular.table import Table, TableColumn, open_table
from finalsay.text import format_list

_ADVERSE_PATTERN = r"(?i)^(f|fail(ed)?|bad|default(ed)?|charged off|adverse|unemployed)$"
_OPTIONAL_AUDIT_COLUMNS = (
    "counselor",
    "arm",
    "initial_level",
    "confidence",
    "seconds",
    "decided_at",
)
_NO_LOG_NOTE = (
    "Found no advice and decisions, so drafted no [import]. If this is a decision log, run again "
    "with --column model_level=NAME --column final_level=NAME."
)


@dataclass(frozen=True)
class ProgramDraft:
    """The inferred content of a program file."""

    name: str
    source_file_name: str
    outcome_column: str
    positive: list[str]
    adverse_rate: float
    outcome: pl.Series
    features: list[ColumnProfile]
    groups: list[str]
    special_codes: dict[str, list[int]]
    """The values that look like special codes, by feature name."""
    excluded_columns: dict[str, str]
    """The reason for each column that is not drafted as a feature."""
    roles: dict[str, ColumnProfile]
    """The file's column for each of `LOG_COLUMNS`. Empty unless the table is a decision log."""
    training: TrainingSection
    notes: list[str]


def draft_program(
    path: Path,
    outcome_column: str,
    options: ReadOptions,
    positive: Sequence[str] = (),
    stated_roles: Mapping[str, str] = {},
) -> ProgramDraft:
    """Infer a program from the table at `path`.

    Args:
        positive: The adverse values of `outcome_column`. They are inferred if empty.
        stated_roles: The file's header for each log column that the user named.

    Raises:
        InvalidInput: If `stated_roles` has an unknown log column or an unusable header.
        InvalidTable: If the outcome column is missing, invalid or has only one class.
    """
    _validate_role_names(stated_roles)
    with open_table(path, {outcome_column, *stated_roles.values()}, options) as table:
        table.require_columns([outcome_column, *stated_roles.values()])
        target = table.read_column(outcome_column)
        positive = list(positive) or _infer_adverse_values(target)
        outcome = _parse_binary_outcome(target, positive)
        profiles, excluded_columns = _profile_columns(table, target.name)
        stated_headers = {
            role: table.get_header_name(header) for role, header in stated_roles.items()
        }
        if unusable := set(stated_headers.values()) - profiles.keys():
            raise InvalidInput(f"--column cannot name {format_list(unusable)}.")
        roles = guess_roles(profiles, stated_headers, outcome)
        mapped_names = {column.name for column in roles.values()}
        training = detect_design_columns(table, {target.name, *mapped_names})
        notes = [*table.notes, *describe_design_columns(training)]
    mapped_names.update(training.names)
    features, leak_detector = [], LeakDetector(outcome)
    for column in (column for column in profiles.values() if column.name not in mapped_names):
        if roles and grades_logged_judgement(column):
            excluded_columns[column.name] = "grades a decision, so it is not known beforehand"
        elif reason := find_exclusion_reason(column, leak_detector, target.name):
            excluded_columns[column.name] = reason
        else:
            features.append(column)
    for column in (*features, *roles.values()):
        if column.errors.count:
            notes.append(column.errors.format_message())
    groups = [column.name for column in features if _is_group(column)][:MAX_GROUP_COUNT]
    special_codes = {
        column.name: values
        for column in features
        if column.name not in groups and (values := find_special_codes(column))
    }
    if special_codes:
        notes.append(_describe_special_codes(special_codes))
    notes += _describe_missing_roles(roles) if roles else [_NO_LOG_NOTE]
    notes += _describe_suspect_columns(profiles, roles, features)
    adverse_rate = _compute_adverse_rate(outcome, profiles.get(training.weight_column or ""))
    return ProgramDraft(
        name=re.sub(r"[^A-Za-z0-9_-]+", "-", path.stem).strip("-_")[:64] or "program",
        source_file_name=path.name,
        outcome_column=target.name,
        positive=positive,
        adverse_rate=adverse_rate,
        outcome=outcome,
        features=features,
        groups=groups,
        special_codes=special_codes,
        excluded_columns=excluded_columns,
        roles=roles,
        training=training,
        notes=notes,
    )


def _compute_adverse_rate(outcome: pl.Series, weight_column: ColumnProfile | None) -> float:
    """Return the share of adverse outcomes, weighted if `weight_column` has usable weights."""
    if weight_column and weight_column.kind == "number":
        weights = weight_column.values.clip(0)
        adverse, other = (float(weights.filter(mask).sum()) for mask in (outcome, ~outcome))
        if adverse and other:
            return adverse / (adverse + other)
    return int(outcome.sum()) / outcome.count()


def _validate_role_names(roles: Iterable[str]) -> None:
    """Raise `InvalidInput` unless `--column` can map each of `roles`."""
    valid_roles = set(LOG_COLUMNS) - {"outcome"}
    for role in roles:
        if role not in valid_roles:
            hint = format_suggestion(role, valid_roles)
            raise InvalidInput(f"--column: '{role}' is not a log column that it can name.{hint}")


def _parse_binary_outcome(column: TableColumn, adverse_values: Sequence[str]) -> pl.Series:
    """Parse the outcome column, raising `InvalidTable` unless it is valid and has both classes."""
    outcome = categories.parse_outcomes(column, adverse_values)
    column.errors.raise_if_any()
    if outcome.drop_nulls().n_unique() < 2:
        raise InvalidTable(
            f"{column.table.source}: column '{column.name}' must hold both outcomes. An empty "
            "cell is an unknown outcome, not a good one."
        )
    return outcome


def _describe_special_codes(codes_by_feature: Mapping[str, list[int]]) -> str:
    descriptions = (
        f"{name} ({', '.join(map(str, codes))})" for name, codes in codes_by_feature.items()
    )
    return (
        f"Some values look like codes, not amounts: {format_list(descriptions, 8)}. If they are, "
        "list them as `special`, as the file shows."
    )


def _infer_adverse_values(column: TableColumn) -> list[str]:
    """Infer the adverse outcome value, and add a note that states it.

    Return an empty list for a boolean column. Otherwise prefer a value that matches
    `_ADVERSE_PATTERN`, and then the rarer of the two most frequent values.
    """
    column_profile = profile_column(column)
    counts = column_profile.codes.drop_nulls().alias("value").value_counts(name="n")
    counts = counts.filter(~pl.col("value").str.to_lowercase().is_in(categories.NULL_TOKENS))
    top_two = counts.sort("n", "value", descending=True).head(2)
    if (
        column_profile.kind == "boolean"
        or categories.normalize_text(top_two["value"]).is_in(list(categories.BOOLEAN_TOKENS)).all()
    ):
        column.table.notes.append(
            f"Took 1, true or yes in '{column.name}' for the adverse outcome. If it is the good "
            "one, name the other with --positive."
        )
        return []
    if top_two["n"].sum() < 0.9 * int(counts["n"].sum()):
        raise InvalidTable(
            f"{column.table.source}: an outcome has two values, but column '{column.name}' has "
            f"{len(counts):,}: {format_list(counts['value'].sort().str.head(60), 8)}. "
            "Name each adverse one with --positive."
        )
    adverse = top_two["value"].filter(top_two["value"].str.contains(_ADVERSE_PATTERN))
    guess: str = (adverse if len(adverse) else top_two["value"])[-1]
    column.table.notes.append(f"Took '{guess}' for the adverse outcome. If not, pass --positive.")
    return [guess]


def _profile_columns(
    table: Table, outcome_name: str
) -> tuple[dict[str, ColumnProfile], dict[str, str]]:
    """Return the profile of each usable column, and the exclusion reason of each other one."""
    counts = Counter(name for name in table.names if name and name != outcome_name)
    excluded_columns = {
        name: "names more than one column" for name, count in counts.items() if count > 1
    }
    for name in counts:
        if len(name) > MAX_CATEGORY_LENGTH or "\0" in name:
            excluded_columns[name[:60]] = "has a name that a program cannot hold"
            counts[name] = 0
    names = [name for name, count in counts.items() if count == 1]
    table.register_columns(names)
    unreadable_dtypes: dict[str, pl.DataType] = {}

    def profile_if_readable(name: str, column: TableColumn) -> ColumnProfile | None:
        if column.is_readable:
            return profile_column(column)
        unreadable_dtypes[name] = column.cells.dtype
        return None

    profiles = table.parse_columns(categories.build_identity_map(names), profile_if_readable)
    excluded_columns |= {
        name: f"holds {unreadable_dtypes[name]}" for name in names if name in unreadable_dtypes
    }
    return {name: profile for name, profile in profiles.items() if profile}, excluded_columns


def _is_group(column: ColumnProfile) -> bool:
    """Return whether `column` looks like a protected attribute with few distinct values."""
    has_group_name = is_group_name(column.name) and column.name not in AUDIT_SPLITS
    return (
        has_group_name
        and column.distinct_count <= MAX_LISTED_VALUES
        and (column.kind != "number" or column.is_integral)
    )


def _describe_suspect_columns(
    profiles: Mapping[str, ColumnProfile],
    roles: Mapping[str, ColumnProfile],
    features: list[ColumnProfile],
) -> list[str]:
    """Return notes on possible protected attributes, and on unmapped person or time columns."""
    inputs = [column for column in features if not _is_group(column)]
    mapped_names = {column.name for column in roles.values()}
    unmapped = [column for column in profiles.values() if roles and column.name not in mapped_names]
    columns_by_note = {
        "These model inputs may be protected attributes. To audit by one and keep it out of the "
        "model, add it to groups and mark it input = false": filter(_is_sensitive, inputs),
        "These columns may name a person, and are not mapped under [import]": (
            column for column in unmapped if column.name_words & set(PERSON_WORDS)
        ),
        "These columns hold times, and are not mapped under [import]": (
            column for column in unmapped if column.kind == "date"
        ),
    }
    names_by_note = {
        note: format_list((column.name for column in columns), 20)
        for note, columns in columns_by_note.items()
    }
    return [f"{note}: {names}." for note, names in names_by_note.items() if names]


def _is_sensitive(column: ColumnProfile) -> bool:
    """Return whether the name or values of `column` suggest a protected attribute."""
    listable = column.kind == "category" and column.distinct_count <= MAX_LISTED_VALUES
    return is_sensitive(column.name, column.list_distinct_codes() if listable else ())


def _describe_level_codings(roles: Mapping[str, ColumnProfile]) -> list[str]:
    """Return a note if the model's and the final levels share no value."""
    model, final = roles.get("model_level"), roles.get("final_level")
    if not (model and final) or compute_agreement(model, final):
        return []
    return [
        f"'{model.name}' and '{final.name}' write their levels differently. Before you import, "
        "say which level each value is under [import.levels]."
    ]


def _describe_missing_roles(roles: Mapping[str, ColumnProfile]) -> list[str]:
    """Return notes on the required and optional log columns that `roles` lacks."""
    mapped_roles = {re.sub("_(probability|correct)$", "_level", role) for role in roles}
    notes = [
        f"Found no column for {required_role}. Name it under [import], or with --column "
        f"{required_role}=NAME."
        for required_role in ("model_level", "final_level")
        if required_role not in mapped_roles
    ]
    if "case_id" not in roles:
        notes.append(
            "Found no column for case_id, so each row will be one case. If the log has one, name "
            "it with --column case_id=NAME."
        )
    notes += _describe_level_codings(roles)
    if missing_roles := [name for name in _OPTIONAL_AUDIT_COLUMNS if name not in mapped_roles]:
        notes.append(
            f"Could not guess {format_list(missing_roles, 10)}. If the log has one, name it as in "
            f"--column {missing_roles[0]}=NAME."
        )
    return notes
