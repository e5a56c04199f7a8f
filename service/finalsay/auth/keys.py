"""API keys, stored as entries of the service chain so that `finalsay verify` covers them."""

import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256

from finalsay.auth.entries import KeyBody, RevocationBody
from finalsay.auth.roles import Identity, Role
from finalsay.errors import InvalidInput, NotAuthenticated, NotFound, format_suggestion
from finalsay.i18n import N_
from finalsay.ledger.entry import SERVICE_CHAIN, Entry, from_micros, to_micros
from finalsay.ledger.state_cache import StateCache
from finalsay.ledger.store import Ledger
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name

KEY_PREFIX = "fs_"
_ID_LENGTH = 12
_OFFICE_SCOPED_ROLES = (Role.COUNSELOR, Role.SUPERVISOR)


@dataclass(frozen=True)
class ApiKey:
    """A stored API key. Only the SHA-256 `digest` of the secret is kept."""

    identity: Identity
    digest: str = field(repr=False)
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None = None


class KeyRepository:
    """Creates, revokes and authenticates API keys, with an in-memory cache of the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._key_cache: StateCache[dict[str, ApiKey]] = StateCache(
            ledger,
            SERVICE_CHAIN,
            (EntryKind.KEY, EntryKind.REVOCATION),
            lambda _: {},
            _apply_key_entries,
        )

    def create_key(
        self,
        name: str,
        role: Role,
        *,
        actor: str,
        program: str | None = None,
        office: str | None = None,
        expires_at: datetime | None = None,
    ) -> str:
        """Record a new API key and return its secret, which cannot be recovered later.

        Args:
            actor: The actor recorded in the ledger.
            program: The only program that the key may access, or None for all programs.
            office: The only office in which a counselor or supervisor key may act.
        """
        if not is_valid_name(name):
            raise InvalidInput("A key's name is 1 to 200 printable characters.", "name")
        if office is not None and not (is_valid_name(office) and role in _OFFICE_SCOPED_ROLES):
            message = (
                "Only a counselor's key or a supervisor's has an office, of 1 to 200 printable "
                "characters."
            )
            raise InvalidInput(message, "office")
        if program is not None:
            self._ledger.read_head(program)
        key = KEY_PREFIX + secrets.token_hex(24)
        body = KeyBody(
            by=actor,
            id=hash_credential(key)[:_ID_LENGTH],
            name=name,
            role=role,
            program=program,
            office=office,
            digest=hash_credential(key),
            expires_at=to_micros(expires_at) if expires_at else None,
        )
        with self._ledger.open_transaction(SERVICE_CHAIN) as transaction:
            transaction.append_record(EntryKind.KEY, body, slot=f"key/{body['id']}")
        return key

    def revoke_key(self, name_or_id: str, *, actor: str) -> ApiKey:
        """Revoke the active key with this name or id, and return it.

        Raises:
            NotFound: If no active key matches `name_or_id`.
            InvalidInput: If several active keys have that name.
        """
        active_keys = [key for key in self.list_keys() if key.revoked_at is None]
        epoch = self._ledger.rollback_detector.epoch
        matches = [key for key in active_keys if name_or_id in (key.identity.id, key.identity.name)]
        if not matches:
            hint = format_suggestion(name_or_id, (key.identity.name for key in active_keys))
            raise NotFound(f"No live key has the name or id '{name_or_id}'.{hint}")
        if len(matches) > 1:
            ids = ", ".join(key.identity.id for key in matches)
            raise InvalidInput(f"Several keys are named '{name_or_id}'. Give an id: {ids}.")
        key_id = matches[0].identity.id
        with self._ledger.open_transaction(SERVICE_CHAIN) as transaction:
            self._ledger.rollback_detector.require_epoch(epoch)
            transaction.append_record(EntryKind.REVOCATION, RevocationBody(by=actor, id=key_id))
        return self._key_cache.load_current_state()[key_id]

    def list_keys(self) -> list[ApiKey]:
        """Return every key in order of creation, including revoked and expired keys."""
        return list(self._key_cache.load_current_state().values())

    def find_counselor_office(self, name: str, program: str) -> str | None:
        """Return the office of the counselor's keys for `program`, if they name exactly one."""
        offices = {
            key.identity.office
            for key in self._key_cache.get_cached_state().values()
            if key.identity.office
            and key.revoked_at is None
            and Role.COUNSELOR in key.identity.roles
            and is_same_name(key.identity.name, name)
            and key.identity.can_access_program(program)
        }
        return offices.pop() if len(offices) == 1 else None

    def authenticate(self, key: str) -> Identity:
        """Return the identity of `key` after refreshing the cache, or raise NotAuthenticated."""
        return self._require_valid_key(_find_key(self._key_cache.load_current_state(), key))

    def authenticate_from_cache(self, key: str) -> Identity | None:
        """Authenticate `key` without blocking. Return None if a database read is required."""
        cached_key = (
            None
            if self._key_cache.should_refresh()
            else _find_key(self._key_cache.get_cached_state(), key)
        )
        return self._require_valid_key(cached_key) if cached_key else None

    def get_identity(self, key_id: str) -> Identity:
        """Return the identity of `key_id`, for a session that was opened with that key."""
        cached_key = (
            None
            if self._key_cache.should_refresh()
            else self._key_cache.get_cached_state().get(key_id)
        )
        return self._require_valid_key(
            cached_key or self._key_cache.load_current_state().get(key_id)
        )

    def _require_valid_key(self, key: ApiKey | None) -> Identity:
        """Return the key's identity, or raise NotAuthenticated if it is not valid now."""
        if key is None:
            raise NotAuthenticated(N_("The key is not known."))
        if key.revoked_at:
            raise NotAuthenticated(N_("The key was revoked."))
        if key.expires_at and key.expires_at <= self._ledger.clock():
            raise NotAuthenticated(N_("The key has expired."))
        return key.identity


def is_valid_name(text: str) -> bool:
    """Return whether `text` is 1 to 200 printable characters without surrounding whitespace."""
    return 0 < len(text) <= 200 and text.isprintable() and text == text.strip()


def hash_credential(credential: str) -> str:
    """Return the hexadecimal SHA-256 digest of an API key or token."""
    # Keys are 192 random bits, so a fast hash is enough.
    return sha256(credential.encode(errors="replace")).hexdigest()


def _find_key(keys: dict[str, ApiKey], key: str) -> ApiKey | None:
    """Return the stored key whose digest matches `key`, comparing in constant time."""
    digest = hash_credential(key)
    candidate = keys.get(digest[:_ID_LENGTH])
    return candidate if candidate and hmac.compare_digest(candidate.digest, digest) else None


def _apply_key_entries(
    previous_keys: dict[str, ApiKey], new_entries: Sequence[Entry]
) -> dict[str, ApiKey]:
    """Return a copy of `previous_keys` with the creations and revocations applied."""
    keys = dict(previous_keys)
    for entry in new_entries:
        body = entry.read_body()
        if entry.kind == EntryKind.REVOCATION:
            keys[body["id"]] = replace(keys[body["id"]], revoked_at=entry.time)
            continue
        roles = frozenset([Role(body["role"])])
        keys[body["id"]] = ApiKey(
            Identity(body["id"], body["name"], roles, body["program"], body.get("office")),
            body["digest"],
            entry.time,
            from_micros(body["expires_at"]) if body["expires_at"] else None,
        )
    return keys
