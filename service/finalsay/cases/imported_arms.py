"""Find the arm that imported rows put an office or a counselor in."""

from collections import defaultdict
from weakref import WeakKeyDictionary

from finalsay.cases.import_status import IMPORT_LIFECYCLE_KINDS, find_inactive_imports
from finalsay.cases.queries import list_imported_arms
from finalsay.ledger.repository import EntryRepository
from finalsay.schemas.fields import normalize_name

# Keyed by database engine, then by program and unit. The query scans every imported row, so its
# result is kept with the hash of the last import lifecycle entry that it covers.
_CACHE: WeakKeyDictionary[object, dict[tuple[str, str], tuple[str, dict[str, str]]]] = (
    WeakKeyDictionary()
)


def load_imported_arms(repository: EntryRepository, unit: str) -> dict[str, str]:
    """Map each normalized member of `unit` whose active imported rows name one arm to that arm."""
    lifecycles = repository.list_by_kinds(IMPORT_LIFECYCLE_KINDS)
    if not lifecycles:
        return {}
    cache, key = _CACHE.setdefault(repository.connection.engine, {}), (repository.program, unit)
    cached_hash, arm_by_member = cache.get(key, ("", {}))
    if cached_hash != lifecycles[-1].hash:
        inactive_imports = find_inactive_imports(lifecycles)
        arms_by_member = defaultdict(set)
        for import_id, member, arm in list_imported_arms(repository, unit):
            if member and arm and import_id not in inactive_imports:
                arms_by_member[normalize_name(member)].add(arm)
        arm_by_member = {name: min(arms) for name, arms in arms_by_member.items() if len(arms) == 1}
        cache[key] = lifecycles[-1].hash, arm_by_member
    return arm_by_member
