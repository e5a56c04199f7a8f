"""Deliver webhooks on a thread with its own event loop, so that no request waits for a receiver."""

import asyncio
import logging
import threading

from finalsay.cases.feed import FEED_EVENT_TYPES
from finalsay.errors import StoreUnavailable
from finalsay.ledger.kind_queries import has_entries_of_kinds
from finalsay.ledger.repository import EntryRepository
from finalsay.ledger.store import Ledger
from finalsay.webhooks.repository import list_due_webhooks

# A server without webhooks never loads an HTTP client.
lazy from finalsay.webhooks.delivery import deliver_batch

POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


class WebhookSender:
    """Polls for pending events. Every worker runs one, and leases coordinate them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._stop_event = threading.Event()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._poll_until_stopped()), name="webhooks", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Stop polling, and wait until in-flight requests finish and their progress is saved."""
        self._stop_event.set()
        self._thread.join()

    async def _poll_until_stopped(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        while not await asyncio.to_thread(self._stop_event.wait, POLL_SECONDS):
            tasks = {webhook_id: task for webhook_id, task in tasks.items() if not task.done()}
            try:
                for webhook_id in (
                    await asyncio.to_thread(self._find_pending_webhook_ids) - tasks.keys()
                ):
                    tasks[webhook_id] = asyncio.create_task(
                        self._deliver_pending_events(webhook_id)
                    )
            except Exception as error:
                _log_failure(error)
        await asyncio.gather(*tasks.values())

    def _find_pending_webhook_ids(self) -> set[str]:
        """Return the ids of due webhooks with undelivered events.

        It only reads, so idling is cheap.
        """
        with self._ledger.database.open_connection() as connection:
            return {
                webhook.id
                for webhook in list_due_webhooks(connection)
                if has_entries_of_kinds(
                    EntryRepository(connection, webhook.program), FEED_EVENT_TYPES, webhook.position
                )
            }

    async def _deliver_pending_events(self, webhook_id: str) -> None:
        try:
            while not self._stop_event.is_set():
                if not await deliver_batch(self._ledger, webhook_id, self._stop_event):
                    break
        except Exception as error:
            _log_failure(error)


def _log_failure(error: Exception) -> None:
    """Log `error`, unless it is a database outage, which the health probes already report."""
    if not isinstance(error, StoreUnavailable):
        _log.error("Sending webhooks failed.", exc_info=error)
