"""Check a scorer against its family's reference implementation, before a model is registered."""

import numpy as np

from finalsay.errors import InvalidModel
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.blanks import ObservedValues
from finalsay.scoring.encoding import Encoder, Matrix
from finalsay.scoring.families import get_family
from finalsay.scoring.layout import Layout
from finalsay.scoring.loading import create_scorer

TOLERANCE = 1e-3
"""In the margin's unit. Summing many trees in float32 causes differences of about 1e-5."""
_MAX_ROW_COUNT = 128
_MIN_ROW_COUNT = 4
_STEP_BUDGET = 200_000_000
"""The reference implementation's total work, which limits the row count for a large model."""
_BLANK_SHARE = 0.1


def load_verified_scorer(
    artifact: bytes, layout: Layout, observed: ObservedValues | None = None
) -> BaseScorer:
    """Load a model, and verify every scoring path against the reference on synthetic rows.

    Raises:
        InvalidModel: If a margin or factor differs by more than `TOLERANCE`, or the factors do
            not add up to the margin.
    """
    family = get_family(layout.family)
    scorer = create_scorer(artifact, layout, observed=observed)
    rows = generate_parity_rows(scorer)
    expected_margins, by_column, base_margin = family.compute_reference(artifact, rows)
    expected_factors = [np.bincount(scorer.encoder.feature_indices, row) for row in by_column]
    margins, factors = map(np.array, zip(*map(scorer.explain, rows), strict=True))
    averaged_factors = [scorer.explain_averaged(row)[1] for row in rows]
    differences = {
        "its factors plus base differ from its margin": (
            factors.sum(axis=1) + base_margin - expected_margins
        ),
        "its factors differ from the reference implementation's": (
            np.array([factors, averaged_factors]) - expected_factors
        ),
        "its margins differ from the reference implementation's": (
            np.array([margins, scorer.compute_margins(rows)]) - expected_margins
        ),
    }
    for description, difference in differences.items():
        max_difference = np.abs(difference).max()
        if not max_difference <= TOLERANCE:
            hint = " Train it again with shallower trees." if scorer.structure.tree_count else ""
            raise InvalidModel(
                f"The model cannot be explained exactly: on test rows {description} by "
                f"{max_difference:.2g}.{hint}"
            )
    return scorer


def generate_parity_rows(scorer: BaseScorer) -> Matrix:
    """Generate encoded rows with values at and just below the model's thresholds, and blanks."""
    # The reference does not average over blanks, and thresholds apply to already scaled columns.
    encoder, structure = Encoder(_remove_scaling(scorer.layout)), scorer.structure
    affordable_row_count = _STEP_BUDGET // (structure.explanation_cost + 1)
    row_count = min(max(affordable_row_count, _MIN_ROW_COUNT), _MAX_ROW_COUNT)
    rng = np.random.default_rng(0)
    split_features = encoder.feature_indices[structure.split_columns]
    split_thresholds = structure.split_thresholds.clip(-3e38, 3e38)
    codes = np.empty((row_count, len(scorer.layout.inputs)))
    for index, model_input in enumerate(scorer.layout.inputs):
        if model_input.categories:
            choices = np.array([*encoder.codes[model_input.feature].values(), np.nan])
        else:
            thresholds = split_thresholds[split_features == index]
            just_below = np.nextafter(thresholds, -np.inf)
            choices = np.concatenate([thresholds, just_below, [0, 1], model_input.special])
        codes[:, index] = rng.choice(choices, row_count)
    codes[rng.random(codes.shape) < _BLANK_SHARE] = np.nan
    return encoder.expand_codes(codes)


def _remove_scaling(layout: Layout) -> Layout:
    """Return a copy of `layout` whose numeric columns hold their feature's value unscaled."""
    columns = []
    for column in layout.columns:
        conversion = column.conversion and column.conversion.model_copy(update={"scale": None})
        columns.append(column.model_copy(update={"conversion": conversion}))
    return layout.model_copy(update={"columns": columns})
