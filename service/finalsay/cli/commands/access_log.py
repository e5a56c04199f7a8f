"""`finalsay access-log`."""

from finalsay.cli.output import AsJson, ProgramName, print_json, print_line, print_table
lazy from finalsay.app.service import open_service
lazy from finalsay.auth.access_log import list_access_records


def print_access_log(program: ProgramName, as_json: AsJson = False) -> None:
    """List who read rows, reports or figures by counselor."""
    with open_service() as service:
        service.registry.load_state(program)
        accesses = list_access_records(service.ledger, program)
    if as_json:
        print_json([access._asdict() for access in accesses])
    elif not accesses:
        print_line(f"Nobody has read the rows of {program}, its report, or figures by counselor.")
    else:
        print_table(
            ["time (UTC)", "by", "read", "parameters", "rows"],
            (
                [
                    f"{access.at:%Y-%m-%d %H:%M:%S}",
                    access.by,
                    access.what,
                    _format_parameters(access.parameters),
                    access.rows,
                ]
                for access in accesses
            ),
        )


def _format_parameters(parameters: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items())
