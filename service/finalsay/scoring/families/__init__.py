"""The model families that can be hosted.

To add one, implement `ModelFamily` in a package here and add an instance to `FAMILIES`.
Code outside `finalsay.scoring` imports only this module, never a family.
"""

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import CALLER_ADVICE_HINT, ExportedEstimator, ModelFamily
from finalsay.scoring.families.lightgbm.family import LightGBMFamily
from finalsay.scoring.families.linear.family import LogisticRegressionFamily
from finalsay.scoring.families.scorecard.family import ScorecardFamily
from finalsay.scoring.families.trees.family import HistGradientBoostingFamily, RandomForestFamily
from finalsay.scoring.families.xgboost.family import XGBoostFamily

__all__ = [
    "CALLER_ADVICE_HINT",
    "FAMILIES",
    "ExportedEstimator",
    "ModelFamily",
    "find_estimator_family",
    "find_file_family",
    "get_family",
]

FAMILIES: tuple[ModelFamily, ...] = (
    LightGBMFamily(),
    HistGradientBoostingFamily(),
    RandomForestFamily(),
    LogisticRegressionFamily(),
    ScorecardFamily(),
    XGBoostFamily(),
)
"""An uploaded file or an estimator belongs to the first family that accepts it.

XGBoost is last because it accepts any JSON or UBJ object.
"""


def get_family(tag: str) -> ModelFamily:
    """Return the family that is stored as `tag`, or raise `InvalidModel` if there is none."""
    for family in FAMILIES:
        if family.tag == tag:
            return family
    raise InvalidModel(
        f"The model's family is {tag!r}, which this release cannot load. Upgrade finalsay to the "
        "release that added the model."
    )


def find_file_family(file: bytes) -> ModelFamily | None:
    """Return the family whose file format `file` appears to have."""
    return next((family for family in FAMILIES if family.accepts_file(file)), None)


def find_estimator_family(estimator: object) -> ModelFamily | None:
    """Return the family that can export the scikit-learn `estimator`."""
    return next((family for family in FAMILIES if family.accepts_estimator(estimator)), None)
