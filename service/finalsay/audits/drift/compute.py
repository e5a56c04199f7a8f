"""Compute the `drift` audit: cases against a model's baseline, and the shadow comparison."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import fmean

import numpy as np

from finalsay.analytics.truncation import describe_truncation
from finalsay.audits.core.automation import is_automatic
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.reports import build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_rows
from finalsay.audits.core.splits import split_rows
from finalsay.audits.drift.release_0_1 import is_coarse_baseline
from finalsay.audits.drift.rescoring import RescoredSample
from finalsay.audits.drift.schema import DriftFigures, DriftQuery, DriftReport, Expected, ValueSet
from finalsay.audits.drift.shifts import NOTABLE_PSI
from finalsay.audits.drift.summary import DriftSummarizer, summarize_unmeasured_drift
from finalsay.program import Program
from finalsay.schemas.cards import Baseline
from finalsay.stats import holm
from finalsay.stats.intervals import estimate_mean, estimate_rate

MAX_SAMPLE_SIZE = 10_000
TOTAL_GROUP_SAMPLE_SIZE = 24_000
MIN_SAMPLE_SIZE = 100
MAX_COMPARED_GROUP_COUNT = 240


@dataclass(frozen=True)
class _SamplingPlan:
    """How many rows of each group are rescored."""

    rows_by_group: dict[str, Rows]

    @property
    def group_sample_size(self) -> int:
        """The largest sample of one group."""
        size = TOTAL_GROUP_SAMPLE_SIZE // max(len(self.rows_by_group), 1)
        return min(max(size, MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)

    @property
    def sampled_groups(self) -> list[Rows]:
        """Every group, or none if there are too many to compare with the baseline."""
        groups = list(self.rows_by_group.values())
        return groups if len(groups) <= MAX_COMPARED_GROUP_COUNT else []

    def draw_rows(self, rows: Rows) -> Rows:
        """Return the union of the overall sample of `rows` and each group's sample."""
        samples = [rows.sample(MAX_SAMPLE_SIZE)]
        samples += [group.sample(self.group_sample_size) for group in self.sampled_groups]
        indices = np.unique(np.concatenate([sample.index for sample in samples]))
        return Rows(rows.dataset).take(indices)

    def count_matches(
        self, sample: RescoredSample, group: str, feature: str | None, values: ValueSet
    ) -> int:
        """Count the sampled cases of `group` whose `feature`, or score if None, is in `values`."""
        rows = sample.select_scored_rows(self.rows_by_group[group].sample(self.group_sample_size))
        return sample.count_matches(rows, feature, values)


def audit_drift(dataset: AuditDataset, query: DriftQuery) -> DriftReport:
    """Run the `drift` audit on the rows that `query` selects."""
    selection = select_rows(dataset, query, include_automatic=True)
    rows, program = selection.rows, dataset.program
    plan = _SamplingPlan(split_rows(rows, query.by))

    reference_version = shadow_version = baseline = sample = None
    if dataset.models and program.model.source == "hosted":
        models = dataset.models()
        state = models.state
        reference_version = query.model if query.model in state.models else state.active
        shadow_version = state.active and state.shadow
        if reference_version:
            baseline = state.parse_card(reference_version).baseline
            sample = RescoredSample(plan.draw_rows(rows), models, reference_version, baseline)

    overall = _compute_figures(rows, sample, MAX_SAMPLE_SIZE)
    group_sample = sample if plan.sampled_groups else None
    groups = compute_by_group(
        selection, lambda group: _compute_figures(group, group_sample, plan.group_sample_size)
    )
    _flag_drift([overall, *groups.values()])

    if reference_version and sample and overall.features:
        count_matches = partial(plan.count_matches, sample)
        finding = DriftSummarizer(
            program, reference_version, query.by, overall, groups, shadow_version, count_matches
        ).summarize()
    else:
        finding = summarize_unmeasured_drift(selection, reference_version, baseline)

    notes = _build_notes(rows, plan, reference_version, baseline) if reference_version else []
    return DriftReport(
        **build_envelope("drift", selection, notes),
        **finding,
        overall=overall,
        groups=groups,
        model=reference_version,
        shadow_model=shadow_version,
        baseline=baseline and _compute_baseline_figures(baseline, program),
    )


def _build_notes(
    rows: Rows, plan: _SamplingPlan, reference_version: str, baseline: Baseline | None
) -> list[str]:
    """Return the notes on sampling, truncated rows and a baseline in the 0.1.0 format."""
    notes = []
    is_group_sampled = any(len(group) > plan.group_sample_size for group in plan.sampled_groups)
    if len(rows) > MAX_SAMPLE_SIZE or is_group_sampled:
        notes.append("Scores, features and the shadow model are compared on a seeded sample.")
    if plan.rows_by_group and not plan.sampled_groups:
        notes.append(
            f"With over {MAX_COMPARED_GROUP_COUNT} groups, features are compared only overall."
        )
    if rows["truncated"].any():
        reason = describe_truncation(rows.program.outcome.observed)
        notes.append(f"Some cases are not compared, because {reason}.")
    if baseline and is_coarse_baseline(baseline):
        notes.append(
            f"Model {reference_version} has a coarse baseline from an earlier release, in which "
            "values beyond its range can go unseen. Training or adding it again gives a finer one."
        )
    return notes


def _compute_figures(rows: Rows, sample: RescoredSample | None, sample_size: int) -> DriftFigures:
    """Compute one group's figures, with unadjusted p-values and no `drifted` flags.

    The recorded advice uses all `rows`. Shifts and the shadow comparison use up to `sample_size`
    of them, and are omitted if `sample` is None.
    """
    case_clusters = rows.build_clusters("case")
    figures = DriftFigures(
        n=len(rows),
        mean_probability=estimate_mean(
            rows["model_probability"],
            case_clusters,
            empty_reason="no probabilities",
            value_range=(0, 1),
        ),
        levels={
            level: estimate_rate(rows["model_level"] == index, case_clusters)
            for index, level in enumerate(rows.program.levels)
        },
        override_rate=estimate_rate(
            rows["override"],
            rows.clusters,
            rows["advice"] & ~is_automatic(rows),
            "no advice was shown",
        ),
        compared=0,
        scores=None,
        features={},
        drifted=[],
        shadow=None,
    )
    if sample:
        scored_rows = sample.select_scored_rows(rows.sample(sample_size))
        figures.compared = len(scored_rows)
        figures.scores, figures.features = sample.compute_shifts(scored_rows)
        figures.shadow = sample.compare_shadow_model(scored_rows)
    return figures


def _flag_drift(figure_sets: Iterable[DriftFigures]) -> None:
    """Holm-adjust all of a report's drift tests together, and set the `drifted` fields in place."""
    all_figures = list(figure_sets)
    shifts = [
        shift
        for figures in all_figures
        for shift in (figures.scores, *figures.features.values())
        if shift
    ]
    holm.adjust_p_values(shifts)
    for shift in shifts:
        if shift.psi is not None and shift.p_value is not None:
            shift.drifted = shift.psi >= NOTABLE_PSI and shift.p_value < 0.05
            shift.change = shift.change if shift.drifted else None
    for figures in all_figures:
        figures.drifted = [name for name, shift in figures.features.items() if shift.drifted]


def _compute_baseline_figures(baseline: Baseline, program: Program) -> Expected:
    """Return the baseline's mean score and its share at each level under the current thresholds."""
    cumulative_shares = [0, *map(baseline.compute_share_below, program.thresholds), 1]
    return Expected(
        rows=baseline.rows,
        mean_probability=fmean(baseline.score_quantiles),
        levels={
            level: high - low
            for level, (low, high) in zip(program.levels, pairwise(cumulative_shares), strict=False)
        },
    )
