"""The `ModelFamily` of logistic regression."""

from typing import Any

from pydantic import ValidationError
lazy import numpy as np
lazy from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import (
    EstimatorInputs,
    ExportedEstimator,
    ModelFamily,
    UploadedModel,
)
from finalsay.scoring.families.limits import MAX_COLUMN_COUNT, require_at_most, require_two_classes
from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.blanks import ObservedValues
lazy from finalsay.scoring.encoding import Matrix
lazy from finalsay.scoring.families.linear.model import LinearModel, LinearScorer
lazy from finalsay.stats.arrays import Floats


class LogisticRegressionFamily(ModelFamily):
    """scikit-learn's logistic regression."""

    tag = "logistic_regression"
    name = "logistic regression"
    estimator_names = ("LogisticRegression",)
    accepts_missing = False

    def accepts_file(self, file: bytes) -> bool:
        return file.startswith(b'{"finalsay_linear":')

    def parse_file(self, file: bytes) -> UploadedModel:
        try:
            model = LinearModel.model_validate_json(file)
        except ValidationError:
            raise InvalidModel(self.unreadable_message) from None
        return UploadedModel(
            family=self.tag,
            artifact=model.model_dump_json().encode(),
            column_names=[],
            is_categorical=[False for _ in model.weights],
            categories=[[] for _ in model.weights],
        )

    def load_scorer(
        self, artifact: bytes, layout: Layout, observed: ObservedValues, table_budget: int | None
    ) -> LinearScorer:
        return LinearScorer(LinearModel.model_validate_json(artifact), layout, observed)

    def compute_reference(self, artifact: bytes, rows: Matrix) -> tuple[Floats, Floats, float]:
        """Impute each column's mean, and take the margins from the uncentered formula."""
        model = LinearModel.model_validate_json(artifact)
        imputed = np.where(np.isnan(rows), model.means, rows)
        return (
            imputed @ model.weights + model.intercept,
            (imputed - model.means) * model.weights,
            float(np.dot(model.means, model.weights)) + model.intercept,
        )

    def accepts_estimator(self, estimator: object) -> bool:
        return type(estimator) in (LogisticRegression, LogisticRegressionCV)

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        require_two_classes(len(estimator.classes_))
        require_at_most(estimator.n_features_in_, MAX_COLUMN_COUNT, "columns")
        coefficients = estimator.coef_
        if hasattr(coefficients, "toarray"):
            coefficients = coefficients.toarray()
        model = LinearModel(
            finalsay_linear=1,
            intercept=np.ravel(estimator.intercept_).item(),
            weights=coefficients.ravel().tolist(),
            means=inputs.compute_means(),
        )
        return ExportedEstimator(model.model_dump_json().encode())
