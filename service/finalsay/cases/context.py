"""The dependencies of the case use cases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate

from finalsay.auth.keys import KeyRepository
from finalsay.auth.roles import Caller
from finalsay.ledger.secrets import Secrets
from finalsay.ledger.store import Ledger
from finalsay.registry.registry import Registry


@dataclass(frozen=True)
class DecisionContext:
    """The ledger, the registry, the keys and the secrets, which a database restore reloads."""

    ledger: Ledger
    registry: Registry
    keys: KeyRepository
    read_secrets: Callable[[], Secrets]

    @property
    def secrets(self) -> Secrets:
        return self.read_secrets()


type UseCase[**P, T] = Callable[Concatenate[DecisionContext, Caller, str, P], T]
"""A function whose first parameters are the context, the caller and the program name."""
