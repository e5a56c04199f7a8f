"""The model-family interface, exercised with a linear family that exists only in this module."""

import json

import numpy as np
import pytest
from scipy.special import expit

from finalsay.errors import InvalidModel
from finalsay.scoring import families
from finalsay.scoring.base_scorer import BaseScorer, ModelStructure
from finalsay.scoring.families.base import ModelFamily, UploadedModel
from finalsay.scoring.loading import load_scorer
from finalsay.scoring.upload.import_model import CheckRows, import_model
from tests.support.models import make_loans_program, serialize_candidate, simulate_loans

CASE = {"age": 40, "debt": 0, "owner": True, "region": "north"}


class LinearScorer(BaseScorer):
    explainer = "linear"

    def __init__(self, weights, layout, observed):
        structure = ModelStructure(weights != 0, learned_missing=np.zeros(len(weights), bool))
        super().__init__(layout, structure, observed)
        self.weights = weights

    def explain(self, row):
        terms = np.where(np.isfinite(row), row, 0) * self.weights
        return terms.sum(), np.bincount(self.encoder.feature_indices, terms)

    explain_averaged = explain

    def compute_margins(self, rows, *, native_rounding=False):
        return np.where(np.isfinite(rows), rows, 0) @ self.weights


class LinearFamily(ModelFamily):
    """A file is "linear " followed by a JSON object of weights by column name."""

    tag = name = "linear"

    def accepts_file(self, file):
        return file.startswith(b"linear ")

    def parse_file(self, file):
        weights = json.loads(file.removeprefix(b"linear "))
        artifact = json.dumps(list(weights.values()), indent=1).encode()
        column_count = len(weights)
        return UploadedModel(
            self.tag, artifact, list(weights), [False] * column_count, [[]] * column_count
        )

    def load_scorer(self, artifact, layout, observed, table_budget):
        return LinearScorer(np.array(json.loads(artifact)), layout, observed)

    def compute_reference(self, artifact, rows):
        terms = np.nan_to_num(rows) * json.loads(artifact)
        return terms.sum(axis=1), terms, 0.0


@pytest.mark.usefixtures("read_in_process")
def test_a_new_family_gets_matching_verification_blanks_and_a_card(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", (LinearFamily(), *families.FAMILIES))
    features, outcome, _ = simulate_loans()
    expected = expit(-0.02 * features["age"].to_numpy() - features["owner"].to_numpy())
    check = CheckRows(features, expected, outcome)
    candidate = import_model(
        make_loans_program(), b'linear {"age": -0.02, "owner": -1}', check=check
    )
    assert (candidate.layout.family, candidate.card.trees) == ("linear", 0)
    assert candidate.card.largest_difference < 1e-6 and candidate.card.overall.auc > 0.5

    scorer = load_scorer(*serialize_candidate(candidate))
    assert scorer.score(CASE).select_top_factors(0, 2) == [("owner", -1), ("age", -0.8)]
    [warning] = scorer.score(CASE | {"age": None}).warnings
    assert (warning.code, warning.feature, warning.handling) == ("unseen_blank", "age", "left_out")


def test_a_layout_without_a_family_tag_loads_as_xgboost(trained, model):
    artifact, layout, card = serialize_candidate(trained)
    assert layout.pop("family") == "xgboost"
    assert load_scorer(artifact, layout, card).score(CASE) == model.score(CASE)


def test_an_unknown_family_tag_is_reported(trained):
    artifact, layout, card = serialize_candidate(trained)
    with pytest.raises(InvalidModel, match=r"'neural'.*Upgrade finalsay"):
        load_scorer(artifact, layout | {"family": "neural"}, card)
