"""The `ModelFamily` of LightGBM."""

import re
import sys
from typing import Any

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import EstimatorInputs, ExportedEstimator, UploadedModel
from finalsay.scoring.families.trees.family import TreeEnsembleFamily
lazy from finalsay.scoring.families.lightgbm.parser import parse_model_text

_TEXT_PATTERN = re.compile(rb"tree\s+version=")
_JSON_DUMP_PATTERN = re.compile(rb'\{\s*"name":\s*"tree"')


class LightGBMFamily(TreeEnsembleFamily):
    """LightGBM's text files and its scikit-learn classifier."""

    tag = "lightgbm"
    name = "LightGBM"
    save_hint = 'a LightGBM booster with save_model("model.txt")'
    estimator_names = ("LGBMClassifier",)
    scores_unseen_categories = True

    def accepts_file(self, file: bytes) -> bool:
        is_native = _TEXT_PATTERN.match(file) or _JSON_DUMP_PATTERN.match(file)
        return bool(is_native) or super().accepts_file(file)

    def parse_file(self, file: bytes) -> UploadedModel:
        if _JSON_DUMP_PATTERN.match(file):
            raise InvalidModel(f"The file is the output of dump_model. Save {self.save_hint}.")
        if _TEXT_PATTERN.match(file):
            return parse_model_text(file, self.tag)
        return super().parse_file(file)

    def accepts_estimator(self, estimator: object) -> bool:
        # LightGBM is not a dependency, but whoever has its estimator has imported it.
        lightgbm = sys.modules.get("lightgbm")
        return lightgbm is not None and type(estimator) is lightgbm.LGBMClassifier

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        booster = estimator.booster_
        model = parse_model_text(booster.model_to_string().encode(), self.tag)
        # LightGBM replaces each pandas category column, ordered or not, with its codes.
        pandas_columns = inputs.list_category_columns()
        return ExportedEstimator(
            model.artifact,
            categorical_columns={index for index, flag in enumerate(model.is_categorical) if flag},
            category_values=dict(
                zip(pandas_columns, booster.pandas_categorical or [], strict=False)
            ),
        )
