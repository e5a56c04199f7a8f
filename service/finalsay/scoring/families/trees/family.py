"""The base of the families that store a `TreeEnsemble`, and scikit-learn's two such families."""

from typing import Any

from finalsay.scoring.families.base import (
    EstimatorInputs,
    ExportedEstimator,
    ModelFamily,
    UploadedModel,
)
from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.blanks import ObservedValues
lazy from finalsay.scoring.encoding import Matrix
lazy from finalsay.scoring.families.trees import estimators
lazy from finalsay.scoring.families.trees.artifact import TreeEnsemble
lazy from finalsay.scoring.families.trees.reference import explain_with_shap
lazy from finalsay.scoring.families.trees.scorer import TreeEnsembleScorer
lazy from finalsay.stats.arrays import Floats


class TreeEnsembleFamily(ModelFamily):
    """A family whose artifact is a `TreeEnsemble`. It accepts that artifact as a file."""

    def accepts_file(self, file: bytes) -> bool:
        return file.startswith(b'{"finalsay_trees":"%b"' % self.tag.encode())

    def parse_file(self, file: bytes) -> UploadedModel:
        ensemble = TreeEnsemble.parse(file)
        return UploadedModel(
            family=self.tag,
            artifact=ensemble.serialize(),
            column_names=[],
            is_categorical=ensemble.is_categorical,
            categories=[[] for _ in ensemble.is_categorical],
        )

    def load_scorer(
        self, artifact: bytes, layout: Layout, observed: ObservedValues, table_budget: int | None
    ) -> TreeEnsembleScorer:
        return TreeEnsembleScorer(artifact, layout, observed, table_budget)

    def compute_reference(self, artifact: bytes, rows: Matrix) -> tuple[Floats, Floats, float]:
        return explain_with_shap(artifact, rows)


class RandomForestFamily(TreeEnsembleFamily):
    """scikit-learn's random forests and extra trees."""

    tag = "random_forest"
    name = "random forest"
    estimator_names = ("RandomForestClassifier", "ExtraTreesClassifier")

    def accepts_estimator(self, estimator: object) -> bool:
        return type(estimator) in estimators.FOREST_TYPES

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        return estimators.export_forest(estimator, self.tag)


class HistGradientBoostingFamily(TreeEnsembleFamily):
    """scikit-learn's histogram-based gradient boosting."""

    tag = "hist_gradient_boosting"
    name = "histogram gradient boosting"
    estimator_names = ("HistGradientBoostingClassifier",)
    scores_unseen_categories = True

    def accepts_estimator(self, estimator: object) -> bool:
        return type(estimator) in estimators.BOOSTING_TYPES

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        return estimators.export_boosting(estimator, self.tag)
