"""Read counselors' traits and answers for the audits, with an index in place of each name."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from finalsay.ledger.store import Ledger
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import normalize_name
from finalsay.schemas.surveys import QUESTIONS
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE

ANSWER_SCHEMA: dict[str, Any] = {
    "who": pl.Int64,
    "position": pl.Int64,
    "recorded_at": TIMESTAMP_DTYPE,
    # Null for an undated answer.
    "answered_at": TIMESTAMP_DTYPE,
    # An erased answer still ends a period.
    "erased": pl.Boolean,
    **dict.fromkeys(QUESTIONS, pl.Float64),
}


@dataclass(frozen=True)
class StaffRecords:
    """Counselors' traits and answers, keyed by counselor index."""

    counselor_indices: pl.Series
    """The counselor index of each of the dataset's rows."""
    traits: dict[int, dict[str, float | str]]
    """Each counselor's traits at the dataset's position."""
    answers: pl.DataFrame
    """The columns of `ANSWER_SCHEMA` in ledger order, including later and corrected answers."""


def read_staff_records(
    ledger: Ledger, program: str, counselors: pl.Series, as_of: int
) -> StaffRecords:
    """Read the traits and answers of `program`, indexed consistently with `counselors`.

    The result is never cached, so that no copy outlives an erasure.
    """
    with ledger.open_repository(program) as repository:
        entries = repository.list_by_kinds([EntryKind.TRAITS, EntryKind.ANSWER])
    key_by_name = {name: normalize_name(name) for name in counselors.drop_nulls().unique()}
    all_keys = sorted({*key_by_name.values(), *(str(entry.counselor) for entry in entries)})
    index_by_key: dict[str | None, int] = {key: index for index, key in enumerate(all_keys)}
    traits, answers = {}, []
    for entry in entries:
        counselor_index, body, details = (
            index_by_key[entry.counselor],
            entry.read_body(),
            entry.read_details(),
        )
        if entry.kind == EntryKind.TRAITS and entry.position <= as_of:
            traits[counselor_index] = details
        elif entry.kind == EntryKind.ANSWER and not body["skipped"]:
            values = (float(details[name]) if name in details else None for name in QUESTIONS)
            answers.append(
                (
                    counselor_index,
                    entry.position,
                    entry.at,
                    body["answered_at"],
                    entry.erased,
                    *values,
                )
            )
    index_by_name = {name: index_by_key[key] for name, key in key_by_name.items()}
    return StaffRecords(
        counselors.replace_strict(index_by_name, default=None, return_dtype=pl.Int64),
        traits,
        pl.DataFrame(answers, ANSWER_SCHEMA, orient="row"),
    )
