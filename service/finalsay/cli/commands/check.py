"""`finalsay check`."""

from typing import Annotated

import typer

from finalsay.cli.actor import get_cli_actor
from finalsay.cli.alerts import print_alert
from finalsay.cli.option_names import name_options_in_errors
from finalsay.cli.output import AsJson, ProgramName, print_json, print_line, show_progress
from finalsay.text import format_count
lazy from finalsay.app.service import open_service
lazy from finalsay.audits.core.queries import parse_query
lazy from finalsay.monitoring.alert_access import log_counselor_alert_access
lazy from finalsay.schemas.alerts import Alert
lazy from finalsay.schemas.audits.common import AuditQuery
lazy from finalsay.stats.change_detection import MIN_BASELINE_WEEKS
lazy from finalsay.workers import monitor_checks

EXIT_ALERT_OPEN = 3


def check_monitors(
    program: ProgramName,
    until: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Replay the weeks up to this date, and write nothing."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run the monitors. Exits 3 while an alert is open and not acknowledged."""
    with name_options_in_errors(["until"]):
        end_time = parse_query(AuditQuery, {"until": until}).until
    with open_service() as service, show_progress("Checking"):
        if end_time:
            all_alerts = monitor_checks.replay_monitors_until(service, program, end_time)
        else:
            all_alerts = monitor_checks.run_monitors(service, program, get_cli_actor())
            log_counselor_alert_access(service, program, get_cli_actor(), all_alerts)
        week_count = monitor_checks.count_monitored_weeks(service, program, end_time)
    current = [alert for alert in all_alerts if alert.status != "closed"]
    closed = all_alerts[len(current) :]
    if as_json:
        oldest_first = sorted(current, key=lambda alert: alert.raised_at)
        print_json({"alerts": oldest_first, "closed": closed, "weeks": week_count})
    else:
        _print_check_result(program, current, closed, week_count)
    if any(alert.status == "open" for alert in all_alerts):
        raise typer.Exit(EXIT_ALERT_OPEN)


def _print_check_result(
    program: str, current: list[Alert], closed: list[Alert], week_count: int
) -> None:
    state = f"{format_count(len(current), 'alert')} open" if current else "no alert open"
    print_line(
        f"{program} has {state}, from {format_count(week_count, 'complete week')} of dated "
        "decisions."
    )
    if week_count <= MIN_BASELINE_WEEKS:
        print_line(f"A change cannot be seen with fewer than {MIN_BASELINE_WEEKS + 1} such weeks.")
    for alert in (*current, *closed):
        print_line("")
        print_alert(alert)
    if unacknowledged_ids := [alert.id for alert in current if alert.id and alert.status == "open"]:
        print_line(
            f"\nTo acknowledge one: finalsay acknowledge {program} {unacknowledged_ids[0]} "
            "--note TEXT"
        )
