"""Candidate models and the construction of their model cards."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from finalsay.program import Program
from finalsay.schemas.cards import Baseline, Card
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.layout import Layout
from finalsay.scoring.metrics import (
    SamplingDesign,
    check_calibration,
    compute_group_metrics,
    compute_metrics,
)
from finalsay.scoring.scorer import Scorer
from finalsay.stats.arrays import BoolArray, Codes, Floats


@dataclass(frozen=True)
class CaseSample:
    """Rows on which two models can be compared."""

    features: pl.DataFrame
    outcome: pl.Series | None = None
    """True is adverse; null where not known."""
    groups: pl.DataFrame | None = None
    weights: Floats | None = None

    def list_recorded_groups(self) -> list[pl.Series]:
        """Return the group columns that have at least one non-null value."""
        columns = [] if self.groups is None else self.groups.get_columns()
        return [column for column in columns if column.count()]

    def filter_rows(self, mask: pl.Series) -> CaseSample:
        """Return the rows where `mask` is true."""
        outcome = None if self.outcome is None else self.outcome.filter(mask)
        groups = pl.DataFrame([column.filter(mask) for column in self.list_recorded_groups()])
        weights = None if self.weights is None else self.weights[mask.to_numpy()]
        return CaseSample(self.features.filter(mask), outcome, groups, weights)


@dataclass(frozen=True)
class FirstFit:
    """A model's stand-in on its held-out rows, which the model itself was then fitted to."""

    model: Scorer
    is_held_out: BoolArray
    """A mask over the training table."""


@dataclass(frozen=True)
class Candidate:
    """A trained or imported model that has not been registered yet."""

    artifact: bytes
    layout: Layout
    card: Card
    cases: CaseSample | None = field(default=None, compare=False, repr=False)
    """Its held-out or check rows. They are personal data, and are never stored."""
    first_fit: FirstFit | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Evaluation:
    """Outcomes and predictions for rows that the model was not trained on."""

    outcome: BoolArray
    probability: Floats
    groups: pl.DataFrame
    weights: Floats | None = None
    persons: Codes | None = None


def compute_grant_rate(card: Card, program: Program) -> float | None:
    """Return the share of baseline cases that the model grants at the program's threshold."""
    return card.compute_grant_rate(program.grant_threshold, program.grants_low)


def build_card(
    program: Program,
    model: BaseScorer,
    source: Literal["trained", "uploaded"],
    baseline: Baseline | None,
    evaluation: Evaluation | None,
    warnings: list[str],
) -> Card:
    """Build a model card, adding warnings about model quality after `warnings`."""
    overall, groups = None, {}
    if evaluation:
        outcome, probability = evaluation.outcome, evaluation.probability
        design = SamplingDesign(evaluation.weights, evaluation.persons)
        overall = compute_metrics(program, outcome, probability, design)
        groups = {
            group.name: compute_group_metrics(program, outcome, probability, group, design)
            for group in evaluation.groups.iter_columns()
        }
    calibration = check_calibration(overall)
    card = Card(
        source=source,
        family=model.layout.family,
        rows=baseline.rows if baseline else None,
        trees=model.structure.tree_count,
        depth=model.structure.max_depth,
        features=model.layout.features,
        explainer=model.explainer,
        line=program.grant_threshold,
        overall=overall,
        groups=groups,
        calibration=calibration,
        baseline=baseline,
    )
    card.warnings = [*warnings, *_list_quality_warnings(card, program)]
    return card


def _list_quality_warnings(card: Card, program: Program) -> list[str]:
    """Return warnings about calibration, AUC, a constant decision and slow explanation."""
    warnings = [card.calibration.warning] if card.calibration.warning else []
    if card.overall and card.overall.auc is not None:
        auc, interval = card.overall.auc, card.overall.auc_interval
        if card.overall.is_reversed:
            warnings.append(
                f"With an AUC of {auc:.2f}, the model ranks cases the wrong way round. It must "
                "predict the adverse outcome: check its labels, and `positive` under [outcome]."
            )
        elif (interval[0] if interval else auc) <= 0.5:
            warnings.append(f"With an AUC of {auc:.2f}, the model may be no better than chance.")
        if auc > 0.99:
            warnings.append(
                f"An AUC of {auc:.3f} is seldom real. Check that no feature gives the outcome away."
            )
    baseline_grant_rate = compute_grant_rate(card, program)
    if baseline_grant_rate in (0, 1):
        warnings.append(
            f"At the threshold {program.grant_threshold:g} the model grants "
            f"{'almost every' if baseline_grant_rate else 'almost no'} case. Check the program's "
            "thresholds."
        )
    if card.explainer == "shap":
        warnings.append(
            "The trees are too large to tabulate, so the factors are computed for each case. "
            "They are as exact, but scoring is many times slower."
        )
    return warnings
