"""Weekly series of the values that monitors take from each decision."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import encode_groups, group_indices_by_code
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING
from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.columns import count_true, factorize
from finalsay.stats.weekly import MetricScale, WeeklySeries

_FIRST_MONDAY = date(1970, 1, 5)
_WEEK = timedelta(weeks=1)


def to_week_index(moment: datetime) -> int:
    """Return the number of whole weeks from Monday 1970-01-05 to `moment`, in its own time zone."""
    return (moment.date() - _FIRST_MONDAY) // _WEEK


def to_week_start(week: int, zone: tzinfo = UTC) -> datetime:
    """Return midnight in `zone` on the Monday of the week index `week`."""
    return datetime.combine(_FIRST_MONDAY + int(week) * _WEEK, datetime.min.time(), zone)


@dataclass(frozen=True)
class Series:
    """One value and one week index for each decision behind a monitored figure."""

    rows: Rows
    week: Codes
    values: Floats
    label: str
    """The figure's name, as the subject of "… fell from 24% to 12%"."""
    scale: MetricScale
    unit: Literal["share", "gap", "seconds", "rating"] = "share"
    test_values: Floats | None = None
    """The values on the scale that changes are tested on, if that differs from `values`."""
    part: str | None = None
    family: str | None = None
    """Parts of a family that change in the same week make one alert."""
    fall_title: str | None = None
    """If set, only a fall is an alert, with this title, and declared limits do not apply."""
    disclosure_weeks: tuple[Codes, Codes] | None = None
    """For a demographic group: the weeks of all decisions, and the weeks of the group's."""

    def take(self, index: Codes) -> Series:
        return replace(
            self,
            rows=self.rows.take(index),
            week=self.week[index],
            values=self.values[index],
            test_values=None if self.test_values is None else self.test_values[index],
        )

    def filter(self, mask: BoolArray) -> Series:
        return self if count_true(mask) == len(mask) else self.take(np.flatnonzero(mask))

    def aggregate_weekly(self, within: WeeklySeries | None = None) -> WeeklySeries:
        """Return the weekly sums of the test values, clustered by counselor and office.

        `within` is the aggregate of a larger series that contains this one.
        """
        rows, test_values = self.rows, self.values if self.test_values is None else self.test_values
        cluster_codes = [
            _mask_missing_codes(rows[unit], rows.is_missing(unit))
            for unit in ("counselor", "office")
        ]
        return WeeklySeries(self.week, test_values, self.scale, cluster_codes, within)

    def compute_figure(self, mask: BoolArray) -> float:
        """Return the mean of the values in `mask`, or their median if the unit is seconds."""
        return float((np.median if self.unit == "seconds" else np.mean)(self.values.compress(mask)))

    def discloses_small_group(self, first_week: int, last_week: int) -> bool:
        """Return whether subtracting these weeks' figure from the total discloses a small group."""
        if self.disclosure_weeks is None:
            return False
        total_count, group_count = (
            count_true((week >= first_week) & (week <= last_week)) for week in self.disclosure_weeks
        )
        return 0 < total_count - group_count < MIN_GROUP_SIZE


def _mask_missing_codes(codes: Codes, missing: BoolArray) -> Codes:
    return np.where(missing, -1, codes) if count_true(missing) else codes


class MonitoredRows(NamedTuple):
    """The dated rows of the weeks that are complete."""

    rows: Rows
    week: Codes
    end_week: int
    """The index of the first incomplete week."""

    @classmethod
    def from_dataset(cls, dataset: AuditDataset, until: datetime) -> MonitoredRows:
        """Return the dataset's rows from the weeks that ended by `until`."""
        week = compute_week_indices(pl.col("decided_at"), dataset)
        end_week = to_week_index(until.astimezone(dataset.program.zone))
        mask = week < end_week
        return cls(Rows(dataset).filter(mask), week.compress(mask), end_week)

    def build_series(
        self, mask: BoolArray, values: Column, label: str, scale: MetricScale
    ) -> Series:
        """Return a series of `values` for the rows in `mask`."""
        return Series(self.rows, self.week, values.astype(np.float64), label, scale).filter(mask)

    @property
    def weeks(self) -> Codes:
        return factorize(self.week)[0]

    @property
    def decided(self) -> BoolArray:
        return np.asarray(self.rows["final_level"] >= 0)

    @property
    def by_person(self) -> BoolArray:
        """The rows that were not decided automatically."""
        return ~is_automatic(self.rows)

    @property
    def untruncated(self) -> BoolArray:
        """The decided rows that are not from a truncated log."""
        return np.asarray(self.decided & ~self.rows["truncated"])

    @property
    def overridable(self) -> BoolArray:
        """The untruncated rows on which the policy allowed an override."""
        return np.asarray(self.untruncated & self.rows["may_override"] & self.by_person)


def compute_week_indices(time: pl.Expr, dataset: AuditDataset) -> Codes:
    """Return each row's week index for `time`. An undated row gets a week that never completes."""
    local_date = time.dt.convert_time_zone(dataset.program.timezone).dt.date()
    days = (local_date - _FIRST_MONDAY).dt.total_days()
    return dataset.rows.select((days // 7).fill_null(2**40)).to_series().to_numpy()


def split_series(series: Series, by: str) -> dict[str, Series]:
    """Split `series` by the attribute `by`, dropping rows that have no value for it."""
    codes, names = encode_groups(series.rows, by)
    is_demographic = by in series.rows.program.groups
    groups = {
        names[code]: series.take(index)
        for code, index in group_indices_by_code(codes).items()
        if names[code] != MISSING
    }
    if not is_demographic:
        return groups
    return {
        name: replace(group, disclosure_weeks=(series.week, group.week))
        for name, group in groups.items()
    }
