"""The known values of a program's groups, for form options."""

from collections import Counter

from finalsay.cases import queries
from finalsay.cases.context import DecisionContext
from finalsay.schemas.estimates import MISSING, SMALL_GROUPS

_RECENT_ASSESSMENT_COUNT = 300
# A rarer value may be a typo, or may identify one person.
_MIN_CASE_COUNT = 3


def list_known_group_values(context: DecisionContext, program_name: str) -> dict[str, list[str]]:
    """Return each group's values from the active model's card and from recent cases.

    Groups that are also features are omitted.
    """
    state = context.registry.get_cached_state(program_name)
    names = [name for name in state.program.groups if name not in state.program.features]
    if not names:
        return {}
    with context.ledger.open_repository(program_name) as repository:
        recent = next(
            queries.search_assessments(repository, 0, _RECENT_ASSESSMENT_COUNT, newest_first=True)
        )
        entries = repository.list_by_positions([position for position, _ in recent])
    groups_by_case = {entry.case_ref: entry.read_details().get("groups", {}) for entry in entries}
    card_values = state.parse_card(state.active).groups if state.active else {}
    values_by_group = {}
    for name in names:
        counts = Counter(groups.get(name) for groups in groups_by_case.values())
        common_values = {
            value for value, count in counts.items() if value and count >= _MIN_CASE_COUNT
        }
        values_by_group[name] = sorted(
            common_values.union(card_values.get(name, ())) - {MISSING, SMALL_GROUPS}
        )
    return values_by_group
