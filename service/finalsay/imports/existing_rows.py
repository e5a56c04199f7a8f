"""Read the ledger's existing data on the cases of a file, as frames."""

from collections.abc import Sequence

import polars as pl

from finalsay.analytics.events import read_case_events
from finalsay.cases.erased_ids import ZERO_PADDED_ID_PATTERN
from finalsay.cases.release_0_1 import load_padded_ids
from finalsay.ledger.bulk_reads import CASE_BATCH_SIZE, iter_batches
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import CASE_OPENING_KINDS

_COMPARED_KEYS = (
    "model_level",
    "model_probability",
    "final_level",
    "decided_at",
    "outcome",
)


def strip_leading_zeros(column_name: str) -> pl.Expr:
    """Return an expression that strips leading zeros from numeric ids, as a spreadsheet does."""
    return pl.col(column_name).str.replace(ZERO_PADDED_ID_PATTERN, "${1}")


def _build_case_frame(id_ref_pairs: Sequence[Sequence[str | None]]) -> pl.DataFrame:
    return pl.DataFrame(id_ref_pairs, {"case_id": pl.String, "ref": pl.String}, orient="row")


def find_existing_cases(repository: EntryRepository, case_ids: pl.Series) -> pl.DataFrame:
    """Return the `case_id` and `ref` of each of `case_ids` that exists in the ledger."""
    if repository.find_first_position(CASE_OPENING_KINDS) is None:
        return _build_case_frame([])
    frames = (
        _build_case_frame(list(repository.get_case_refs(batch.to_list()).items()))
        for batch in iter_batches(case_ids.unique(), CASE_BATCH_SIZE)
    )
    return pl.concat([_build_case_frame([]), *frames])


def restore_untrimmed_ids(repository: EntryRepository, case_ids: pl.Series) -> pl.Series:
    """Replace each trimmed id with the untrimmed form that release 0.1.0 stored, if any."""
    untrimmed_ids = load_padded_ids(repository)
    case_refs = repository.get_case_refs([*untrimmed_ids, *untrimmed_ids.values()])
    return case_ids.replace(
        {
            trimmed: untrimmed
            for trimmed, untrimmed in untrimmed_ids.items()
            if untrimmed in case_refs and trimmed not in case_refs
        }
    )


def find_zero_padded_cases(repository: EntryRepository, case_ids: pl.Series) -> pl.DataFrame:
    """Find existing cases whose ids match `case_ids` once their leading zeros are stripped.

    Return the columns of `find_existing_cases`, with the stored id as `padded`.
    """
    may_have_lost_zeros = (
        case_ids.str.contains(r"^[0-9]+$").any() and not case_ids.str.contains(r"^0[0-9]").any()
    )
    cases = _build_case_frame(
        repository.list_case_ids_with_prefix("0") if may_have_lost_zeros else []
    )
    cases = cases.with_columns(strip_leading_zeros("case_id"), padded="case_id")
    cases = cases.unique("case_id", keep="none")
    return cases.filter(pl.col("case_id").is_in(case_ids.implode()))


def read_existing_events(repository: EntryRepository, case_refs: pl.Series) -> pl.DataFrame:
    """Return the active events of `case_refs`, in ledger order for each case.

    `counselor_key` is the counselor without leading zeros.
    """
    events = read_case_events(repository, case_refs, *_COMPARED_KEYS).rename({"case_ref": "ref"})
    return events.with_columns(counselor_key=strip_leading_zeros("counselor"))
