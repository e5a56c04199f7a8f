"""Run a program's monitors, on demand from the CLI or periodically in a server."""

import asyncio
import logging
from datetime import datetime

from finalsay.errors import FinalsayError
from finalsay.monitoring import alerts, leases
from finalsay.monitoring.alert_access import apply_staff_privacy
from finalsay.schemas.alerts import Alert
from finalsay.service import Service
lazy from finalsay.monitoring.monitors import replay_monitors
lazy from finalsay.monitoring.series import MonitoredRows
lazy from finalsay.workers.server import Server

_log = logging.getLogger(__name__)


def run_monitors(service: Service, program: str, actor: str) -> list[Alert]:
    """Evaluate every complete week, record the alert changes and return the alerts.

    The evaluation repeats if a concurrent write invalidates it.
    """
    current_alerts = None
    while current_alerts is None:
        dataset = service.datasets.read_with_names(program)
        signals = replay_monitors(dataset, dataset.now)
        current_alerts = alerts.record_alert_changes(
            service.ledger, program, signals, dataset.as_of, actor
        )
    return apply_staff_privacy(service, program, current_alerts)


def replay_monitors_until(service: Service, program: str, until: datetime) -> list[Alert]:
    """Return the alerts that the recorded decisions would have raised by `until`. Write nothing."""
    dataset = service.datasets.read_with_names(program)
    until = min(dataset.program.convert_to_utc(until), dataset.now)
    recorded_alerts = alerts.load_alerts(service.ledger, program, until=until)
    current_alerts = alerts.reconcile_alerts(recorded_alerts, replay_monitors(dataset, until))
    return apply_staff_privacy(service, program, current_alerts)


def count_monitored_weeks(service: Service, program: str, until: datetime | None) -> int:
    """Return the number of complete weeks that the monitors evaluate up to `until`, or now."""
    dataset = service.datasets.read_with_names(program)
    until = min(dataset.program.convert_to_utc(until or dataset.now), dataset.now)
    return len(MonitoredRows.from_dataset(dataset, until).weeks)


async def run_monitors_periodically(server: Server) -> None:
    """Run the due monitors of every program each `check_seconds`, until cancelled."""
    while True:
        await asyncio.sleep(server.service.settings.check_seconds)
        try:
            programs = await asyncio.to_thread(server.service.ledger.list_programs)
        except FinalsayError as error:
            _log.error("The monitors cannot list the programs: %s", error)
            continue
        for program in programs:
            try:
                await run_monitors_if_due(server, program)
            except Exception:
                # An error in one program must not stop the monitoring of the others.
                _log.exception("The monitors could not check %s.", program)


async def run_monitors_if_due(server: Server, program: str) -> bool:
    """Run the monitors if they are due and no other process has claimed them.

    Return whether they ran.
    """
    ledger = server.service.ledger
    state = await asyncio.to_thread(server.service.registry.load_state, program)
    claim_name = await asyncio.to_thread(leases.claim_check, ledger, program, state.program.zone)
    if claim_name:
        await server.audit_worker.run_job(run_monitors, program, leases.MONITOR_ACTOR)
        await asyncio.to_thread(leases.complete_check, ledger, program, claim_name)
    return claim_name is not None
