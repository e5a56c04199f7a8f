"""Read and write alerts in the ledger. The serving process imports this, so it avoids NumPy."""

from collections.abc import Sequence
from datetime import UTC, datetime

from finalsay.errors import NotFound
from finalsay.ledger.entry import Entry
from finalsay.ledger.store import Ledger
from finalsay.ledger.transaction import Transaction
from finalsay.monitoring.entries import AlertOpenedBody, AlertUpdateBody
from finalsay.schemas.alerts import Acknowledgement, Alert, AlertStatus, Signal
from finalsay.schemas.entry_kinds import EntryKind

ALERT_KINDS = (EntryKind.ALERT_OPENED, EntryKind.ALERT_CLOSED, EntryKind.ALERT_ACKNOWLEDGED)
STATUS_ORDER: tuple[AlertStatus, ...] = ("open", "acknowledged", "closed")
RECOVERED_REASON = "The figure came back, or has had no decisions for a quarter."
NOT_REPRODUCED_REASON = (
    "The monitors no longer find it, because the decisions on record or the monitors changed."
)
_MAX_TIME = datetime.max.replace(tzinfo=UTC)


def load_alerts(
    ledger: Ledger, program: str, as_of: int | None = None, until: datetime = _MAX_TIME
) -> list[Alert]:
    """Return the program's alerts as of position `as_of` and time `until`."""
    with ledger.open_repository(program) as stored:
        entries = stored.list_by_kinds(ALERT_KINDS)
    return _fold_entries(
        [
            entry
            for entry in entries
            if entry.position <= (as_of or entry.position) and entry.time <= until
        ]
    )


def sort_alerts(alerts: Sequence[Alert]) -> list[Alert]:
    """Sort alerts by status (open, acknowledged, closed), and newest first within a status."""
    return sorted(
        alerts, key=lambda alert: (STATUS_ORDER.index(alert.status), -alert.raised_at.timestamp())
    )


def acknowledge_alert(
    ledger: Ledger, program: str, alert_id: str, actor: str, note: str | None
) -> Alert:
    """Acknowledge an alert and return it. Idempotent.

    The first acknowledgement is kept. A later one is recorded only if it adds a new note.

    Raises:
        NotFound: If the program has no alert `alert_id`.
    """
    note = (note or "").strip() or None
    with ledger.open_transaction(program) as transaction:
        earlier = _load_alert(transaction, alert_id).acknowledgements
        if not earlier or (note and note not in (item.note for item in earlier)):
            body = AlertUpdateBody(by=actor, note=note)
            _append_alert_entry(
                transaction, EntryKind.ALERT_ACKNOWLEDGED, alert_id, body, len(earlier)
            )
        return _load_alert(transaction, alert_id)


def reconcile_alerts(stored_alerts: Sequence[Alert], signals: Sequence[Signal]) -> list[Alert]:
    """Merge the stored alerts with the `signals` of a replay. New alerts have no id.

    A later import can move a change's dates, so a signal matches an alert whose time range overlaps
    its own. A stored alert that matches no signal is closed.
    """
    unmatched, alerts = list(stored_alerts), []
    previous: dict[object, Alert] = {}
    for signal in signals:
        previous_alert = previous.get(_get_subject_key(signal))
        was_acknowledged = (
            previous_alert
            and previous_alert.acknowledgement
            and previous_alert.acknowledgement.at <= signal.raised_at
        )
        if signal.further and not was_acknowledged:
            continue
        match = _find_matching_alert(signal, unmatched)
        status: AlertStatus = "closed" if signal.ended_at else "open"
        alert = Alert(**dict(signal), status=status, closing=signal.ended_at and RECOVERED_REASON)
        if match:
            unmatched.remove(match)
            updates = {"summary": signal.summary}
            if signal.ended_at and match.status != "closed":
                updates |= alert.model_dump(include={"status", "ended_at", "closing"})
            alert = match.model_copy(update=updates)
        alerts.append(alert)
        previous[_get_subject_key(signal)] = alert
    closure = {"status": "closed", "closing": NOT_REPRODUCED_REASON}
    return alerts + [
        alert if alert.status == "closed" else alert.model_copy(update=closure)
        for alert in unmatched
    ]


def record_alert_changes(
    ledger: Ledger, program: str, signals: Sequence[Signal], as_of: int, actor: str
) -> list[Alert] | None:
    """Open and close alerts to match `signals`, which are from a replay up to `as_of`.

    Return the resulting alerts, or None if another check has written after `as_of`, since that
    check may have seen more data.
    """
    stored_alerts = load_alerts(ledger, program)
    alerts = reconcile_alerts(stored_alerts, signals)
    if not _find_unrecorded_changes(stored_alerts, alerts):
        return alerts
    with ledger.open_transaction(program) as transaction:
        if transaction.list_by_kinds([EntryKind.ALERT_OPENED, EntryKind.ALERT_CLOSED], after=as_of):
            return None
        for alert in _find_unrecorded_changes(stored_alerts, alerts):
            alert_id = alert.id
            if alert_id is None:
                fields = alert.model_dump(mode="json", include=set(Signal.model_fields))
                opening = transaction.append_record(
                    EntryKind.ALERT_OPENED, AlertOpenedBody(by=actor, alert=fields)
                )
                alert_id = str(opening.position)
            if alert.status == "closed":
                body = AlertUpdateBody(by=actor, note=alert.closing)
                if alert.ended_at:
                    body["ended"] = alert.ended_at.isoformat()
                _append_alert_entry(transaction, EntryKind.ALERT_CLOSED, alert_id, body)
        return reconcile_alerts(_fold_entries(transaction.list_by_kinds(ALERT_KINDS)), signals)


def _find_unrecorded_changes(
    stored_alerts: Sequence[Alert], alerts: Sequence[Alert]
) -> list[Alert]:
    """Return the alerts that must be opened or closed in the ledger."""
    unclosed = {alert.id for alert in stored_alerts if alert.status != "closed"}
    return [
        alert
        for alert in alerts
        if alert.id is None or (alert.status == "closed" and alert.id in unclosed)
    ]


def _get_subject_key(signal: Signal) -> tuple[object, ...]:
    return signal.monitor, signal.figure, signal.by, signal.group, signal.part, signal.direction


def _find_matching_alert(signal: Signal, alerts: Sequence[Alert]) -> Alert | None:
    """Return the alert with the signal's subject and an overlapping time range, or None.

    A closed alert never matches a signal that has not ended.
    """
    candidates = [
        alert
        for alert in alerts
        if (_get_subject_key(alert), alert.further) == (_get_subject_key(signal), signal.further)
        and alert.since < (signal.ended_at or _MAX_TIME)
        and signal.since < (alert.ended_at or _MAX_TIME)
        and (signal.ended_at or alert.status != "closed")
    ]
    return min(
        candidates,
        key=lambda alert: (
            alert.closing == NOT_REPRODUCED_REASON,
            abs(alert.raised_at - signal.raised_at),
        ),
        default=None,
    )


def _append_alert_entry(
    transaction: Transaction, kind: EntryKind, alert_id: str, body: AlertUpdateBody, index: int = 0
) -> None:
    """Append an entry about an alert. Its slot allows one entry per kind, alert and `index`."""
    slot = f"{kind}/{alert_id}/{index}" if index else f"{kind}/{alert_id}"
    transaction.append_record(kind, body, parent=int(alert_id), slot=slot)


def _load_alert(transaction: Transaction, alert_id: str) -> Alert:
    for alert in _fold_entries(transaction.list_by_kinds(ALERT_KINDS)):
        if alert.id == alert_id:
            return alert
    raise NotFound(f"There is no alert '{alert_id[:64]}'.")


def _fold_entries(entries: Sequence[Entry]) -> list[Alert]:
    """Return the alerts that result from applying `entries` in order."""
    alerts: dict[int | None, Alert] = {}
    for entry in entries:
        body = entry.read_body()
        if entry.kind == EntryKind.ALERT_OPENED:
            alerts[entry.position] = Alert(
                **body["alert"], id=str(entry.position), status="open", recorded_at=entry.time
            )
            continue
        alert = alerts[entry.parent]
        if entry.kind == EntryKind.ALERT_CLOSED:
            alert.status, alert.closing = "closed", body["note"]
            alert.ended_at = datetime.fromisoformat(body["ended"]) if "ended" in body else None
            continue
        acknowledgement = Acknowledgement(by=body["by"], at=entry.time, note=body["note"])
        if alert.acknowledgement:
            alert.later_notes.append(acknowledgement)
        else:
            alert.acknowledgement = acknowledgement
            alert.status = "acknowledged" if alert.status == "open" else alert.status
    return list(alerts.values())
