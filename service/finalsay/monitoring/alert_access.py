"""Staff privacy and access logging for alerts, shared by the API, the console and the CLI."""

from collections.abc import Sequence

from finalsay.auth.access_log import log_access
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.cases.programs import list_known_names
from finalsay.monitoring.alerts import sort_alerts
from finalsay.schemas.alerts import Alert
from finalsay.service import Service


def apply_staff_privacy(service: Service, program: str, alerts: Sequence[Alert]) -> list[Alert]:
    """Return `alerts` in display order, with counselor names masked as the program requires."""
    current_program = service.registry.load_state(program).program
    privacy, visible_alerts = (
        StaffPrivacy.from_program(service.decisions.secrets, current_program),
        sort_alerts(alerts),
    )
    if privacy.shows_names or not visible_alerts:
        return visible_alerts
    staff_names = list_known_names(service.decisions, program, "counselor")
    visible_alerts = [alert.model_copy(deep=True) for alert in visible_alerts]
    for alert in visible_alerts:
        if alert.by == "counselor" and alert.group:
            alert.group = privacy.mask_name(alert.group)
        for acknowledgement in alert.acknowledgements:
            acknowledgement.by = privacy.redact_names(acknowledgement.by, staff_names)
            acknowledgement.note = acknowledgement.note and privacy.redact_names(
                acknowledgement.note, staff_names
            )
    return visible_alerts


def log_counselor_alert_access(
    service: Service, program: str, actor: str, alerts: Sequence[Alert]
) -> None:
    """Log the access if any of `alerts` contains the figures of an individual counselor."""
    if any(alert.by == "counselor" for alert in alerts):
        service.ledger.write(log_access(actor, program, "alerts", {"by": "counselor"}))
