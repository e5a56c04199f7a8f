"""One run of an audit for a page, and its figures as data points for charts and tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from finalsay.audits.catalog import find_audit, run_audit
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.flatten import get_figure_title
from finalsay.audits.core.labels import (
    format_feature_label,
    format_group_label,
    format_split_label,
    parse_split_attributes,
)
from finalsay.audits.core.splits import PERIODS
from finalsay.audits.presentation.chart_spec import PERCENT, DataPoint, NumberFormat
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.estimates import MISSING
from finalsay.text import capitalize_first


class Measure(NamedTuple):
    """A figure to display, identified by its dotted path in an audit's figures."""

    path: str
    number_format: NumberFormat = PERCENT
    name: str = ""
    """By default, the title that the schema gives the figure."""
    charted: bool = True

    def to_data_point(self, label: str, figures: Any) -> DataPoint:
        """Return this measure's value in `figures`, as a data point in the row `label`."""
        *parents, last = self.path.split(".")
        owner = attrgetter(".".join(parents))(figures) if parents else figures
        name = self.name or get_figure_title(figures, self.path)
        value = getattr(owner, last, None)
        return DataPoint(
            label, name, value, self.number_format, charted=self.charted, figure=self.path
        )


def build_measure_rows(
    figures: Any, measures: Sequence[Measure], column: str = "Share"
) -> list[DataPoint]:
    """Return data points with one row for each measure, all in the same `column`."""
    points = (measure.to_data_point("", figures) for measure in measures)
    return [point._replace(label=point.series, series=column) for point in points]


def mark_table_only(*measures: Measure) -> list[Measure]:
    """Return copies of `measures` that appear in the table but not in the chart."""
    return [measure._replace(charted=False) for measure in measures]


@dataclass
class AuditRun:
    """An audit with its dataset and unparsed parameters. The report is computed on first use."""

    name: str
    dataset: AuditDataset
    parameters: dict[str, str]

    @cached_property
    def report(self) -> Any:
        return run_audit(
            self.name, self.dataset, find_audit(self.name).parse_query(self.parameters)
        )

    def with_split(self, by: str | None, name: str | None = None) -> AuditRun:
        """Return a run over the same rows, split by `by`. `name` selects another audit."""
        if name is None and by == self.report.by:
            return self
        filter_names = (
            key for key in self.parameters if key in AuditQuery.model_fields and key != "by"
        )
        parameters = {key: self.parameters[key] for key in filter_names} | (
            {"by": by} if by else {}
        )
        return replace(self, name=name or self.name, parameters=parameters)

    @property
    def by(self) -> str:
        """The split of the report's groups. A report that has groups without a split has arms."""
        by: str = self.report.by or "arm"
        return by

    @property
    def split_name(self) -> str:
        return format_split_label(self.dataset.program, self.by)

    @property
    def is_time_split(self) -> bool:
        return self.by in PERIODS and self.by not in self.dataset.program.groups

    @property
    def has_unordered_groups(self) -> bool:
        """Whether the groups have no natural order, and so are sorted by a figure."""
        return bool(
            {"counselor", "office"} & set(parse_split_attributes(self.dataset.program, self.by))
        )

    @cached_property
    def group_labels(self) -> dict[str, str]:
        program = self.dataset.program
        return disambiguate_labels(
            {key: format_group_label(program, self.by, key) for key in self.report.groups}
        )

    def assign_to_group(self, key: str, point: DataPoint) -> DataPoint:
        """Return `point` moved to the row of the group `key`."""
        day = _parse_period_start(key) if self.is_time_split and key != MISSING else None
        return point._replace(label=self.group_labels[key], group=key, x=day)

    def build_group_points(self, measures: Sequence[Measure]) -> list[DataPoint]:
        """Return a data point for each of `measures` in each of the report's groups."""
        groups = self.report.groups.items()
        return [
            self.assign_to_group(key, measure.to_data_point("", figures))
            for key, figures in groups
            for measure in measures
        ]

    def get_feature_label(self, feature: str) -> str:
        """Return the capitalized, unique label of a feature or group."""
        return self._feature_labels.get(feature) or feature

    @cached_property
    def _feature_labels(self) -> dict[str, str]:
        program = self.dataset.program
        names = (*program.features, *program.groups)
        return disambiguate_labels(
            {name: capitalize_first(format_feature_label(program, name)) for name in names}
        )

    def has_multiple_values(self, column: str) -> bool:
        """Return whether `column` has several values and no filter restricts it to one."""
        has_several = self.dataset.rows[column].drop_nulls().n_unique() > 1
        return has_several and column not in self.parameters


def disambiguate_labels(labels: dict[str, str]) -> dict[str, str]:
    """Append the code to each label that several codes share, since labels identify table rows."""
    counts = Counter(labels.values())
    return {code: f"{text} ({code})" if counts[text] > 1 else text for code, text in labels.items()}


def _parse_period_start(period: str) -> date:
    """Return the first day of a period such as "2026-01-05", "2026-01" or "2026-Q1"."""
    year, quarterly, quarter = period.partition("-Q")
    if quarterly:
        return date(int(year), 3 * int(quarter) - 2, 1)
    return date.fromisoformat(f"{period}-01"[:10])
