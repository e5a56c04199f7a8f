"""The `ModelFamily` of points scorecards. `upload.scorecard` converts a table to its file."""

from finalsay.scoring.families.trees.family import TreeEnsembleFamily


class ScorecardFamily(TreeEnsembleFamily):
    """A scorecard as one tree per feature, whose TreeSHAP value is its points less their mean."""

    tag = "scorecard"
    name = "scorecard"
    save_hint = "a scorecard as a table with the columns feature, bin and points"
