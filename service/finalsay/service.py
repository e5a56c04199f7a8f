"""The dependencies that jobs and entry points share. `finalsay.app.service` constructs them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from finalsay.auth.keys import KeyRepository
from finalsay.cases.context import DecisionContext
from finalsay.ledger.store import Ledger
from finalsay.registry.registry import Registry
from finalsay.settings import Settings
lazy from finalsay.audits.reader import DatasetReader


@dataclass(frozen=True)
class Service:
    """An open database and the components built on it. Exiting it closes the database."""

    settings: Settings
    ledger: Ledger
    registry: Registry
    keys: KeyRepository
    decisions: DecisionContext

    @cached_property
    def datasets(self) -> DatasetReader:
        """The reader of the columnar projection, created on first use to keep start-up fast."""
        return DatasetReader(self.ledger, self.registry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.database.close()
