"""API views of programs, and the office and counselor names that they know."""

from finalsay.auth.roles import Identity
from finalsay.cases.context import DecisionContext
from finalsay.i18n.localized_text import PLAIN_TEXT_CONTEXT
from finalsay.registry.names import NameKind
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.schemas.fields import normalize_name
from finalsay.schemas.programs import ProgramInfo


def describe_program(state: ProgramState) -> ProgramInfo:
    """Return the program's current version as the API presents it."""
    program = state.program
    fields = program.model_dump(mode="json", context=PLAIN_TEXT_CONTEXT)
    source = fields.pop("model")["source"]
    for name, feature in fields["features"].items():
        feature["label"] = program.get_feature_label(name)
    return ProgramInfo(
        **fields,
        version=state.version,
        office_required=program.assigns_arms_by_office,
        model=state.active if source == "hosted" else None,
        model_source=source,
        suspended=state.suspended,
    )


def describe_visible_programs(registry: Registry, identity: Identity) -> list[ProgramInfo]:
    """Return the programs that `identity` may access."""
    names = registry.ledger.list_programs()
    return [
        describe_program(registry.load_state(name))
        for name in names
        if identity.can_access_program(name)
    ]


def list_known_names(context: DecisionContext, program_name: str, unit: NameKind) -> list[str]:
    """Return the sorted office or counselor names for a form's options.

    If the program declares its offices, only those are returned.
    """
    program = context.registry.get_cached_state(program_name).program
    names = context.registry.get_name_directory(program_name)
    if unit == "office" and program.offices:
        return program.offices
    with context.ledger.open_repository(program_name) as repository:
        names.refresh(repository)
    candidates = names.list_names(unit)
    if program.experiment and program.experiment.unit == unit:
        candidates += [member for arm in program.arms.values() for member in arm.members]
    return [name for _, name in sorted({normalize_name(name): name for name in candidates}.items())]
