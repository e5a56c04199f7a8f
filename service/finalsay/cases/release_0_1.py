"""Compatibility with release 0.1.0, which stored untrimmed case ids, and warnings as English."""

import re
from collections import Counter
from weakref import WeakKeyDictionary

from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.input_warnings import InputWarning

_WARNING_PATTERN = r"The model never saw (.+?) = '(.*)', and scored it as missing\."
# Keyed by database engine, then by program. The query scans every assessment, and its result never
# changes, because new ids are always trimmed.
_PADDED_ID_CACHE: WeakKeyDictionary[object, dict[str, dict[str, str]]] = WeakKeyDictionary()


def load_padded_ids(repository: EntryRepository) -> dict[str, str]:
    """Map each trimmed id to its only untrimmed stored id. That case may since have been erased."""
    programs = _PADDED_ID_CACHE.setdefault(repository.connection.engine, {})
    if repository.program not in programs:
        untrimmed_ids = [
            str(case_id) for case_id in repository.list_untrimmed_case_ids(EntryKind.ASSESSMENT)
        ]
        spelling_counts = Counter(map(str.strip, untrimmed_ids))
        programs[repository.program] = {
            case_id.strip(): case_id
            for case_id in untrimmed_ids
            if spelling_counts[case_id.strip()] == 1
        }
    return programs[repository.program]


def parse_warning(sentence: str) -> InputWarning | None:
    """Convert a `sentence` that release 0.1.0 stored, or return None if it is not one."""
    match = re.fullmatch(_WARNING_PATTERN, sentence, re.DOTALL)
    if match is None:
        return None
    feature, value = match.groups()
    return InputWarning(code="unseen_value", feature=feature, value=value, handling="as_missing")
