"""Turn an uploaded model file or exported pipeline into a verified candidate."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from finalsay.errors import InvalidInput, InvalidModel, InvalidTable
from finalsay.program import Program
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.baseline import compute_baseline, count_common_categories
from finalsay.scoring.blanks import ObservedValues
from finalsay.scoring.card import Candidate, CaseSample, Evaluation, build_card
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.families import get_family
from finalsay.scoring.families.base import UploadedModel
from finalsay.scoring.layout import Layout
from finalsay.scoring.loading import create_scorer
from finalsay.scoring.parity_check import load_verified_scorer
from finalsay.scoring.training.preparation import require_columns, require_thresholds
from finalsay.scoring.upload.agreement import predict_without_averaging, require_agreement
from finalsay.scoring.upload.column_map import ColumnMap, FeatureMap
from finalsay.scoring.upload.export_file import is_export, read_export
from finalsay.scoring.upload.matching import match_columns
from finalsay.scoring.upload.model_file import detect_family, read_model_file
from finalsay.scoring.upload.rare_categories import redact_rare_categories
from finalsay.scoring.upload.scorecard import convert_scorecard, read_scorecard
from finalsay.stats.arrays import BoolArray, Floats
from finalsay.text import format_list

CHECK_TOLERANCE = 1e-3
"""The largest accepted difference from the owner's probabilities. It allows for three decimals."""
EXPORT_TOLERANCE = 1e-4
_UNVERIFIED_WARNING = (
    "The scores were not compared with the owner's own. Give --check a table with those in a "
    "column `probability`, to confirm that features are encoded as in training."
)


@dataclass(frozen=True)
class CheckRows:
    """Cases to verify a model on. They give the drift baseline and, with outcomes, the metrics."""

    features: pl.DataFrame
    probabilities: Floats | pl.Series | None = None
    """What the owner's own code gives for these rows; null or NaN where not known."""
    outcomes: BoolArray | pl.Series | None = None
    """True is adverse; null where not known."""
    groups: pl.DataFrame | None = None


@dataclass(frozen=True)
class _ExpectedScores:
    """Check rows for which the owner gave probabilities, and how closely they must match."""

    features: pl.DataFrame
    probabilities: Floats
    tolerance: float


def import_model(
    program: Program,
    file: bytes,
    *,
    mapping: ColumnMap | None = None,
    check: CheckRows | None = None,
) -> Candidate:
    """Parse a model `file` or scorecard, match it to the program, and verify its scores.

    An export file has its own map and check rows. If `check` is given too, the model must agree
    with both, and `check` supplies the card's baseline and metrics.

    Raises:
        InvalidModel: If the file is invalid, does not match the program, or scores differently
            from the reference implementation or from its owner's probabilities.
        InvalidTable: If the check rows are empty or lack one of the model's inputs.
    """
    require_thresholds(program)
    checks = [(check, CHECK_TOLERANCE)] if check else []
    if is_export(file):
        if mapping:
            raise InvalidInput("An exported file holds its own map, so leave the map out.", "map")
        file, mapping, table = read_export(file, program)
        exported_rows = CheckRows(table.features, table.probability, table.outcome, table.groups)
        checks.append((exported_rows, EXPORT_TOLERANCE))
        check = check or exported_rows
    elif not detect_family(file) and (scorecard := read_scorecard(file)) is not None:
        check_features = check.features if check else None
        file, mapping = convert_scorecard(scorecard, program, mapping, check_features)
    mapping = mapping or ColumnMap()

    upload = read_model_file(file)
    if mapping.scorecard:
        raise InvalidModel("The map has [scorecard], but the file is not a scorecard table.")
    verified_categories = _collect_verified_categories(program, check)
    layout = match_columns(program, upload, mapping, verified_categories.keys())
    inferred_codes = _find_inferred_numeric_codes(layout, mapping)
    expectations = _collect_expected_scores(layout, checks)
    artifact, rounds_note = _choose_rounds(upload, layout, expectations)

    observed = _collect_observed_values(layout, [rows.features for rows, _ in checks])
    model = load_verified_scorer(artifact, layout, observed)
    _require_all_categories(model)
    differences = [
        require_agreement(
            model,
            expected.features,
            expected.probabilities,
            expected.tolerance,
            inferred_numeric=list(inferred_codes),
        )
        for expected in expectations
    ]

    warnings = _list_input_warnings(program, model)
    baseline = evaluation = cases = None
    if check:
        probability = model.predict(check.features)
        baseline = compute_baseline(layout, check.features, probability, program)
        outcomes = None if check.outcomes is None else pl.Series(check.outcomes)
        cases = CaseSample(check.features, outcomes, check.groups)
        if outcomes is not None:
            evaluation = _build_evaluation(outcomes, probability, check.groups)
            warnings.append("The figures flatter the model if it was trained on the check data.")
        warnings += _list_unverified_code_warnings(inferred_codes, verified_categories)
    else:
        warnings += _list_inferred_blank_warnings(model.layout)
    if not expectations:
        warnings += filter(None, [rounds_note, _UNVERIFIED_WARNING])
    card = build_card(program, model, "uploaded", baseline, evaluation, warnings)
    card.largest_difference, card.rounds = max(differences, default=None), rounds_note
    return Candidate(
        get_family(layout.family).strip_names(artifact),
        redact_rare_categories(model, program, check.features if check else None),
        card,
        cases,
    )


def _collect_expected_scores(
    layout: Layout, checks: list[tuple[CheckRows, float]]
) -> list[_ExpectedScores]:
    """Validate each (rows, tolerance) in `checks`, and return those that have probabilities."""
    expectations = []
    for rows, tolerance in checks:
        require_columns(rows.features, layout.features)
        if rows.features.is_empty():
            raise InvalidTable("The check data has no rows.")
        probabilities = np.asarray([] if rows.probabilities is None else rows.probabilities, float)
        if not np.isnan(probabilities).all():
            expectations.append(_ExpectedScores(rows.features, probabilities, tolerance))
    return expectations


def _choose_rounds(
    upload: UploadedModel, layout: Layout, expectations: list[_ExpectedScores]
) -> tuple[bytes, str | None]:
    """Return the truncated or the whole artifact, whichever agrees better, and a note on why.

    A model that was trained further keeps its old best iteration, so that alone is unreliable.
    """
    if not upload.rounds:
        return upload.artifact, None
    best_count, total_count = upload.rounds
    truncation_note = (
        f"The first {best_count} of the model's {total_count} rounds are used, up to its "
        "best_iteration."
    )
    if not expectations:
        return upload.artifact, (
            f"{truncation_note} If it was trained further since, that is too few: give check rows "
            "with your own probabilities, and they decide."
        )

    def compute_max_difference(artifact: bytes) -> float:
        model = create_scorer(artifact, layout, table_budget=0)
        differences = [
            np.abs(predict_without_averaging(model, expected.features) - expected.probabilities)
            for expected in expectations
        ]
        return float(np.nanmax(np.concatenate(differences)))

    untruncated = upload.untruncated_artifact
    if untruncated and compute_max_difference(untruncated) < compute_max_difference(
        upload.artifact
    ):
        return untruncated, (
            f"All {total_count} rounds of the model are used, because that agrees with the check "
            f"rows. Its best_iteration, which would keep {best_count}, is ignored."
        )
    return upload.artifact, f"{truncation_note} That agrees with the check rows."


def _collect_observed_values(layout: Layout, tables: list[pl.DataFrame]) -> ObservedValues:
    """Collect each input's frequent categories from `tables`, plus None if it is ever blank."""
    if not tables:
        return {}
    rows = pl.concat([table[layout.features] for table in tables], how="vertical_relaxed")
    is_blank = np.isnan(Encoder(layout).compute_codes(rows))
    observed: dict[str, list[str | None]] = {}
    for index, model_input in enumerate(layout.inputs):
        category_counts = (
            count_common_categories(rows[model_input.feature])
            if model_input.type == "category"
            else []
        )
        observed[model_input.feature] = [name for name, _ in category_counts]
        if is_blank[:, index].any():
            observed[model_input.feature].append(None)
    return observed


def _collect_verified_categories(program: Program, check: CheckRows | None) -> dict[str, set[str]]:
    """Return each category feature's values on rows that have the owner's probability.

    Features with a single value are omitted, because one value cannot confirm an encoding.
    """
    if check is None or check.probabilities is None:
        return {}
    rows = check.features.filter(~np.isnan(np.asarray(check.probabilities, float)))
    values_by_feature = {
        name: set(rows[name].drop_nulls().unique().cast(pl.String))
        for name, feature in program.features.items()
        if feature.type == "category" and name in rows.columns
    }
    return {name: values for name, values in values_by_feature.items() if len(values) > 1}


def _find_inferred_numeric_codes(layout: Layout, mapping: ColumnMap) -> dict[str, list[str]]:
    """Return the features, with their categories, whose numeric codes were not in the map."""
    inferred_codes = {}
    for model_input in layout.inputs:
        feature_map = mapping.features.get(model_input.feature, FeatureMap())
        is_declared = feature_map.codes or feature_map.numeric or feature_map.conversions
        if model_input.codes and not is_declared:
            inferred_codes[model_input.feature] = model_input.categories
    return inferred_codes


def _require_all_categories(model: BaseScorer) -> None:
    """Raise `InvalidModel` if the model splits on a category code that has no name."""
    for column_index, category_count in model.structure.category_counts.items():
        model_input = model.layout.inputs[model.encoder.feature_indices[column_index]]
        is_positional = not (model_input.codes or model.layout.columns[column_index].conversion)
        if is_positional and category_count > len(model_input.categories):
            raise InvalidModel(
                f"The model splits on at least {category_count} categories of "
                f"'{model_input.feature}', but only {len(model_input.categories)} are named. List "
                "all that it was trained with."
            )


def _build_evaluation(
    outcomes: pl.Series, probability: Floats, groups: pl.DataFrame | None
) -> Evaluation:
    """Build an evaluation from the rows whose outcome is known."""
    has_outcome = outcomes.is_not_null()
    return Evaluation(
        outcomes.drop_nulls().cast(pl.Boolean).to_numpy(),
        probability[has_outcome.to_numpy()],
        groups.filter(has_outcome) if groups is not None and groups.width else pl.DataFrame(),
    )


def _list_input_warnings(program: Program, model: BaseScorer) -> list[str]:
    """Return warnings about inputs marked `input = false` and values that the model never saw."""
    warnings = []
    for model_input in model.layout.inputs:
        feature = program.features[model_input.feature]
        known_categories = set(model_input.categories)
        if not feature.input:
            warnings.append(f"The model uses {model_input.feature}, which is marked input = false.")
        if unseen := [value for value in feature.values or {} if value not in known_categories]:
            warnings.append(
                f"The model never saw {model_input.feature} = {format_list(unseen, 10)}, "
                + (
                    "and will score that by its owner's rule for unknown values."
                    if "unseen" in model_input.handles
                    else "and will leave that input out of such a case's score."
                )
            )
    return warnings


def _list_unverified_code_warnings(
    inferred_codes: dict[str, list[str]], verified_categories: dict[str, set[str]]
) -> list[str]:
    """Return warnings about inferred numeric codes that no check row confirmed."""
    warnings = []
    for name, categories in inferred_codes.items():
        if unverified := [value for value in categories if value not in verified_categories[name]]:
            warnings.append(
                f"The codes of {name} are fed as plain numbers. The check confirms that, but has "
                f"no row with {format_list(unverified, 10)}."
            )
    return warnings


def _list_inferred_blank_warnings(layout: Layout) -> list[str]:
    """Return a warning if the model alone showed that some inputs were never blank."""
    names = [model_input.feature for model_input in layout.inputs if model_input.averages_blanks]
    if not names:
        return []
    return [
        f"The model shows no sign of missing values in {format_list(names, 10)}, so a blank there "
        "is left out of the score. If training had blanks, give check rows that have some."
    ]
