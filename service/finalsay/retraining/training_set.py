"""Assemble the rows that `retrain` fits: the ledger's cases, hidden ones included, and a table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.errors import Conflict, InvalidTable
from finalsay.program import Program
from finalsay.registry.registry import Registry
from finalsay.registry.state import ProgramState
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.retraining.evaluation_set import IS_CENSORED_BY_ADVICE, IS_LABELLED
from finalsay.schemas.cards import Retraining
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.training.preparation import build_training_layout
from finalsay.scoring.training.selective_labels import LoggedCases, impute_labels
from finalsay.scoring.training.targets import Targets
from finalsay.scoring.training.train import MIN_TRAINING_ROW_COUNT
from finalsay.tabular.categories import cast_to_codes
from finalsay.tabular.labelled import LabelledTable

_MAX_PRIOR_WEIGHT = 3.0
_MIN_UPLOADED_TABLE_ROWS = 5000
"""The assumed table size of an uploaded model, whose card counts only its check rows."""
_PROBABILITY = pl.col("model_probability")


@dataclass(frozen=True)
class TrainingSet:
    """The rows of the ledger, followed by those of the original table."""

    features: pl.DataFrame
    targets: Targets
    summary: Retraining


def build_training_set(
    registry: Registry,
    cases: DecidedCases,
    rows: pl.DataFrame,
    original: LabelledTable | None,
    *,
    seed: int,
) -> TrainingSet:
    """Label the ledger's due `rows`, imputing hidden outcomes, and add the `original` table.

    Raises:
        Conflict: If no row has an outcome.
        InvalidTable: If `rows` is too small and there is no `original`.
    """
    program = cases.state.program
    rows = _fill_probabilities(registry, cases, rows).filter(
        IS_LABELLED | _PROBABILITY.is_not_null()
    )
    _require_enough_cases(program, rows, has_table=original is not None)
    features = cases.load_features(rows)
    layout, is_scored = (
        build_training_layout(program, features),
        rows["model_probability"].is_not_null(),
    )
    logged = _build_logged_cases(program, rows.filter(is_scored))
    prior_weight = 0.0 if original else _compute_prior_weight(cases.state, rows.height)
    imputation = impute_labels(
        layout,
        Encoder(layout).encode_frame(features.filter(is_scored)),
        logged,
        prior_weight=prior_weight,
        seed=seed,
    )
    labels, offsets = (
        rows["outcome"].cast(pl.Float64).to_numpy(writable=True),
        np.zeros(rows.height),
    )
    labels[is_scored.to_numpy()], offsets[is_scored.to_numpy()] = (
        imputation.labels,
        imputation.offsets,
    )
    frame = pl.DataFrame({"label": labels, "offset": offsets}).with_columns(
        weight=1.0, person=_select_persons(program, features)
    )
    if original:
        features = pl.concat([features, original.features])
        frame = pl.concat([frame, _describe_table_rows(original)])
    targets = Targets.from_labels(
        frame["label"].to_numpy(),
        weights=frame["weight"].to_numpy(),
        offsets=frame["offset"].to_numpy(),
        persons=frame["person"],
    )
    summary = Retraining(
        table_rows=frame.height - rows.height,
        labelled_rows=rows["outcome"].count(),
        imputed_rows=rows["outcome"].null_count(),
        overridden_rows=logged.is_overridden.sum(),
        override_offset=imputation.override_offset,
        prior_weight=prior_weight,
        drift_corrected=imputation.is_corrected,
    )
    return TrainingSet(features, targets, summary)


def _fill_probabilities(
    registry: Registry, cases: DecidedCases, rows: pl.DataFrame
) -> pl.DataFrame:
    """Give the active model's probability to the rows that have none logged."""
    state, is_unscored = cases.state, rows["model_probability"].is_null()
    if state.active is None or not is_unscored.any():
        return rows
    model = registry.get_scorer(state.program.name, state.active)
    scores = model.predict(cases.load_features(rows.filter(is_unscored)))
    return rows.with_columns(
        rows["model_probability"].clone().scatter(is_unscored.arg_true(), scores)
    )


def _build_logged_cases(program: Program, rows: pl.DataFrame) -> LoggedCases:
    is_selective = pl.col("observed") != "always"
    would_grant = (program.grant_threshold > _PROBABILITY) == program.grants_low
    is_censored = (
        rows.with_columns(pl.col("model_grant").fill_null(would_grant))
        .select(IS_CENSORED_BY_ADVICE)
        .to_series()
    )
    is_lottery_label = (pl.col("denial_observation_rate") > 0) & pl.col("lottery_won")
    flags = rows.select(
        is_overridden=IS_LABELLED & is_censored & ~is_lottery_label,
        is_random=IS_LABELLED & (is_lottery_label | ~is_selective),
    )
    return LoggedCases(
        rows["outcome"].cast(pl.Float64).to_numpy(),
        rows["model_probability"].cast(pl.Float64).to_numpy(),
        flags["is_overridden"].to_numpy(),
        flags["is_random"].to_numpy(),
    )


def _compute_prior_weight(state: ProgramState, case_count: int) -> float:
    """Return the size of the table behind the active model, relative to `case_count`.

    A retrained model carries the table of the latest model before it that came from one.
    """
    if state.active is None:
        return 0.0
    for version in reversed(list(state.models)[: list(state.models).index(state.active) + 1]):
        card = state.parse_card(version)
        table_rows = card.retraining.table_rows if card.retraining else card.rows
        if card.source == "uploaded":
            table_rows = max(table_rows or 0, _MIN_UPLOADED_TABLE_ROWS)
        if version in state.previously_active and table_rows:
            return min(table_rows / case_count, _MAX_PRIOR_WEIGHT)
    return 0.0


def _select_persons(program: Program, features: pl.DataFrame) -> pl.Expr:
    """Return each case's person, which is null unless the person column is a recorded feature."""
    name = program.training and program.training.person_column
    if name and name in features.columns:
        return pl.lit(cast_to_codes(features[name]))
    return pl.lit(None, pl.String)


def _describe_table_rows(table: LabelledTable) -> pl.DataFrame:
    return pl.DataFrame({"label": table.outcome.astype(np.float64)}).with_columns(
        offset=0.0,
        weight=1.0 if table.weights is None else table.weights / table.weights.mean(),
        person=pl.lit(None, pl.String) if table.persons is None else table.persons,
    )


def _require_enough_cases(program: Program, rows: pl.DataFrame, *, has_table: bool) -> None:
    if not rows["outcome"].count():
        raise Conflict(
            f"{program.name} has no labelled case to learn from: no decision has an outcome that "
            "is due and can be seen. Record outcomes first."
        )
    if not has_table and rows.height < MIN_TRAINING_ROW_COUNT:
        raise InvalidTable(
            f"{program.name} has {rows.height} cases to learn from, and training needs "
            f"{MIN_TRAINING_ROW_COUNT}. Add the original table with --data, or wait for more "
            "outcomes."
        )
