"""Train a model on a labelled table and evaluate it on held-out rows."""

from hashlib import sha256

import numpy as np
import polars as pl

from finalsay.errors import InvalidTable
from finalsay.program import Program
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.schemas.cards import Split
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.baseline import compute_baseline
from finalsay.scoring.card import Candidate, CaseSample, Evaluation, FirstFit, build_card
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.layout import Layout
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.parity_check import load_verified_scorer
from finalsay.scoring.training.learners import CANDIDATE_DEPTHS, ArtifactLearner, tune_learner
from finalsay.scoring.training.preparation import (
    MAX_CATEGORY_COUNT,
    build_training_layout,
    require_thresholds,
)
from finalsay.scoring.training.rare_blanks import marginalize_rare_blanks
from finalsay.scoring.training.targets import Targets
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.text import format_count

MIN_TRAINING_ROW_COUNT = 100
MIN_ROWS_PER_OUTCOME = 10
_MIN_PERSON_COUNT = 20
_PROGRESS_STEP_COUNT = len(CANDIDATE_DEPTHS) + 2


def train_model(
    program: Program,
    features: pl.DataFrame,
    outcome: BoolArray,
    groups: pl.DataFrame,
    *,
    persons: pl.Series | None = None,
    weights: Floats | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Candidate:
    """Train a model on every row.

    The card's metrics and the candidate's `cases` are from a first fit with the same settings, to
    which a fifth of the rows was held out.

    Args:
        persons: Each row's person. One person's rows stay on one side of every split.
        weights: Positive sample weights, for fitting and for the card.

    Raises:
        InvalidProgram: If the program has no thresholds or no inputs.
        InvalidTable: If the table lacks an input, or has too few rows of either outcome.
    """
    outcome = np.asarray(outcome, dtype=bool)
    require_thresholds(program)
    layout = build_training_layout(program, features)
    targets = Targets.from_labels(outcome, weights=weights, persons=persons)
    _require_enough_rows(targets)
    rng = np.random.default_rng(seed)
    is_held_out = targets.draw_holdout_mask(rng)

    first_features, first_targets = features.filter(~is_held_out), targets.filter_rows(~is_held_out)
    first_layout = build_training_layout(program, features, ~is_held_out)
    learner = _tune_learner(program, first_layout, first_features, first_targets, rng, progress)
    first_artifact, first_layout = _fit_model(learner, first_layout, first_features, first_targets)
    first_model = create_scorer(first_artifact, first_layout, table_budget=0)
    held_out = CaseSample(
        features, pl.Series(outcome), groups, None if weights is None else targets.weights
    ).filter_rows(pl.Series(is_held_out))
    evaluation = Evaluation(
        outcome[is_held_out],
        first_model.predict(held_out.features),
        groups.filter(is_held_out) if groups.width else groups,
        held_out.weights,
        None if persons is None else targets.persons[is_held_out],
    )
    progress(_PROGRESS_STEP_COUNT - 1, _PROGRESS_STEP_COUNT)

    artifact, layout = _fit_model(learner, layout, features, targets)
    model = load_verified_scorer(artifact, layout)
    # Thin the rows by weight. Resampling would repeat rare values, which the baseline must omit.
    in_baseline = rng.random(len(outcome)) * np.quantile(targets.weights, 0.99) < targets.weights
    sample = features.filter(in_baseline)
    baseline = compute_baseline(layout, sample, model.predict(sample), program)
    warnings = _list_feature_warnings(layout, features)
    card = build_card(program, model, "trained", baseline, evaluation, warnings)
    card.rows = len(outcome)
    card.split = Split(seed=seed, outcomes=hash_outcomes(outcome), refitted=True)
    progress(_PROGRESS_STEP_COUNT, _PROGRESS_STEP_COUNT)
    return Candidate(artifact, layout, card, held_out, FirstFit(first_model, is_held_out))


def train_on_targets(
    program: Program,
    features: pl.DataFrame,
    targets: Targets,
    *,
    test_cases: CaseSample | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Candidate:
    """Train on soft labels. The card has metrics only if there are labelled `test_cases`."""
    require_thresholds(program)
    layout = build_training_layout(program, features)
    _require_enough_rows(targets)
    rng = np.random.default_rng(seed)
    learner = _tune_learner(program, layout, features, targets, rng, progress)
    artifact, layout = _fit_model(learner, layout, features, targets)
    model, evaluation = load_verified_scorer(artifact, layout), None
    if test_cases and test_cases.outcome is not None:
        evaluation = Evaluation(
            test_cases.outcome.to_numpy(),
            model.predict(test_cases.features),
            pl.DataFrame(test_cases.list_recorded_groups()),
        )
    baseline = compute_baseline(layout, features, model.predict(features), program)
    warnings = _list_feature_warnings(layout, features)
    card = build_card(program, model, "trained", baseline, evaluation, warnings)
    progress(_PROGRESS_STEP_COUNT, _PROGRESS_STEP_COUNT)
    return Candidate(artifact, layout, card)


def hash_outcomes(outcome: BoolArray) -> str:
    return sha256(outcome.tobytes()).hexdigest()


def _tune_learner(
    program: Program,
    layout: Layout,
    features: pl.DataFrame,
    targets: Targets,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> ArtifactLearner:
    progress(0, _PROGRESS_STEP_COUNT)
    return tune_learner(
        program,
        layout,
        Encoder(layout).encode_frame(features),
        targets,
        is_validation=targets.draw_holdout_mask(rng),
        seed=int(rng.integers(2**31)),
        on_step=lambda step: progress(step, _PROGRESS_STEP_COUNT),
    )


def _fit_model(
    learner: ArtifactLearner, layout: Layout, features: pl.DataFrame, targets: Targets
) -> tuple[bytes, Layout]:
    """Return the fitted artifact, and `layout` with any rarely blank inputs marked."""
    artifact = learner.fit_artifact(Encoder(layout).encode_frame(features), targets)
    return artifact, marginalize_rare_blanks(artifact, layout, features, targets.labels)


def _require_enough_rows(targets: Targets) -> None:
    """Raise `InvalidTable` unless there are enough rows, persons and rows of each outcome."""
    row_count = len(targets.labels)
    if row_count < MIN_TRAINING_ROW_COUNT:
        raise InvalidTable(
            f"Training needs at least {MIN_TRAINING_ROW_COUNT} rows with an outcome; there are "
            f"{row_count}."
        )
    adverse_count = round(targets.labels.sum())
    if min(adverse_count, row_count - adverse_count) < MIN_ROWS_PER_OUTCOME:
        raise InvalidTable(
            f"Training needs at least {MIN_ROWS_PER_OUTCOME} rows of each outcome, but "
            f"{adverse_count:,} of {row_count:,} are adverse. Check `column` and `positive` "
            "under [outcome], or add rows."
        )
    if (person_count := targets.persons.max() + 1) < _MIN_PERSON_COUNT:
        raise InvalidTable(
            f"Training needs at least {_MIN_PERSON_COUNT} persons; there are {person_count}. "
            "Check `person_column` under [training]."
        )


def _list_feature_warnings(layout: Layout, features: pl.DataFrame) -> list[str]:
    """Return warnings about constant inputs and about values too rare to learn from."""
    warnings, special_columns = [], {(column.feature, column.special) for column in layout.columns}
    for model_input in layout.inputs:
        column = features[model_input.feature]
        if column.n_unique() == 1:
            warnings.append(f"{model_input.feature} never varies, so the model ignores it.")
        elif model_input.type == "category":
            rare_count = column.drop_nulls().n_unique() - len(model_input.categories)
            if rare_count:
                warnings.append(
                    f"The model leaves out {format_count(rare_count, 'rare value')} of "
                    f"{model_input.feature}, and scores such a value as unknown. It keeps up to "
                    f"{MAX_CATEGORY_COUNT:,} categories that have at least {MIN_GROUP_SIZE} rows "
                    "each."
                )
        if model_input.rarely_missing:
            warnings.append(
                f"{model_input.feature} is blank in only "
                f"{format_count(column.null_count(), 'row')}, too few to learn from, so a blank "
                "there is left out of the score."
            )
        for code in model_input.special:
            if (model_input.feature, code) not in special_columns:
                warnings.append(
                    f"Under {MIN_GROUP_SIZE} rows have {model_input.feature} = {code:g}, so the "
                    "model scores that code as unknown."
                )
    return warnings
