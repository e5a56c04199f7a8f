"""Train a candidate on a user's table alone, without the ledger's cases."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from finalsay.program import Program
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.registry.state import ProgramState
from finalsay.retraining.candidate_evaluation import evaluate_candidate
from finalsay.retraining.evaluation_set import has_both_outcomes
from finalsay.retraining.feed_formats import is_feed_export
from finalsay.scoring.card import Candidate, FirstFit
from finalsay.scoring.training.targets import Targets
from finalsay.scoring.training.train import hash_outcomes, train_model
from finalsay.service import Service
from finalsay.tabular.labelled import LabelledTable


def train_candidate(
    service: Service,
    program: str,
    table: LabelledTable,
    table_path: Path,
    *,
    seed: int,
    progress: ProgressCallback,
) -> Candidate:
    """Train a model on `table`, and compare it with the active model. Nothing is registered.

    `table_path` is the file that `table` was read from. The comparison depends on whether that
    file is an export of the training feed.
    """
    state = service.registry.load_state(program)
    candidate = _train_on_table(state.program, table, seed, progress)
    from_export = is_feed_export(table_path, "csv") or is_feed_export(table_path, "parquet")
    stand_in = None
    if not from_export and (active_fit := _reproduce_active_fit(service, state, table)):
        candidate, stand_in = _exclude_fitted_rows(candidate, active_fit), active_fit.model
    return evaluate_candidate(
        service.registry,
        service.datasets,
        program,
        candidate,
        from_export=from_export,
        active_stand_in=stand_in,
    )


def _train_on_table(
    program: Program, table: LabelledTable, seed: int, progress: ProgressCallback = ignore_progress
) -> Candidate:
    return train_model(
        program,
        table.features,
        table.outcome,
        table.groups,
        persons=table.persons,
        weights=table.weights,
        seed=seed,
        progress=progress,
    )


def _reproduce_active_fit(
    service: Service, state: ProgramState, table: LabelledTable
) -> FirstFit | None:
    """Return the active model as it was measured for its card, with the rows held out from it.

    Rows that it was fitted to would bias a comparison in its favour. This returns None unless
    `table` is the active model's own table, optionally with rows appended.
    """
    if state.active is None:
        return None
    card = state.parse_card(state.active)
    if not card.split or card.split.outcomes != hash_outcomes(table.outcome[: card.rows]):
        return None
    own_table = table.filter_rows(pl.int_range(len(table.outcome), eager=True) < card.rows)
    if not card.split.refitted:
        rng = np.random.default_rng(card.split.seed)
        return FirstFit(
            service.registry.get_scorer(state.program.name, state.active),
            Targets.from_labels(own_table.outcome).draw_holdout_mask(rng),
        )
    program = state.get_program_at(state.models[state.active].position)
    if not program.inputs.keys() <= set(table.features.columns):
        return None
    return _train_on_table(program, own_table, card.split.seed).first_fit


def _exclude_fitted_rows(candidate: Candidate, active_fit: FirstFit) -> Candidate:
    """Drop the `cases` that `active_fit` was fitted to, unless too few would remain."""
    assert candidate.cases and candidate.first_fit
    is_unseen = np.ones_like(candidate.first_fit.is_held_out)
    is_unseen[: len(active_fit.is_held_out)] = active_fit.is_held_out
    cases = candidate.cases.filter_rows(pl.Series(is_unseen[candidate.first_fit.is_held_out]))
    assert cases.outcome is not None
    return replace(candidate, cases=cases) if has_both_outcomes(cases.outcome) else candidate
