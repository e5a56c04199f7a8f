"""Add, list, rotate, resume and remove webhooks. Only the CLI calls this module."""

from base64 import b64encode
from dataclasses import dataclass
from datetime import datetime, timedelta
from secrets import token_bytes, token_hex

import httpx

from finalsay.cases.feed import FEED_EVENT_TYPES, NOW_CURSOR, get_cursor_at, resolve_cursor
from finalsay.errors import Conflict, InvalidInput, NotFound
from finalsay.ledger.entry import SERVICE_CHAIN, from_micros, to_micros
from finalsay.ledger.kind_queries import count_entries_of_kinds, list_first_of_kinds
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.schemas.entry_kinds import ActorBody, EntryKind
from finalsay.settings import validate_secure_url
from finalsay.webhooks.entries import WebhookBody, WebhookRotationBody
from finalsay.webhooks.repository import (
    Webhook,
    delete_webhook,
    insert_webhook,
    list_all_webhooks,
    unpause_webhook,
    update_secrets,
)

MAX_URL_LENGTH = 2000
MAX_WEBHOOK_COUNT = 100


@dataclass(frozen=True)
class WebhookStatus:
    """A webhook's delivery state, without its secret."""

    id: str
    program: str
    url: str
    cursor: str
    behind: int
    """The number of undelivered events."""
    waiting_since: datetime | None
    failures: int
    last_error: str | None
    last_error_at: datetime | None
    next_try_at: datetime | None
    paused: str | None


def parse_webhook_url(url: str) -> httpx.URL:
    """Parse and validate `url` as the sender will read it, without any network access.

    Raises:
        InvalidInput: If `url` is malformed, has credentials, or is plain HTTP to a remote host.
    """
    if len(url) > MAX_URL_LENGTH:
        raise InvalidInput(f"The address is longer than {MAX_URL_LENGTH} characters.", "url")
    try:
        parsed_url = httpx.URL(url)
        if any(map(str.isspace, url)):
            raise ValueError("it has a space")
        if not parsed_url.host:
            raise ValueError("it names no host")
        if parsed_url.port is not None and not 0 < parsed_url.port < 2**16:
            raise ValueError("there is no such port")
        if parsed_url.userinfo:
            raise ValueError("it must not hold a user name or password")
        validate_secure_url(str(parsed_url))
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidInput(
            f"That is not an address for a webhook: {str(error).rstrip('.')}. Use "
            "https://HOST/PATH. Plain http:// is only for localhost, 127.0.0.1 and [::1].",
            "url",
        ) from None
    return parsed_url


def add_webhook(
    ledger: Ledger, program: str, url: str, *, actor: str, after: str = NOW_CURSOR
) -> Webhook:
    """Subscribe `url` to the events of `program` after the cursor `after`, with a new secret.

    Raises:
        Conflict: If `program` already sends to `url`, or the service has the maximum number of
            webhooks.
    """
    parsed_url = parse_webhook_url(url)
    head_position, _ = ledger.read_head(program)
    if program == SERVICE_CHAIN:
        raise NotFound(f"There is no program {program!r}.", "program")
    with ledger.open_repository(program) as repository:
        position = resolve_cursor(repository, after, head_position)
    webhook = Webhook(f"wh_{token_hex(4)}", program, str(parsed_url), _generate_secret(), position)
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        existing_webhooks = list_all_webhooks(transaction.repository.connection)
        for existing in existing_webhooks:
            if (existing.program, existing.url) == (program, webhook.url):
                raise Conflict(
                    f"{program} already sends to that address. For a new secret, run: "
                    f"finalsay webhooks rotate {existing.id}"
                )
        if len(existing_webhooks) >= MAX_WEBHOOK_COUNT:
            raise Conflict(f"A service has at most {MAX_WEBHOOK_COUNT} webhooks. Remove one first.")
        insert_webhook(transaction.repository.connection, webhook)
        # A path or a query can hold the receiver's own token, so the chain gets only the host.
        body = WebhookBody(
            by=actor, id=webhook.id, program=program, host=parsed_url.host, digest=webhook.digest
        )
        transaction.append_record(EntryKind.WEBHOOK, body)
    return webhook


def list_webhooks(ledger: Ledger, program: str | None = None) -> list[WebhookStatus]:
    """Return the status of the webhooks of `program`, or of all programs if it is None."""
    if program is not None:
        ledger.read_head(program)
    with ledger.database.open_connection() as connection:
        webhooks = list_all_webhooks(connection)
    return [
        _build_status(ledger, webhook) for webhook in webhooks if program in (None, webhook.program)
    ]


def remove_webhook(ledger: Ledger, id_or_url: str, *, actor: str) -> WebhookStatus:
    """Delete a webhook, log the removal, and return its final status."""
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        webhook = _find_webhook(transaction, id_or_url)
        delete_webhook(transaction.repository.connection, webhook.id)
        for entry in transaction.list_by_kinds([EntryKind.WEBHOOK]):
            if entry.read_body()["id"] == webhook.id:
                transaction.append_record(
                    EntryKind.WEBHOOK_REMOVAL, ActorBody(by=actor), parent=entry.position
                )
    return _build_status(ledger, webhook)


def rotate_secret(ledger: Ledger, id_or_url: str, overlap: timedelta, *, actor: str) -> Webhook:
    """Give a webhook a new secret. The current one also signs deliveries for `overlap`."""
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        webhook = _find_webhook(transaction, id_or_url)
        rotated = webhook._replace(
            secret=_generate_secret(),
            previous_secret=webhook.secret if overlap else None,
            previous_secret_expires_at=to_micros(transaction.now + overlap) if overlap else None,
        )
        update_secrets(transaction.repository.connection, rotated)
        body = WebhookRotationBody(by=actor, id=rotated.id, digest=rotated.digest)
        transaction.append_record(EntryKind.WEBHOOK_ROTATION, body)
    return rotated


def resume_webhook(ledger: Ledger, id_or_url: str) -> WebhookStatus:
    """Clear a webhook's pause and backoff, and return its status."""
    with ledger.open_transaction(SERVICE_CHAIN) as transaction:
        unpause_webhook(transaction.repository.connection, _find_webhook(transaction, id_or_url).id)
        webhook = _find_webhook(transaction, id_or_url)
    return _build_status(ledger, webhook)


def _generate_secret() -> str:
    return f"whsec_{b64encode(token_bytes(32)).decode()}"


def _find_webhook(transaction: Transaction, id_or_url: str) -> Webhook:
    """Return the only webhook whose id or URL is `id_or_url`."""
    webhooks = list_all_webhooks(transaction.repository.connection)
    matches = [webhook for webhook in webhooks if id_or_url in (webhook.id, webhook.url)]
    if not matches:
        raise NotFound("No webhook has that id or address. See `finalsay webhooks list`.")
    if len(matches) > 1:
        ids = ", ".join(f"{webhook.id} ({webhook.program})" for webhook in matches)
        raise Conflict(f"Several webhooks have that address. Give one of the ids: {ids}.")
    return matches[0]


def _build_status(ledger: Ledger, webhook: Webhook) -> WebhookStatus:
    head_position, _ = ledger.read_head(webhook.program)
    is_backing_off = webhook.failures and not (webhook.sender or webhook.paused)
    with ledger.open_repository(webhook.program) as repository:
        oldest = list_first_of_kinds(
            repository, FEED_EVENT_TYPES, webhook.position, head_position, 1
        )
        return WebhookStatus(
            id=webhook.id,
            program=webhook.program,
            url=webhook.url,
            cursor=get_cursor_at(repository, webhook.position),
            behind=count_entries_of_kinds(repository, FEED_EVENT_TYPES, webhook.position),
            waiting_since=oldest[0].time if oldest else None,
            failures=webhook.failures,
            last_error=webhook.last_error,
            last_error_at=from_micros(webhook.last_error_at) if webhook.last_error_at else None,
            next_try_at=from_micros(webhook.due_at) if is_backing_off else None,
            paused=webhook.paused,
        )
