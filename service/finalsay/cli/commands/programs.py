"""`finalsay programs`."""

from finalsay.cli.output import AsJson, print_json, print_table
lazy from finalsay.app.service import open_service
lazy from finalsay.cases.programs import describe_program


def list_all_programs(as_json: AsJson = False) -> None:
    """List the programs."""
    with open_service() as service:
        descriptions = [
            describe_program(service.registry.load_state(name))
            for name in service.ledger.list_programs()
        ]
    if as_json:
        print_json(descriptions)
        return
    print_table(
        ["program", "version", "levels", "grants", "overrides", "model"],
        (
            [
                program.name,
                program.version,
                ", ".join(program.levels),
                ", ".join(program.grants),
                program.policy.overrides,
                f"{program.model or 'none'}{' (suspended)' if program.suspended else ''}",
            ]
            for program in descriptions
        ),
    )
