"""Compare an uploaded model's scores with its owner's, and diagnose any difference."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from finalsay.errors import InvalidModel
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.layout import Layout
from finalsay.scoring.upload.matching import treat_zeros_as_missing
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.text import format_list

_MAX_DIAGNOSIS_ROW_COUNT = 5_000
"""The number of rows used for diagnosis. Up to half are rows whose scores differ."""
_MIN_PATTERN_ROW_COUNT = 10
_EXPORT_HINT = "or write the file with finalsay.sklearn.export"


def predict_without_averaging(
    model: BaseScorer, rows: pl.DataFrame, layout: Layout | None = None
) -> Floats:
    """Predict as the owner's code does, without averaging over blank or unseen inputs."""
    return model.predict(rows, Encoder(layout or model.layout))


def require_agreement(
    model: BaseScorer,
    rows: pl.DataFrame,
    expected: Floats,
    tolerance: float,
    *,
    inferred_numeric: list[str],
) -> float:
    """Return the largest absolute difference from the `expected` probabilities.

    Args:
        inferred_numeric: Category features whose codes were assumed to be plain numbers.

    Raises:
        InvalidModel: If any difference exceeds `tolerance`. The message gives the likely cause.
    """
    actual = predict_without_averaging(model, rows)
    differences = np.abs(actual - expected)
    worst_row, is_mismatch = int(np.nanargmax(differences)), differences > tolerance
    if not is_mismatch.any():
        return float(differences[worst_row])
    sample_rows = np.concatenate(
        [
            np.flatnonzero(mask)[: _MAX_DIAGNOSIS_ROW_COUNT // 2]
            for mask in (is_mismatch, differences <= tolerance)
        ]
    )
    cause = next(
        _diagnose_disagreement(
            model, rows[sample_rows], actual[sample_rows], expected[sample_rows], tolerance
        )
    )
    if inferred_numeric:
        cause += (
            f" The codes of {format_list(inferred_numeric, 10)} were tried as plain numbers; "
            "see --map."
        )
    raise InvalidModel(
        f"The model scores {is_mismatch.sum():,} of {len(differences):,} check rows unlike its "
        f"owner: case number {worst_row + 1} gets {actual[worst_row]:.4f}, not "
        f"{expected[worst_row]:.4f}. {cause}"
    )


def _diagnose_disagreement(
    model: BaseScorer, rows: pl.DataFrame, actual: Floats, expected: Floats, tolerance: float
) -> Iterator[str]:
    """Yield likely causes of the disagreement, the most certain first."""
    layout, is_mismatch = model.layout, np.abs(actual - expected) > tolerance
    codes = Encoder(layout).compute_codes(rows)

    def matches_expected(scores: Floats) -> bool:
        return bool(np.abs(scores - expected).max() <= tolerance)

    if matches_expected(1 - actual):
        yield (
            "Your probabilities are one minus the model's, so the target is inverted. Either you "
            "took column 0 of predict_proba instead of column 1, or the model predicts the good "
            "outcome and must be trained again with 1 for the adverse one."
        )
    if np.isin(expected, (0, 1)).all():
        yield "Your probabilities are all 0 or 1. Take them from predict_proba, not from predict."
    if any(matches_expected(actual.round(decimals)) for decimals in (1, 2)):
        yield "Your probabilities are rounded. Give them with at least four decimals."
    if np.abs(np.sort(actual) - np.sort(expected)).max() <= tolerance:
        yield "The same scores occur on other rows, so your probabilities are in another order."
    if matches_expected(predict_without_averaging(model, rows, treat_zeros_as_missing(layout))):
        yield (
            "The scores agree if zeros count as missing, so the model was trained on a sparse "
            f"matrix. Put `sparse = true` in the map, {_EXPORT_HINT}."
        )
    for code in _guess_missing_codes(codes):
        inputs = [
            model_input.model_copy(update={"missing_code": code}) for model_input in layout.inputs
        ]
        if matches_expected(
            predict_without_averaging(model, rows, layout.model_copy(update={"inputs": inputs}))
        ):
            yield (
                f"The scores agree if {code:g} counts as missing. Put `missing_code = {code:g}` "
                f"in the map, {_EXPORT_HINT}."
            )
    if _has_same_ranking(actual, expected, tolerance):
        yield (
            "Both put the cases in the same order, so yours are probably calibrated. Give "
            f"[calibration] in the map, {_EXPORT_HINT}."
        )
    if names := _find_rescaled_features(model, rows):
        yield (
            f"The values of {format_list(names, 10)} lie outside the range at which the trees "
            "split, so they were probably scaled in training. Give `scale` in the map, "
            f"{_EXPORT_HINT}."
        )
    if names := _find_imputed_features(layout, np.isnan(codes), is_mismatch):
        yield (
            f"Only rows with a blank in {format_list(names, 10)} differ, so blanks were probably "
            f"filled in before training. Give `fill` in the map, {_EXPORT_HINT}."
        )
    if (
        len(actual) >= _MIN_PATTERN_ROW_COUNT
        and np.cov(actual, expected)[0, 1] < -0.8 * actual.std() * expected.std()
    ):
        yield (
            "Your probabilities fall where the model's rise, so the target is probably inverted. "
            "The model must predict the adverse outcome."
        )
    categories = [model_input.feature for model_input in layout.inputs if model_input.categories]
    yield (
        "Check that these rows were scored by this very model"
        + (f", the order of the categories of {format_list(categories, 10)}" if categories else "")
        + ", and any step that changes the values before they reach it."
    )


def _guess_missing_codes(codes: Floats) -> list[float]:
    """Return up to eight integer column extremes that may be sentinels, such as -999."""
    extremes = {
        float(extreme)
        for column in codes.T
        if len(values := column[np.isfinite(column)])
        for extreme in (values.min(), values.max())
        if extreme.is_integer()
    }
    return sorted(extremes, key=lambda code: (code >= 0, "99" not in f"{code:g}", -abs(code)))[:8]


def _has_same_ranking(actual: Floats, expected: Floats, tolerance: float) -> bool:
    """Return whether `expected` is a non-constant monotone function of `actual`."""
    expected_by_rank = expected[actual.argsort()]
    has_variation = (
        len(np.unique(actual)) >= _MIN_PATTERN_ROW_COUNT and np.ptp(expected) > tolerance
    )
    return bool(
        has_variation
        and (np.maximum.accumulate(expected_by_rank) - expected_by_rank).max() <= tolerance
    )


def _find_rescaled_features(model: BaseScorer, rows: pl.DataFrame) -> list[str]:
    """Return the numeric features whose values and split thresholds barely overlap."""
    structure, columns, names = model.structure, Encoder(model.layout).encode_frame(rows), []
    for index, feature_index in enumerate(model.encoder.feature_indices):
        model_input = model.layout.inputs[feature_index]
        if model_input.type != "number":
            continue
        thresholds = np.unique(structure.split_thresholds[structure.split_columns == index])
        values = columns[np.isfinite(columns[:, index]), index]
        if (
            len(thresholds) > 2
            and len(values)
            and min(
                _compute_share_in_range(values, thresholds),
                _compute_share_in_range(thresholds, values),
            )
            < 0.2
        ):
            names.append(model_input.feature)
    return list(dict.fromkeys(names))


def _compute_share_in_range(values: Floats, reference: Floats) -> float:
    """Return the share of `values` between the minimum and maximum of `reference`."""
    return float(((reference.min() <= values) & (values <= reference.max())).mean())


def _find_imputed_features(
    layout: Layout, is_blank: BoolArray, is_mismatch: BoolArray
) -> list[str]:
    """Return features whose blanks account for every mismatched row, if there are such."""
    if is_mismatch.all() or not is_blank[is_mismatch].any(axis=1).all():
        return []
    # Greedy set cover of the mismatched rows.
    names, unexplained = [], is_blank[is_mismatch]
    while len(unexplained):
        index = int(unexplained.sum(axis=0).argmax())
        names.append(layout.inputs[index].feature)
        unexplained = unexplained[~unexplained[:, index]]
    return names
