"""Deliver a batch of events to a webhook, under a lease that excludes other workers."""

import asyncio
import logging
import random
import ssl
import time
from datetime import UTC, datetime
from functools import cache
from secrets import token_hex
from threading import Event

import httpx
import standardwebhooks

from finalsay.cases.feed import list_events_after
from finalsay.http_proxies import HTTP_CLIENT_ERRORS, find_proxy
from finalsay.ledger.store import Ledger
from finalsay.schemas.events import FeedEvent
from finalsay.webhooks.repository import DeliveryFailure, Webhook, acquire_lease, release_lease

# No request starts after BATCH_SECONDS or outlasts TIMEOUT_SECONDS, so all end within the lease.
BATCH_SECONDS = 3.0
TIMEOUT_SECONDS = 10.0
LEASE_SECONDS = 15.0
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 300.0
_MAX_BATCH_SIZE = 200
_MAX_RESPONSE_BYTES = 65_536

_log = logging.getLogger(__name__)


async def deliver_batch(ledger: Ledger, webhook_id: str, stop_event: Event) -> bool:
    """Lease the webhook, deliver pending events in order, and save the progress.

    Return True if the batch was full and none of it failed, so that more events may be pending.
    """
    deadline = time.monotonic() + BATCH_SECONDS
    database = ledger.database
    webhook = await asyncio.to_thread(
        acquire_lease, database, webhook_id, token_hex(8), LEASE_SECONDS
    )
    if webhook is None:
        return False
    last_delivered, failure = None, None
    try:
        pending_events = await asyncio.to_thread(
            list_events_after, ledger, webhook.program, webhook.position, _MAX_BATCH_SIZE
        )
        async with _create_client(webhook.url) as client:
            for entry, event in pending_events:
                if stop_event.is_set() or time.monotonic() > deadline:
                    break
                if failure := await _send_event(
                    client, webhook, event, 0 if last_delivered else webhook.failures
                ):
                    _log.warning("The webhook %s failed: %s", webhook.id, failure.error)
                    break
                last_delivered = entry.position, entry.hash
    except HTTP_CLIENT_ERRORS as exception:
        # The proxy or the certificates that the environment names are unusable.
        message = f"The proxy or certificate settings are unusable ({type(exception).__name__})."
        _log.error("The webhook %s failed: %s", webhook.id, message)
        failure = DeliveryFailure(message, compute_backoff_seconds(webhook.failures))
    finally:
        await asyncio.to_thread(release_lease, database, webhook, last_delivered, failure)
    return failure is None and len(pending_events) == _MAX_BATCH_SIZE


def compute_backoff_seconds(failure_count: int, retry_after: str = "") -> float:
    """Return the delay before a retry: exponential with jitter, and capped.

    Args:
        failure_count: The number of consecutive failures before this one.
        retry_after: The receiver's Retry-After header. Only a number of seconds is honored.
    """
    backoff_seconds = (
        INITIAL_BACKOFF_SECONDS * 2.0 ** min(failure_count, 20) * random.uniform(0.8, 1.2)
    )
    requested_seconds = (
        float(retry_after) if retry_after.isascii() and retry_after.isdigit() else 0.0
    )
    return min(max(backoff_seconds, requested_seconds), MAX_BACKOFF_SECONDS)


def _create_client(url: str) -> httpx.AsyncClient:
    transport = httpx.AsyncHTTPTransport(verify=_load_ssl_context(), proxy=find_proxy(url))
    return httpx.AsyncClient(transport=transport, follow_redirects=False, timeout=None)


@cache
def _load_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _send_event(
    client: httpx.AsyncClient, webhook: Webhook, event: FeedEvent, failure_count: int
) -> DeliveryFailure | None:
    """Sign and POST `event`. Return None on a 2xx response, and the failure otherwise."""
    body, now = event.model_dump_json(), datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": "finalsay",
        "webhook-id": event.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(
            standardwebhooks.Webhook(secret).sign(event.id, now, body)
            for secret in webhook.list_signing_secrets(now)
        ),
    }
    try:
        # httpx's timeouts restart with every byte received, so they do not bound the request.
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            # Drain the body so that the connection can be reused.
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _MAX_RESPONSE_BYTES:
                    break
    except TimeoutError:
        return DeliveryFailure(
            f"No answer within {TIMEOUT_SECONDS:g} seconds.", compute_backoff_seconds(failure_count)
        )
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as exception:
        return DeliveryFailure(
            _describe_connection_error(exception), compute_backoff_seconds(failure_count)
        )
    if response.is_success:
        return None
    message = f"The receiver answered {response.status_code}."
    if response.is_redirect:
        message += " Redirects are not followed."
    pause_reason = (
        "The receiver answered 410 Gone." if response.status_code == httpx.codes.GONE else None
    )
    return DeliveryFailure(
        message,
        compute_backoff_seconds(failure_count, response.headers.get("retry-after", "")),
        pause_reason,
    )


def _describe_connection_error(error: BaseException) -> str:
    """Describe `error` without its message, which can contain the URL or the receiver's text."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "The receiver's certificate is not trusted, has expired or is for another name."
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx.ConnectError):
        return "Could not connect. Check the host and the port, and that the receiver is running."
    return f"The connection failed ({type(error).__name__})."
