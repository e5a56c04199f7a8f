"""The `ModelFamily` of XGBoost."""

import sys
from typing import Any

lazy import numpy as np
lazy import shap
lazy import xgboost

from finalsay.scoring.families.base import (
    EstimatorInputs,
    ExportedEstimator,
    ModelFamily,
    UploadedModel,
)
from finalsay.scoring.families.limits import MAX_CATEGORY_COUNT
from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.blanks import ObservedValues
lazy from finalsay.scoring.encoding import Matrix
lazy from finalsay.scoring.families.xgboost.artifact import (
    require_logistic_objective,
    strip_column_names,
)
lazy from finalsay.scoring.families.xgboost.forest import find_learned_missing, read_forest
lazy from finalsay.scoring.families.xgboost.parser import parse_model_file
lazy from finalsay.scoring.forest_scorer import ForestScorer
lazy from finalsay.stats.arrays import Floats


class XGBoostFamily(ModelFamily):
    """XGBoost's JSON and UBJ files, and its scikit-learn estimators."""

    tag = "xgboost"
    name = "XGBoost"
    save_hint = 'an XGBoost model with save_model("model.json")'
    estimator_names = ("XGBClassifier",)
    precision = "float32"
    sparse_zeros_are_missing = True

    def accepts_file(self, file: bytes) -> bool:
        return file.startswith(b"{")

    def prepare_parser(self) -> None:
        # Otherwise XGBoost spends a second importing scikit-learn, which parsing does not need.
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        xgboost.set_config(verbosity=0)

    def parse_file(self, file: bytes) -> UploadedModel:
        return parse_model_file(file, self.tag)

    def strip_names(self, artifact: bytes) -> bytes:
        return strip_column_names(artifact)

    def load_scorer(
        self, artifact: bytes, layout: Layout, observed: ObservedValues, table_budget: int | None
    ) -> ForestScorer:
        forest = read_forest(artifact)
        return ForestScorer(
            forest,
            layout,
            learned_missing=find_learned_missing(forest),
            observed=observed,
            table_budget=table_budget,
        )

    def compute_reference(self, artifact: bytes, rows: Matrix) -> tuple[Floats, Floats, float]:
        """Compute the margins with XGBoost and the contributions with the shap package."""
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(artifact))
        booster.feature_names = None
        matrix = xgboost.DMatrix(
            rows, feature_types=booster.feature_types, enable_categorical=True, nthread=1
        )
        explainer = shap.TreeExplainer(booster, feature_perturbation="tree_path_dependent")
        margins = booster.predict(matrix, output_margin=True).astype(np.float64)
        contributions = explainer.shap_values(matrix, check_additivity=False)
        # `expected_value` is valid only after `shap_values` has been called.
        return margins, contributions, float(np.ravel(explainer.expected_value)[0])

    def accepts_estimator(self, estimator: object) -> bool:
        return isinstance(estimator, xgboost.XGBModel)

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        objective = estimator.objective
        require_logistic_objective(str(getattr(objective, "__name__", objective)))
        booster = estimator.get_booster().copy()
        booster.feature_names = None
        column_types = booster.feature_types or []
        return ExportedEstimator(
            file=bytes(booster.save_raw("ubj")),
            categorical_columns={index for index, code in enumerate(column_types) if code == "c"},
            # XGBoost sends a negative code the way of one that no split lists.
            negative_code_replacement=MAX_CATEGORY_COUNT,
            missing_value=estimator.missing,
        )
