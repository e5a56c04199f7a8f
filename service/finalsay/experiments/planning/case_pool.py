"""Case samples for simulated trials of the overlap effect."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.random import Generator

from finalsay.audits.confidence_by_overlap.compute import build_overlap_exclusions
from finalsay.audits.confidence_by_overlap.overlap import count_overlap
from finalsay.audits.confidence_by_overlap.schema import MAX_OVERLAP, OverlapQuery
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import select_rows
from finalsay.experiments.planning.variation import MIN_HISTORY_ROW_COUNT, choose_overlap_cutoffs
from finalsay.stats.arrays import Column

ASSUMED_MATCHES = 2
# Above this many cases, a fit finds the same causes as the whole history.
_STABLE_FIT_CASE_COUNT = 8000
_SYNTHETIC_CASE_COUNT = 10_000
_DEFAULT_QUERY = OverlapQuery.model_validate({})
_ADVICE_COLUMNS = ["model_probability", "model_level", "line"]


@dataclass(frozen=True)
class TrialCases:
    """The cases of one simulated trial."""

    rows: Rows
    """Only the model's advice columns are present."""
    measured_overlap: Column | None
    """The overlap that the audit would measure, or None if it would confirm no cause."""
    exposure: Column
    """The true overlap, scaled so that the high and low groups differ by 1."""


class CasePool:
    """Historical cases if they reveal counselors' strong causes, and synthetic cases otherwise."""

    def __init__(self, history: Rows) -> None:
        dataset = history.dataset
        usable = select_rows(
            dataset, _DEFAULT_QUERY, build_overlap_exclusions(_DEFAULT_QUERY), complete_logs=True
        ).rows
        self.has_enough_history = len(usable) >= MIN_HISTORY_ROW_COUNT
        self.history_overlap: Column | None = None
        self.fitted_feature_count = 0
        counts = _measure_overlap(usable) if self.has_enough_history else None
        if counts is not None and choose_overlap_cutoffs(counts):
            counts_by_row = np.full(dataset.rows.height, -1)
            counts_by_row[usable.index] = counts
            self.history_overlap = counts_by_row[history.index]
            self.fitted_feature_count = len(dataset.program.features)
            self._dataset = replace(dataset, rows=dataset.rows[usable.index])
        else:
            self._dataset, counts = _generate_synthetic_cases(dataset)
        cutoffs = choose_overlap_cutoffs(counts)
        assert cutoffs
        gap = counts[counts >= cutoffs[0]].mean() - counts[counts <= cutoffs[1]].mean()
        self.overlap_counts, self._exposure = counts, (counts - counts.mean()) / gap

    def sample_cases(self, rng: Generator, row_count: int, case_count: int) -> TrialCases:
        """Sample `row_count` rows that represent a trial of `case_count` cases.

        A small trial refits the causes on its own rows, as its audit would have to.
        """
        pool_size = len(self.overlap_counts)
        indices = np.sort(rng.choice(pool_size, row_count, replace=row_count > pool_size))
        measured_overlap: Column | None = self.overlap_counts[indices]
        if self.history_overlap is not None and case_count < min(pool_size, _STABLE_FIT_CASE_COUNT):
            measured_overlap = _measure_overlap(
                Rows(replace(self._dataset, rows=self._dataset.rows[indices], memo={}))
            )
        advice = self._dataset.rows.select(*_ADVICE_COLUMNS, model=pl.lit("1"))[indices]
        dataset = replace(self._dataset, rows=advice, memo={})
        return TrialCases(Rows(dataset), measured_overlap, self._exposure[indices])


def _measure_overlap(rows: Rows) -> Column | None:
    """Return each row's overlap with causes fitted on `rows`, or None if none is confirmed."""
    overlap = count_overlap(rows, _DEFAULT_QUERY)
    return overlap.counts[rows.index].astype(np.intp) if overlap.has_confirmed_cause else None


def _generate_synthetic_cases(dataset: AuditDataset) -> tuple[AuditDataset, Column]:
    """Return a dataset of synthetic advice, and a binomial overlap count for each row."""
    rng, program = np.random.default_rng(0), dataset.program
    score = rng.beta(2, 2, _SYNTHETIC_CASE_COUNT)
    level = np.searchsorted(program.thresholds or [program.grant_threshold], score)
    advice = pl.DataFrame(
        [score, level, np.full(len(score), program.grant_threshold)], _ADVICE_COLUMNS
    )
    counts = rng.binomial(MAX_OVERLAP, ASSUMED_MATCHES / MAX_OVERLAP, _SYNTHETIC_CASE_COUNT)
    return replace(dataset, rows=advice), counts
