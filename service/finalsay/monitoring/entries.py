"""The bodies of the entries about monitor runs and alerts."""

from typing import Any, NotRequired, TypedDict

from finalsay.schemas.entry_kinds import ActorBody


class MonitorRunBody(TypedDict):
    """CHECK: a server started or finished a run of the program's monitors."""

    program: str
    done: bool


class AlertOpenedBody(ActorBody):
    """ALERT_OPENED. Its position is the alert's id, and the parent of the alert's later entries."""

    alert: dict[str, Any]
    """The fields of `schemas.alerts.Signal`, which may name a counselor."""


class AlertUpdateBody(ActorBody):
    """ALERT_CLOSED and ALERT_ACKNOWLEDGED."""

    note: str | None
    ended: NotRequired[str]
    """For ALERT_CLOSED, the date by which the figure was back within its limit."""
