"""Find the header row and match column names, ignoring case and punctuation."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

# The number of leading rows that are searched for the header.
MAX_HEADER_ROW = 50


def normalize_name(name: str) -> str:
    """Return a comparison key under which `Case ID`, `case_id` and `case.id` are equal."""
    return re.sub(r"[\s_.\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Header:
    """A candidate header row."""

    row: int
    """The one-based row number, or 0 if the format stores names separately."""
    names: list[str]
    match_count: int

    @property
    def score(self) -> tuple[int, int]:
        """The ranking key: matched names first, and then non-empty names."""
        return self.match_count, sum(map(bool, self.names))


def find_header(rows: Sequence[Sequence[str | None]], expected_columns: Collection[str]) -> Header:
    """Return the first of `rows` with the highest `Header.score`."""
    keys = {normalize_name(name) for name in expected_columns}
    candidates = []
    for row_number, row in enumerate(rows, start=1):
        names = [(cell or "").strip() for cell in row]
        match_count = len(keys & {normalize_name(name) for name in names if name})
        candidates.append(Header(row_number, names, match_count))
    return max(candidates, key=lambda header: header.score, default=Header(1, [], 0))


def locate_columns(names: Sequence[str], expected_columns: Collection[str]) -> dict[str, list[int]]:
    """Return the indices in `names` of each expected column that is present.

    An exact match takes precedence over a normalized one.
    """
    exact: dict[str, list[int]] = {}
    normalized: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name in expected_columns:
            exact.setdefault(name, []).append(index)
        elif name:
            normalized.setdefault(normalize_name(name), []).append(index)
    indices_by_name = {
        name: exact.get(name) or normalized.get(normalize_name(name), [])
        for name in expected_columns
    }
    return {name: indices for name, indices in indices_by_name.items() if indices}
