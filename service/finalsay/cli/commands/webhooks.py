"""`finalsay webhooks`."""

from datetime import datetime, timedelta
from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.output import (
    AsJson,
    ProgramName,
    print_json,
    print_line,
    print_stderr,
    print_table,
)
lazy from finalsay.app.service import open_service
lazy from finalsay.webhooks import subscriptions
lazy from finalsay.webhooks.subscriptions import (
    WebhookStatus,
    add_webhook,
    remove_webhook,
    resume_webhook,
    rotate_secret,
)

app = typer.Typer(help="Send a program's events to other systems.", no_args_is_help=True)

WebhookName = Annotated[str, typer.Argument(help="The webhook's id or address.")]


@app.command("add")
def add_receiver(
    program: ProgramName,
    url: Annotated[str, typer.Argument(help="The receiver: https://, or http:// on loopback.")],
    after: Annotated[
        str, typer.Option(help="Start after this cursor of the event feed; 0 sends all the past.")
    ] = "now",
    as_json: AsJson = False,
) -> None:
    """Add a receiver, and print its secret this once."""
    with open_service() as service:
        added = add_webhook(service.ledger, program, url, actor=get_cli_actor(), after=after)
    if as_json:
        print_json({"id": added.id, "program": program, "url": added.url, "secret": added.secret})
    else:
        print_stderr(
            f"Added the webhook {added.id}. Give the receiver this secret; it is not shown again."
        )
        print_line(added.secret)


@app.command("list")
def list_webhooks(
    program: Annotated[str | None, typer.Argument(help="By default, every program.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how far behind each is, and its last error."""
    with open_service() as service:
        statuses = subscriptions.list_webhooks(service.ledger, program)
    if as_json:
        print_json(statuses)
    elif statuses:
        print_table(
            ["id", "program", "address", "behind", "state", "last error"],
            map(_format_status_row, statuses),
        )
    else:
        print_line("There are no webhooks. Add one with `finalsay webhooks add PROGRAM URL`.")


@app.command("remove")
def remove_receiver(webhook: WebhookName, as_json: AsJson = False) -> None:
    """Stop sending to a receiver, and delete its secret."""
    with open_service() as service:
        removed = remove_webhook(service.ledger, webhook, actor=get_cli_actor())
    if as_json:
        print_json(removed)
    else:
        print_line(
            f"Removed the webhook {removed.id}. To go on from where it stopped, add one with "
            f"--after {removed.cursor}"
        )


@app.command("rotate")
def rotate_receiver_secret(
    webhook: WebhookName,
    overlap_hours: Annotated[
        int, typer.Option(min=0, max=720, help="How long the old secret also signs.")
    ] = 24,
    as_json: AsJson = False,
) -> None:
    """Replace a receiver's secret, and print the new one this once."""
    with open_service() as service:
        overlap = timedelta(hours=overlap_hours)
        rotated = rotate_secret(service.ledger, webhook, overlap, actor=get_cli_actor())
    if as_json:
        print_json({"id": rotated.id, "secret": rotated.secret, "overlap_hours": overlap_hours})
    else:
        print_stderr(
            f"Give the receiver of {rotated.id} this secret; it is not shown again. "
            f"The old one stops signing {f'in {overlap_hours} h' if overlap else 'now'}."
        )
        print_line(rotated.secret)


@app.command("resume")
def resume_receiver(webhook: WebhookName, as_json: AsJson = False) -> None:
    """Send again now, after a pause or a failure."""
    with open_service() as service:
        resumed = resume_webhook(service.ledger, webhook)
    if as_json:
        print_json(resumed)
    else:
        print_line(f"Resumed the webhook {resumed.id}. Events waiting: {resumed.behind}.")


def _format_status_row(status: WebhookStatus) -> list[object]:
    if status.paused:
        state = f"Paused. {status.paused}"
    elif status.failures:
        state = f"Failing. Tries so far: {status.failures}."
        state += f" Next at {_format_timestamp(status.next_try_at)}." if status.next_try_at else ""
    else:
        state = "Waiting for a server to send." if status.behind else "Up to date."
    since = f" since {_format_timestamp(status.waiting_since)}" if status.waiting_since else ""
    error = (
        status.last_error_at and f"{_format_timestamp(status.last_error_at)}: {status.last_error}"
    )
    return [status.id, status.program, status.url, f"{status.behind}{since}", state, error]


def _format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M:%S} UTC"
