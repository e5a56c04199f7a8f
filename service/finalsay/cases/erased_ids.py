"""Keyed hashes of erased case ids, which stop an import from recreating an erased case."""

import hmac
import re

from finalsay.cases.queries import get_case_ids
from finalsay.ledger.repository import EntryRepository, read_secrets

ZERO_PADDED_ID_PATTERN = r"^0+([0-9]+)$"
"""Matches a numeric id with leading zeros, which spreadsheets strip on saving."""


class IdHasher:
    """Hashes case ids with a per-program key that is derived from the database's signing secret."""

    def __init__(self, repository: EntryRepository) -> None:
        secret = read_secrets(repository.connection)["signing"]
        self._key = hmac.digest(secret, f"erased ids/{repository.program}".encode(), "sha256")

    def __call__(self, case_id: str) -> str:
        return hmac.digest(self._key, case_id.encode(), "sha256")[:16].hex()


def compute_id_hashes(
    repository: EntryRepository, case_refs: list[str]
) -> dict[str, dict[str, str]]:
    """Return the id hash fields of `ErasureBody` for each case reference."""
    hash_id, hashes = IdHasher(repository), {}
    for ref, case_id in get_case_ids(repository, case_refs).items():
        hashes[ref] = {"id_hash": hash_id(case_id.strip())}
        if padded := re.match(ZERO_PADDED_ID_PATTERN, case_id.strip()):
            hashes[ref]["unpadded_hash"] = hash_id(padded[1])
    return hashes
