"""Print an alert, for `check` and `acknowledge`."""

from textwrap import fill

from finalsay.cli.output import print_line
lazy from finalsay.schemas.alerts import Alert


def print_alert(alert: Alert) -> None:
    name = f"Alert {alert.id}" if alert.id else "Alert"
    counselor_suffix = f" ({alert.group})" if alert.by == "counselor" and alert.group else ""
    print_line(
        f"{name}, {alert.status}, raised on {alert.raised_at:%Y-%m-%d}: "
        f"{alert.title}{counselor_suffix}"
    )
    lines = [alert.summary, alert.closing]
    for acknowledgement in alert.acknowledgements:
        lines.append(
            f"Acknowledged by {acknowledgement.by} on {acknowledgement.at:%Y-%m-%d}. "
            f"{acknowledgement.note or ''}"
        )
    for line in filter(None, lines):
        print_line(fill(line, 100, initial_indent="  ", subsequent_indent="  "))
