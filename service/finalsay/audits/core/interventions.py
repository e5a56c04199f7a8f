"""Locate a program's interventions in a dataset: their dates and the rows that they cover."""

from dataclasses import dataclass
from datetime import date, datetime, time

import numpy as np

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Exclusions
from finalsay.program.display import Intervention
from finalsay.schemas.fields import normalize_name
from finalsay.stats.arrays import BoolArray


@dataclass(frozen=True)
class DatedIntervention:
    """An intervention with its start and end as instants, in the program's time zone."""

    spec: Intervention
    start: datetime
    end: datetime | None

    def flag_members(self, rows: Rows) -> BoolArray:
        """Flag the rows of its offices or counselors, whatever their date."""
        if not (members := set(map(normalize_name, self.spec.members))):
            return np.ones(len(rows), dtype=bool)
        names = rows.get_categories(self.spec.unit)[:-1]
        is_member = np.array([*(normalize_name(name) in members for name in names), False])
        mask: BoolArray = is_member[rows[self.spec.unit]]
        return mask

    def flag_period(self, rows: Rows) -> BoolArray:
        """Flag the rows that were decided while it was in force."""
        times = rows.get_series("decided_at").dt.epoch("s").cast(float).to_numpy()
        end = self.end.timestamp() if self.end else np.inf
        mask: BoolArray = (times >= int(self.start.timestamp())) & (times < end)
        return mask


def list_interventions(dataset: AuditDataset) -> list[DatedIntervention]:
    """Return the program's interventions, ordered by their start."""
    zone = dataset.program.zone

    def get_start_of_day(day: date) -> datetime:
        return datetime.combine(day, time(), zone)

    def find_start(spec: Intervention) -> datetime:
        if spec.since:
            return get_start_of_day(spec.since)
        applied_times = dataset.models().state.intervention_times if dataset.models else {}
        return applied_times.get(spec.name, dataset.now).astimezone(zone)

    interventions = [
        DatedIntervention(
            spec, find_start(spec), get_start_of_day(spec.until) if spec.until else None
        )
        for spec in dataset.program.interventions
    ]
    return sorted(interventions, key=lambda intervention: intervention.start)


def has_changed_display(rows: Rows) -> BoolArray:
    """Flag the rows that an intervention displayed differently from their arm.

    An assessment records this. For an imported row it follows from the declared interventions.
    """
    mask: BoolArray = rows["display_changed"]
    for intervention in list_interventions(rows.dataset) if rows["imported"].any() else ():
        covered = (
            rows["imported"] & intervention.flag_members(rows) & intervention.flag_period(rows)
        )
        for name, arm in rows.program.arms.items():
            if arm.select_changes(intervention.spec.display_settings):
                mask = mask | (covered & rows.has_value("arm", name))
    return mask


def build_display_exclusions(dataset: AuditDataset) -> Exclusions:
    """Return the exclusion that every comparison between arms needs, if any row falls under it."""
    has_changes = has_changed_display(Rows(dataset)).any()
    return {"display_changed": has_changed_display} if has_changes else {}
