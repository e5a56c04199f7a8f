"""Iterables that page through the event feed and the training feed, and track a cursor."""

from collections.abc import Iterator, Mapping
from typing import Any

from finalsay.client.transport import Transport
from finalsay.schemas.events import EventPage, FeedEvent
from finalsay.schemas.fields import MAX_PAGE_SIZE
from finalsay.schemas.training import TrainingPage, TrainingRow


class Events:
    """The events after a cursor. Iterate again later to get only what is new."""

    def __init__(self, transport: Transport, path: str, after: str | None) -> None:
        self._transport, self._path = transport, path
        self.cursor = after
        """Advances past an event only when the next is requested, so a failed one is repeated."""

    def __iter__(self) -> Iterator[FeedEvent]:
        has_more = True
        while has_more:
            query = {"after": self.cursor, "limit": MAX_PAGE_SIZE}
            page = self._transport.request_model(EventPage, "GET", self._path, query=query)
            for event in page.items:
                yield event
                self.cursor = event.id
            self.cursor, has_more = page.next, page.has_more


class TrainingData:
    """The rows that changed after a cursor. Store `cursor` to resume from there later."""

    def __init__(
        self, transport: Transport, path: str, after: str | None, query: Mapping[str, Any]
    ) -> None:
        self._transport, self._path, self._query = transport, path, query
        self.cursor = after
        """Advances only after a whole page is consumed, so stopping early skips no row."""

    def __iter__(self) -> Iterator[TrainingRow]:
        has_more = True
        while has_more:
            query = {**self._query, "after": self.cursor}
            page = self._transport.request_model(TrainingPage, "GET", self._path, query=query)
            yield from page.items
            self.cursor, has_more = page.next, page.has_more
