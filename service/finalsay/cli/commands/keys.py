"""`finalsay keys`."""

from datetime import timedelta
from typing import Annotated, Any

import typer

from finalsay.auth.roles import Role
from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import AsJson, print_json, print_line, print_table
lazy from finalsay.app.service import open_service
lazy from finalsay.auth.keys import ApiKey

app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


@app.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="Who holds it. For a counselor, their id.")],
    role: Annotated[Role, typer.Option(case_sensitive=False, help="What the key may do.")],
    program: Annotated[str | None, typer.Option(help="Limit the key to one program.")] = None,
    office: Annotated[
        str | None, typer.Option(help="Limit a counselor's or a supervisor's key to one office.")
    ] = None,
    expires_in_days: Annotated[
        float | None, typer.Option(min=0, max=36_500, help="By default, never.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key. It is shown this once; only its hash is stored."""
    with open_service(create=True) as service:
        expires_at = None
        if expires_in_days is not None:
            expires_at = service.ledger.clock() + timedelta(days=expires_in_days)
        key = service.keys.create_key(
            name, role, actor=get_cli_actor(), program=program, office=office, expires_at=expires_at
        )
    if as_json:
        print_json({"key": key})
    else:
        print_line(key)


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with open_service() as service:
        keys = [_serialize_key(key) for key in service.keys.list_keys()]
    if as_json:
        print_json(keys)
        return
    headers = ["id", "name", "role", "program", "office", "created", "expires", "revoked"]
    print_table(headers, (list(key.values()) for key in keys))


@app.command("revoke")
def revoke_key(
    name: Annotated[str, typer.Argument(help="The key's name or id.")], as_json: AsJson = False
) -> None:
    """Revoke a key. Every worker refuses it within a second."""
    with open_service() as service:
        key = service.keys.revoke_key(name, actor=get_cli_actor())
    if as_json:
        print_json(_serialize_key(key))
    else:
        print_line(f"Revoked the key {key.identity.id} ({key.identity.name}).")


def _serialize_key(key: ApiKey) -> dict[str, Any]:
    """Return the key's metadata as JSON-compatible values."""
    times = {
        "created_at": key.created_at,
        "expires_at": key.expires_at,
        "revoked_at": key.revoked_at,
    }
    return {
        "id": key.identity.id,
        "name": key.identity.name,
        "role": ", ".join(key.identity.roles),
        "program": key.identity.program,
        "office": key.identity.office,
        **{name: time and time.isoformat(timespec="seconds") for name, time in times.items()},
    }
