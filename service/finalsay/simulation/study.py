"""The simulation of "Error in the Loop", section 3.1, with gradient-boosted trees."""

from dataclasses import replace

import numpy as np
import polars as pl

from finalsay.errors import InvalidInput, InvalidTable, format_suggestion
from finalsay.program import Program
from finalsay.program.section import normalize_code
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.training.learners import create_fixed_learner
from finalsay.scoring.training.preparation import build_training_layout
from finalsay.simulation.design import (
    MIN_COHORT_SIZE,
    RowIndices,
    StudyDesign,
    compute_max_cohort_size,
    split_cohorts,
)
from finalsay.simulation.fitting import EncodedTable, OverrideScenario
from finalsay.simulation.results import (
    DrawSummary,
    OutcomeRates,
    OverridePoint,
    SelectionPoint,
    Study,
    summarize_study,
)
from finalsay.simulation.worker_pool import RunDraws, WorkerPool
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.stats.delong import compare_aucs
from finalsay.tabular.labelled import LabelledTable

OVERRIDE_RATES = [step / 200 for step in range(1, 9)]
SELECTION_RATES = [step / 20 for step in range(1, 20)]
SELECTED_SHARES = [step / 10 for step in range(1, 10)]
_FOLD_COUNT = 10
_NAIVE_SHARE = 0.25
_COMPARISONS = [
    ("without_error", "initial"),
    ("with_error", "initial"),
    ("with_error", "without_error"),
    ("lowest_with_error", "initial"),
    ("lowest_with_error", "without_error"),
]
_NOTES_BY_OBSERVED = {
    "granted": [],
    "always": ["This program sees every outcome. The study supposes that it saw only grants'."],
    "denied": [
        "This program sees outcomes only for denials, so the selected cases are its denials, and "
        "an override here withholds a grant."
    ],
}


def run_study(
    program: Program,
    table: LabelledTable,
    design: StudyDesign,
    pool: WorkerPool | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Study:
    """Measure how retraining on selected cases, with and without overrides, changes the AUC."""
    return _Simulation(program, table, design, progress).run(pool or WorkerPool())


class _Simulation:
    """The state of one run: the encoded table, the random generator, notes and progress."""

    def __init__(
        self,
        program: Program,
        table: LabelledTable,
        design: StudyDesign,
        progress: ProgressCallback,
    ) -> None:
        layout = build_training_layout(program, table.features)
        self.design, self.size = design, design.resolve_cohort_size(len(table.outcome))
        self.cases = EncodedTable(
            Encoder(layout).encode_frame(table.features),
            table.outcome,
            create_fixed_learner(layout),
        )
        self.may_override = _build_subgroup_mask(table, design.subgroup)
        self.selects_low = program.grants_low != (program.outcome.observed == "denied")
        self.notes = [*table.notes, *_NOTES_BY_OBSERVED[program.outcome.observed]]
        self.rng = np.random.default_rng(design.seed)
        self.shuffled = self.rng.permutation(len(table.outcome))
        self.progress, self.completed_steps = progress, 0
        self.total_steps = (
            design.draws
            + design.sweep_override * design.sweep_draws * len(OVERRIDE_RATES)
            + design.sweep_selection * len(SELECTION_RATES)
        )

    def run(self, pool: WorkerPool) -> Study:
        """Run the draws and any sweeps, and assemble the result."""
        design, cases = self.design, self.cases
        before, held_out, selected, unselected, scores = self._simulate_selection(
            self.size, design.selection_rate
        )
        if np.ptp(cases.outcome[selected].astype(int)) == 0:
            self.notes.append("The selected cases all have one outcome, so they teach nothing.")
        eligible = unselected[self.may_override[unselected]]
        requested_count = round(design.override_rate * len(unselected))
        if requested_count > self.size:
            raise InvalidInput(
                f"That --override-rate gives {requested_count:,} overrides, but a training set "
                f"holds only {self.size:,} cases. It can be at most "
                f"{self.size / len(unselected):.3g}."
            )
        if len(eligible) <= requested_count and design.subgroup:
            self.notes.append(
                f"Only {len(eligible):,} unselected cases are in the subgroup, so every draw "
                f"overrides all of them; the rate asks for {requested_count:,}."
            )
        override_count = min(requested_count, len(eligible))
        scenario = OverrideScenario(
            cases, selected, eligible, override_count, held_out, design.seed
        )
        with pool.open_runner(self._advance_progress) as run_draws:
            aucs, precisions = run_draws(scenario, design.draws).T
            override_sweep = self._sweep_overrides(run_draws, scenario, len(unselected))

        auc_summary = DrawSummary.from_draws(aucs)
        scores["with_error"] = scenario.predict_draw(int(np.abs(aucs - auc_summary.mode).argmin()))
        scores["lowest_with_error"] = scenario.predict_draw(int(aucs.argmin()))
        naive_auc, naive_auc_pr = self._cross_validate_pooled(before, selected)
        outcome = cases.outcome[held_out]
        study = Study(
            rows=len(self.shuffled),
            size=self.size,
            selection_rate=design.selection_rate,
            override_rate=design.override_rate,
            overrides=override_count,
            subgroup="=".join(design.subgroup) if design.subgroup else None,
            draws=design.draws,
            seed=design.seed,
            **self._compute_auc_fields(held_out, scores),
            auc_with_error=auc_summary,
            auc_naive=naive_auc,
            auc_pr_with_error=DrawSummary.from_draws(precisions),
            auc_pr_naive=naive_auc_pr,
            delong={
                f"{first}_vs_{second}": compare_aucs(outcome, scores[first], scores[second])
                for first, second in _COMPARISONS
            },
            outcome_rates=[
                self._compute_outcome_rates(outcome, scores, share) for share in SELECTED_SHARES
            ],
            override_sweep=override_sweep,
            selection_sweep=self._sweep_selection(),
            notes=self.notes,
        )
        study.summary = summarize_study(study)
        return study

    def _simulate_selection(
        self, size: int, rate: float
    ) -> tuple[RowIndices, RowIndices, RowIndices, RowIndices, dict[str, Floats]]:
        """Select cases with an initial model, and fit a second model on the selected cases.

        Returns:
            The initial training, held-out, selected and unselected rows, and both models' scores
            for
            the held-out rows.
        """
        split = split_cohorts(self.shuffled, size, rate)
        for rows in (split.before, split.held_out):
            if np.bincount(self.cases.outcome[rows], minlength=2).min() < 2:
                raise InvalidTable(
                    f"A sample of {size:,} rows holds almost only one outcome. Check `positive` "
                    "under [outcome], or use more rows."
                )
        initial = self.cases.fit_and_predict(
            split.before, np.concatenate([split.held_out, split.after])
        )
        ranked = split.after[self._rank_for_selection(initial[size:])]
        without_error = self.cases.fit_and_predict(ranked[:size], split.held_out)
        scores = {"initial": initial[:size], "without_error": without_error}
        return split.before, split.held_out, ranked[:size], ranked[size:], scores

    def _rank_for_selection(self, probability: Floats) -> RowIndices:
        """Return row indices in the order in which the cases would be selected."""
        return np.argsort(probability if self.selects_low else -probability, kind="stable")

    def _compute_auc_fields(
        self, held_out: RowIndices, scores: dict[str, Floats]
    ) -> dict[str, float]:
        """Return the AUC and AUC-PR of the two models without overrides, keyed by result field."""
        return {
            f"{metric}_{model}": area
            for model in ("initial", "without_error")
            for metric, area in zip(
                ("auc", "auc_pr"), self.cases.compute_aucs(held_out, scores[model]), strict=True
            )
        }

    def _cross_validate_pooled(
        self, before: RowIndices, selected: RowIndices
    ) -> tuple[float, float]:
        """Cross-validate on the initial rows plus some selected ones, ignoring selection bias."""
        added = self.rng.permutation(selected)[: round(_NAIVE_SHARE * len(selected))]
        pooled = self.rng.permutation(np.concatenate([before, added]))
        folds = np.array_split(pooled, _FOLD_COUNT)
        scores = [self.cases.fit_and_predict(np.setdiff1d(pooled, fold), fold) for fold in folds]
        return self.cases.compute_aucs(pooled, np.concatenate(scores))

    def _compute_outcome_rates(
        self, outcome: BoolArray, scores: dict[str, Floats], share: float
    ) -> OutcomeRates:
        """Compute the adverse rate among the `share` of cases that each model selects first."""
        rates = {
            model: outcome[
                self._rank_for_selection(scores[model])[: round(share * self.size)]
            ].mean()
            for model in ("initial", "without_error", "with_error")
        }
        return OutcomeRates(share=share, **rates)

    def _sweep_overrides(
        self, run_draws: RunDraws, scenario: OverrideScenario, unselected_count: int
    ) -> list[OverridePoint] | None:
        """Repeat the draws at each of `OVERRIDE_RATES`, if the design asks for it."""
        if not self.design.sweep_override:
            return None
        points = []
        for rate in OVERRIDE_RATES:
            override_count = round(rate * unselected_count)
            if override_count > min(self.size, len(scenario.eligible)):
                self.notes.append(f"The sweep stops short of {rate:.1%}: there are too few cases.")
                break
            areas = run_draws(
                replace(scenario, override_count=override_count), self.design.sweep_draws
            )
            auc, auc_pr = map(DrawSummary.from_draws, areas.T)
            points.append(
                OverridePoint(override_rate=rate, overrides=override_count, auc=auc, auc_pr=auc_pr)
            )
        return points

    def _sweep_selection(self) -> list[SelectionPoint] | None:
        """Repeat the selection at each of `SELECTION_RATES`, holding the cohort size constant."""
        if not self.design.sweep_selection:
            return None
        row_count = len(self.shuffled)
        rates = [
            rate
            for rate in SELECTION_RATES
            if compute_max_cohort_size(row_count, rate) >= MIN_COHORT_SIZE
        ]
        size = min([self.size, *(compute_max_cohort_size(row_count, rate) for rate in rates)])
        points = []
        for rate in rates:
            try:
                _, held_out, _, _, scores = self._simulate_selection(size, rate)
            except InvalidTable as error:
                self.notes.append(f"The selection rates were not swept. {error}")
                break
            areas = self._compute_auc_fields(held_out, scores)
            points.append(SelectionPoint(selection_rate=rate, size=size, **areas))
            self._advance_progress(1)
        return points

    def _advance_progress(self, steps: int) -> None:
        self.completed_steps += steps
        self.progress(self.completed_steps, self.total_steps)


def _build_subgroup_mask(table: LabelledTable, subgroup: tuple[str, str] | None) -> BoolArray:
    """Return a mask of the rows in `subgroup`, or of all rows if it is None."""
    if subgroup is None:
        return np.ones(len(table.outcome), dtype=bool)
    name, value = subgroup
    columns = {column.name: column for frame in (table.features, table.groups) for column in frame}
    if name not in columns:
        raise InvalidInput(f"'{name}' is not a group or feature.{format_suggestion(name, columns)}")
    column = columns[name]
    spellings = {normalize_code(cell): cell for cell in column.drop_nulls().unique()}
    if value not in spellings:
        raise InvalidInput(f"No case has {name} = '{value}'.{format_suggestion(value, spellings)}")
    return column.eq_missing(pl.Series([spellings[value]])).to_numpy()
