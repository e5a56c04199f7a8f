"""Export a fitted scikit-learn estimator for hosting. This runs in the owner's process."""

from finalsay.sklearn.exporting import export

__all__ = ["export"]
