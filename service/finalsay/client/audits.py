"""Client methods that run audits, manage alerts and download the rows and the report."""

from typing import Any, Literal

from finalsay.client.resource import ProgramResource, quote_segment
from finalsay.schemas.alerts import Alert, AlertList, AlertStatus


class AuditMethods(ProgramResource):
    """The audit methods of ProgramClient."""

    def audit(self, name: str, **parameters: Any) -> dict[str, Any]:
        """Return the audit's JSON report. `parameters` are those of its HTTP route."""
        path = f"{self._base_path}/audits/{quote_segment(name)}"
        report: dict[str, Any] = self._transport.send_request("GET", path, query=parameters).json()
        return report

    def alerts(self, status: AlertStatus | None = None) -> list[Alert]:
        """Return the monitors' alerts, or only those with `status`."""
        return self._get(AlertList, "/alerts", status=status).items

    def acknowledge(self, alert: Alert | str, note: str | None = None) -> Alert:
        """Record that `alert` was seen. Only the first acknowledgement is kept."""
        alert_id = alert if isinstance(alert, str) else alert.id or ""
        path = f"/alerts/{quote_segment(alert_id)}/acknowledgement"
        return self._post(Alert, path, {"note": note}, None)

    def rows(self, format: Literal["csv", "parquet", "xlsx"] = "csv", **filters: Any) -> bytes:
        """Return the rows that audits read, as file content. `filters` are those of the audits."""
        query = {"format": format, **filters}
        return self._transport.send_request("GET", f"{self._base_path}/rows", query=query).content

    def report(self, **filters: Any) -> str:
        """Return every audit as one HTML page. A large program needs a long `timeout`."""
        return self._transport.send_request("GET", f"{self._base_path}/report", query=filters).text
