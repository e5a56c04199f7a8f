"""Retrain a candidate model on the cases in the ledger."""

import polars as pl

from finalsay.audits.reader import DatasetReader
from finalsay.errors import InvalidProgram
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.registry.registry import Registry
from finalsay.retraining.candidate_evaluation import create_comparer, set_ledger_baseline
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.retraining.evaluation_set import IS_LABELLED, EvaluationSet, select_holdout
from finalsay.retraining.sampling import filter_representative, load_case_sample
from finalsay.retraining.training_set import build_training_set
from finalsay.schemas.cards import CalibrationCheck
from finalsay.scoring.card import Candidate
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.training.train import train_on_targets
from finalsay.tabular.labelled import LabelledTable
from finalsay.text import format_count

_UNCHECKED_CALIBRATION_WARNING = (
    "Calibration was not checked: the labelled cases are not a sample of all cases."
)


def retrain_model(
    registry: Registry,
    datasets: DatasetReader,
    program_name: str,
    original: LabelledTable | None = None,
    *,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Candidate:
    """Train a candidate on the ledger's cases and compare it with the active model.

    The latest outcomes are held out for the comparison. Inverse-probability weights are used only
    there, because training with them gives a worse model.

    Args:
        original: A labelled table to train on as well, typically the first model's.
    """
    cases = DecidedCases(registry.ledger, datasets.refresh_projection(program_name))
    state = cases.state
    if not state.program.inputs:
        raise InvalidProgram(
            f"{program_name} has no features to train on. List them under [features]."
        )
    later_cases = filter_representative(
        cases, cases.select_cases_after(state.active), state.program.inputs
    )
    holdout = select_holdout(later_cases) if state.active else EvaluationSet("none", later_cases, 0)
    training_rows = cases.rows.filter(IS_LABELLED | (pl.col("due") & pl.col("hidden")))
    original_row_count = len(original.outcome) if original else 0
    test_cases = None
    if holdout.basis != "none":
        # Withhold only the outcomes. These cases' logged probabilities are still worth learning.
        is_held_out = pl.col("case").is_in(holdout.cases["case"].implode())
        training_rows = training_rows.with_columns(outcome=pl.when(~is_held_out).then("outcome"))
        test_cases = load_case_sample(cases, holdout.labelled)
        if original:
            original = _remove_held_out_duplicates(original, test_cases.features)
    training_set = build_training_set(registry, cases, training_rows, original, seed=seed)
    candidate = train_on_targets(
        state.program,
        training_set.features,
        training_set.targets,
        # Metrics on rows that the old model selected would be mistaken for metrics on all cases.
        test_cases=test_cases if holdout.basis == "all_outcomes" else None,
        seed=seed,
        progress=progress,
    )

    card, model = candidate.card, create_scorer(candidate.artifact, candidate.layout)
    card.source, card.retraining = "retrained", training_set.summary
    if state.program.outcome.observed != "always" and card.overall is None:
        card.warnings = [text for text in card.warnings if text != card.calibration.warning]
        card.calibration = CalibrationCheck(passed=None, warning=_UNCHECKED_CALIBRATION_WARNING)
    card.comparison = create_comparer(registry, datasets, cases, model, True).compare_on_ledger(
        holdout
    )
    if original and (duplicate_count := original_row_count - len(original.outcome)):
        card.comparison.notes.append(
            f"Left out {format_count(duplicate_count, 'row')} of the original table with the very "
            "features of a held-back case. If the active model trained on such cases, that "
            "flatters it."
        )
    set_ledger_baseline(card, model, cases)
    return candidate


def _remove_held_out_duplicates(original: LabelledTable, held_out: pl.DataFrame) -> LabelledTable:
    """Remove the rows of `original` whose features equal those of a held-out case.

    The table may be an export or an imported log that contains the evaluation cases. Rows that
    share their features with other rows do not identify one case, so they are kept.
    """
    row_hashes = original.features.hash_rows()
    keep = ~(row_hashes.is_unique() & row_hashes.is_in(held_out.hash_rows().implode()))
    return original.filter_rows(keep)
