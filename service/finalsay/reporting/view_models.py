"""View models that the audit process builds and the templates render."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation.tables import Cell, FigureTable
from finalsay.schemas.alerts import Alert
from finalsay.schemas.audits.common import Status

STATUS_LABELS: dict[Status, str] = {
    "attention": "Needs attention",
    "sound": "Checked, and looks sound",
    "unknown": "Cannot be known yet",
    "not_applicable": "Does not apply",
}
"""Ordered as on the overview."""


def remove_position(parameters: dict[str, str]) -> dict[str, str]:
    """Return `parameters` without `as_of` and `due_by`, which pin a ledger position."""
    return {key: value for key, value in parameters.items() if key not in ("as_of", "due_by")}


@dataclass
class Figure:
    """A table with its CSV and, optionally, its rendered chart."""

    key: str
    title: str
    caption: str
    table: FigureTable
    csv: bytes
    svg: str | None = None
    omission_note: str = ""
    """Sentences on what the chart does not show."""


@dataclass(eq=False)
class FindingView:
    """One audit run's conclusion and figures, formatted for display."""

    name: str
    title: str
    parameters: dict[str, str]
    summary: str
    status: Status = "unknown"
    importance: float = 0
    remedy: str | None = None
    """The next step of a finding that needs attention, or else what would settle it."""
    n: int = 0
    exclusions: str = ""
    notes: list[str] = field(default_factory=list)
    tiles: list[tuple[str, Cell]] = field(default_factory=list)
    headline: list[tuple[str, Cell]] = field(default_factory=list)
    """The tiles that the overview shows too."""
    on_overview: str | None = None
    """The key of a chart that the overview shows."""
    figures: list[Figure] = field(default_factory=list)
    full_report: Figure | None = None
    """Every figure of the report, with its path in the API."""
    command: str = ""
    """The command that reproduces these figures."""
    related: dict[str, dict[str, str]] = field(default_factory=dict)
    """The audit's other runs: each one's title and parameters."""

    @property
    def catalog_index(self) -> int:
        """The audit's index in the catalog, which orders findings of equal importance."""
        return list(AUDITS).index(self.name)

    @property
    def remedy_heading(self) -> str:
        return "Next step" if self.status == "attention" else "To find out"

    @property
    def variant(self) -> dict[str, str]:
        """The parameters without `as_of` and `due_by`, for a link to the latest figures."""
        return remove_position(self.parameters)


class AlertView(NamedTuple):
    alert: Alert
    figure: Figure | None
    interventions: list[str]
    """The interventions that followed the alert, in the office or counselor that it is about."""


class LedgerPosition(NamedTuple):
    """The last ledger entry that the figures count."""

    as_of: int
    hash: str
    time: datetime
    due_by: datetime | None
    """None unless more outcomes have fallen due since `time`."""

    @property
    def parameters(self) -> dict[str, str]:
        """The parameters that reproduce figures from this position."""
        due = {"due_by": self.due_by.isoformat().replace("+00:00", "Z")} if self.due_by else {}
        return {"as_of": str(self.as_of), **due}


class FilterField(NamedTuple):
    """One field of the filter form."""

    name: str
    label: str
    hint: str
    options: dict[str, str] | None
    """Values with their labels, where there are few enough to choose from."""
    selects_rows: bool
    """Whether it selects decisions, as opposed to configuring the audit."""
    prominent: bool = False
    """Whether it is the page's main input, which is never collapsed."""


class Scope(NamedTuple):
    """Totals of the decisions that match the filters."""

    decision_count: int
    unfiltered_count: int
    """The number of decisions before filtering."""
    counselor_count: int
    office_count: int
    first_decided_at: datetime | None
    last_decided_at: datetime | None


@dataclass
class AuditPage:
    """What one page, or the report, shows."""

    position: LedgerPosition
    scope: Scope
    filters: list[FilterField]
    findings: list[FindingView] = field(default_factory=list)
    alerts: list[AlertView] = field(default_factory=list)
    field_errors: dict[str, str] = field(default_factory=dict)
    caveat: str | None = None
    """A caveat that applies to every finding that uses outcomes. It is shown once."""
    shared_notes: dict[str, list[str]] = field(default_factory=dict)
    """Notes that several findings have, with their titles."""
