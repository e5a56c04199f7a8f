"""The names of the ledger's entry kinds, and the base of their JSON bodies.

The names share one enum because they share one column, and must be unique. Each kind's body is
declared by the package that owns it: in `cases.events`, or in that package's `entries` module.

Every later release must read the stored bodies, so keys can be added but never changed. Times are
microseconds since the Unix epoch. An entry with a `retry_key` also has `request` in its body.
"""

from enum import StrEnum
from typing import TypedDict


class EntryKind(StrEnum):
    """The `kind` column of an entry."""

    # The service chain.
    SECRET = "secret"
    ACCESS = "access"
    KEY = "key"
    REVOCATION = "revocation"
    SIGN_OUT = "sign_out"
    CHECK = "check"
    WEBHOOK = "webhook"
    WEBHOOK_ROTATION = "webhook_rotation"
    WEBHOOK_REMOVAL = "webhook_removal"
    # A program's configuration.
    VERSION = "version"
    MODEL = "model"
    PROMOTION = "promotion"
    SHADOW = "shadow"
    SUSPENSION = "suspension"
    ARM = "arm"
    # A case's history. These have a `case_ref`.
    ASSESSMENT = "assessment"
    SHOWN = "shown"
    INITIAL = "initial"
    DISSENT = "dissent"
    APPROVAL_REQUEST = "approval_request"
    ESCALATION = "escalation"
    DECISION = "decision"
    PROTECTION = "protection"
    WITHDRAWAL = "withdrawal"
    APPEAL = "appeal"
    RULING = "ruling"
    OUTCOME = "outcome"
    IMPORTED = "imported"
    READ = "read"
    ERASURE = "erasure"
    # Operations on many cases.
    IMPORT = "import"
    IMPORT_CLOSED = "import_closed"
    RETRACTION = "retraction"
    RECEIPT = "receipt"
    EXPORT = "export"
    # Staff data. Each TRAITS and ANSWER entry has its own `case_ref`, used only to erase it.
    TRAITS = "traits"
    ANSWER = "answer"
    STAFF_ERASURE = "staff_erasure"
    # Monitoring.
    ALERT_OPENED = "alert_opened"
    ALERT_CLOSED = "alert_closed"
    ALERT_ACKNOWLEDGED = "alert_acknowledged"


CASE_OPENING_KINDS = (EntryKind.ASSESSMENT, EntryKind.IMPORTED)
"""The kinds that a case's first entry can have."""

ERASURE_KINDS = (EntryKind.ERASURE, EntryKind.STAFF_ERASURE)
"""Each records that the personal columns under its `case_ref` were cleared."""


class ActorBody(TypedDict):
    """The base of most bodies, and the whole body of several kinds."""

    by: str
    """The name of the key, token or system user that acted."""
