"""Randomization of listed offices or counselors into arms, recorded in the ledger."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np

from finalsay.cases.context import DecisionContext
from finalsay.cases.imported_arms import load_imported_arms
from finalsay.errors import Conflict, InvalidInput
from finalsay.experiments.randomization import randomize_within_strata
from finalsay.experiments.roster import read_roster
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.secrets import draw_keyed_uniform
from finalsay.program import Program
from finalsay.registry.entries import ArmBody
from finalsay.registry.names import NameKind
from finalsay.registry.repository import list_staff_names_after
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import normalize_name
from finalsay.stats.randomization_tests import count_assignments
from finalsay.tabular.options import DEFAULT_READ_OPTIONS, ReadOptions
from finalsay.text import format_count, format_list

POOLED_STRATUM = "(pooled)"
"""The shared stratum of units that would otherwise be singletons."""
# The overlap audit needs p <= 0.05, so there must be at least 20 possible assignments.
_MIN_ASSIGNMENT_COUNT = 20


@dataclass(frozen=True)
class Assignment:
    """The arm of one office or counselor."""

    unit: str
    member: str
    arm: str
    stratum: str | None
    source: Literal["draw", "first_case", "members"]
    """Drawn from a list, drawn at its first case, or fixed in the program file."""
    randomised: bool
    drawn_at: datetime | None = None
    drawn_by: str | None = None


@dataclass(frozen=True)
class DrawReport:
    """The result of `draw_arms`."""

    drawn: int
    kept: int
    """The number of listed units that already had an arm."""
    assignments: list[Assignment]
    notes: list[str]
    too_small: bool
    """Whether there are too few possible assignments for a significant randomization test."""
    dry_run: bool


def list_assignments(state: ProgramState) -> list[Assignment]:
    """Return every office or counselor that has an arm in the current experiment."""
    program = state.program
    if program.experiment is None:
        return []
    unit = program.experiment.unit
    assignment_by_key = {
        normalize_name(member): Assignment(unit, member, name, None, "members", False)
        for name, arm in program.arms.items()
        for member in arm.members
    }
    draws = {(draw.unit, normalize_name(draw.member), draw.arm): draw for draw in state.draws}
    for (assigned_unit, member), (arm, randomised) in state.arms.items():
        if assigned_unit != unit or arm not in program.arms:
            continue
        key = normalize_name(member)
        if draw := draws.get((unit, key, arm)):
            assignment_by_key[key] = Assignment(
                unit, member, arm, draw.stratum, "draw", True, draw.at, draw.by
            )
        else:
            source: Literal["first_case", "members"] = "first_case" if randomised else "members"
            assignment_by_key[key] = Assignment(unit, member, arm, None, source, randomised)
    return sorted(
        assignment_by_key.values(),
        key=lambda assignment: (assignment.stratum is None, assignment.stratum, assignment.member),
    )


def draw_arms(
    context: DecisionContext,
    program_name: str,
    path: Path,
    strata: Sequence[str] = (),
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    actor: str,
    dry_run: bool = False,
) -> DrawReport:
    """Randomize the units listed in `path` into arms, atomically and irreversibly.

    Units that have an arm, or whose imported rows are all in one, keep it. A dry run reveals no
    arm, so that nobody can edit the list until the result suits them.

    Raises:
        Conflict: If the program has no arms to draw, or the draw would repeat an earlier one.
        InvalidInput: If the file or `strata` is invalid.
    """
    registry = context.registry
    program = registry.load_state(program_name).program
    unit = _require_drawable_unit(program)
    roster = read_roster(path, program, unit, strata, options)
    names = registry.get_name_directory(program_name)
    with registry.open_update(program_name) as (transaction, state):
        if state.program.to_stored_dict() != program.to_stored_dict():
            raise Conflict(f"{program_name} was changed while the file was read. Draw again.")
        stratum_values = {
            names.resolve_spelling(transaction.repository, program, unit, name): member_values
            for name, member_values in roster.stratum_values.items()
        }
        assigned_keys = {
            normalize_name(assignment.member) for assignment in list_assignments(state)
        }
        imported_arms = load_imported_arms(transaction.repository, unit)
        assigned_keys |= {key for key, arm in imported_arms.items() if arm in program.arms}
        # Sort, so that the order of the file's rows cannot affect the result.
        new_members = sorted(
            (member for member in stratum_values if normalize_name(member) not in assigned_keys),
            key=normalize_name,
        )
        _require_first_draw(transaction.repository, state, unit, new_members)
        labels = {
            member: _build_stratum_label(context, program, strata, stratum_values[member])
            for member in new_members
        }
        labels = _resolve_strata(state, unit, labels)
        arm_by_member = _randomize_arms(context, program, labels)
        for member, arm in () if dry_run else arm_by_member.items():
            # The block belongs to units drawn at their first case, so carry it over unchanged.
            body = ArmBody(unit=unit, member=member, arm=arm, block=list(state.block))
            slot_suffix = f"/{state.position}" if (unit, member) in state.arms else ""
            transaction.append_record(
                EntryKind.ARM,
                body | {"by": actor, "stratum": labels[member]},
                slot=f"arm{slot_suffix}/{unit}/{member}",
            )
    all_assignments = list_assignments(registry.load_state(program_name))
    if dry_run:
        all_assignments += [
            Assignment(unit, member, arm_by_member[member], labels[member], "draw", True)
            for member in arm_by_member
        ]
    size_warnings = _build_size_warnings(program, unit, all_assignments)
    notes = roster.notes + _build_draw_notes(program, unit, all_assignments, labels) + size_warnings
    listed_keys = set() if dry_run else set(map(normalize_name, stratum_values))
    listed_assignments = [
        assignment
        for assignment in all_assignments
        if normalize_name(assignment.member) in listed_keys
    ]
    return DrawReport(
        len(new_members),
        len(stratum_values) - len(new_members),
        listed_assignments,
        notes,
        bool(size_warnings),
        dry_run,
    )


def _require_drawable_unit(program: Program) -> NameKind:
    """Return the unit of assignment, or raise `Conflict` if it cannot be drawn from a list."""
    if program.experiment is None or len(program.open_arms) < 2:
        raise Conflict(
            f"{program.name} has no arms to draw. Give it two or more open ones under "
            "[experiment], and apply the file."
        )
    if program.experiment.unit == "case":
        raise Conflict(
            f"{program.name} assigns each case its own arm as it comes. Only offices and "
            "counselors are drawn from a list."
        )
    return program.experiment.unit


def _require_first_draw(
    repository: EntryRepository, state: ProgramState, unit: str, members: Sequence[str]
) -> None:
    """Raise `Conflict` if `members` were already drawn and no case has been recorded since.

    Renaming the arms starts a new experiment, which must not allow a second draw.
    """
    keys = set(map(normalize_name, members))
    earlier_draws = [
        draw for draw in state.draws if draw.unit == unit and normalize_name(draw.member) in keys
    ]
    if earlier_draws and not list_staff_names_after(repository, earlier_draws[-1].position):
        drawn_members = format_list(dict.fromkeys(draw.member for draw in earlier_draws))
        arm_names = format_list(sorted({draw.arm for draw in earlier_draws}), 20)
        raise Conflict(
            "There is already a draw for "
            f"{drawn_members}, and no case has been recorded since. A draw cannot be repeated. "
            f"To use it, give the arms their earlier names: {arm_names}."
        )


def _build_stratum_label(
    context: DecisionContext, program: Program, columns: Sequence[str], values: Sequence[str]
) -> str | None:
    """Return the stratum label for one unit's `values`.

    Counselor traits must stay erasable, so the label holds a keyed hash in place of each.
    """
    is_counselor_unit = program.experiment is not None and program.experiment.unit == "counselor"
    parts = []
    for column, value in sorted(zip(map(normalize_name, columns), values, strict=True)):
        code = draw_keyed_uniform(
            context.secrets.arms, program.name, f"{column}/{normalize_name(value)}"
        )
        is_sensitive = is_counselor_unit and column != "office"
        parts.append(f"{column} #{int(code * 16**8):08x}" if is_sensitive else value)
    return ", ".join(parts) or None


def _resolve_strata(
    state: ProgramState, unit: str, label_by_member: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Match labels to the strata of earlier draws, and pool singleton strata.

    Raises:
        InvalidInput: If more than half of the units, and more than three, are singletons.
    """
    existing_strata = [
        assignment.stratum for assignment in list_assignments(state) if assignment.stratum
    ]
    spellings = {normalize_name(stratum): stratum for stratum in existing_strata}
    labels = {
        member: label and spellings.get(normalize_name(label), label)
        for member, label in label_by_member.items()
    }
    sizes = Counter([*existing_strata, *labels.values()])
    singletons = {member for member, label in labels.items() if label and sizes[label] == 1}
    if len(singletons) > max(len(labels) / 2, 3):
        raise InvalidInput(
            f"{len(singletons):,} of the {format_count(len(labels), unit)} would be alone in their "
            "stratum, so nothing was drawn. Use fewer columns, or put numbers into a few bands.",
            "strata",
        )
    if len(singletons) < 2:
        return labels
    return {
        member: POOLED_STRATUM if member in singletons else label
        for member, label in labels.items()
    }


def _randomize_arms(
    context: DecisionContext, program: Program, labels: Mapping[str, str | None]
) -> dict[str, str]:
    """Return each member's arm.

    The seed is a keyed hash of the list, so restoring an earlier backup repeats the same draw.
    """
    if not labels:
        return {}
    arms = sorted(program.open_arms)
    subject = f"draw/{arms}/{list(map(normalize_name, labels))}"
    seed = int(draw_keyed_uniform(context.secrets.arms, program.name, subject) * 2**48)
    strata = np.unique([label or "" for label in labels.values()], return_inverse=True)[1]
    arm_indices = randomize_within_strata(np.random.default_rng(seed), strata, len(arms))
    return {member: arms[arm] for member, arm in zip(labels, arm_indices, strict=True)}


def _build_draw_notes(
    program: Program,
    unit: str,
    all_assignments: Sequence[Assignment],
    labels: Mapping[str, str | None],
) -> list[str]:
    """Return notes on pooled units, singleton strata and offices missing from the list."""
    notes = []
    if pooled := [member for member, label in labels.items() if label == POOLED_STRATUM]:
        notes.append(f"Each alone in a stratum, and so drawn together: {format_list(pooled, 10)}.")
    sizes = Counter(assignment.stratum for assignment in all_assignments)
    if singletons := [member for member, label in labels.items() if label and sizes[label] == 1]:
        notes.append(
            f"{singletons[0]} is alone in its stratum. It is compared with nobody until a later "
            "draw adds to that stratum."
        )
    if unit == "office":
        assigned_keys = {normalize_name(assignment.member) for assignment in all_assignments}
        if unlisted := [
            office for office in program.offices if normalize_name(office) not in assigned_keys
        ]:
            notes.append(
                f"Not on the list, and drawn at their first case: {format_list(unlisted, 10)}."
            )
    return notes


def _build_size_warnings(
    program: Program, unit: str, all_assignments: Sequence[Assignment]
) -> list[str]:
    """Return a warning if the randomization test could never reach significance."""
    advised = [assignment for assignment in all_assignments if program.arms[assignment.arm].advice]
    explained = np.array([program.arms[assignment.arm].explains for assignment in advised])
    strata = np.unique([assignment.stratum or "" for assignment in advised], return_inverse=True)[1]
    if (
        advised
        and 1 < (assignment_count := count_assignments(explained, strata)) < _MIN_ASSIGNMENT_COUNT
    ):
        return [
            f"These {unit}s can be assigned in only {assignment_count} ways, too few for "
            f"confidence-by-overlap to rule out chance. Draw more {unit}s before the start."
        ]
    return []
