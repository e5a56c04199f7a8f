import json
from hashlib import sha256

import numpy as np
import pytest
import xgboost

from finalsay.app.service import open_service
from finalsay.auth.access_log import list_access_records
from finalsay.registry.models import promote_model, register_model, set_suspended
from finalsay.retraining.replay import replay_assessments
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.scoring.base_scorer import BaseScorer
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.loading import load_release_0_1_scorer
from tests.support.casework import decide_cases, read_entry_bodies
from tests.support.toy import (
    Api,
    create_test_client,
    make_features,
    make_toy_table,
    train_toy_model,
)
from tests.test_releases import RELEASES, load_database


def test_each_assessment_is_replayed_with_its_own_model_and_thresholds(site):
    service, table = site.install().service, make_toy_table(60, seed=1)[0]
    first = decide_cases(service, "toy", table[:30])
    register_model(service.registry, "toy", train_toy_model(seed=1), actor="test")
    promote_model(service.registry, "toy", "2", actor="test")
    site.install(thresholds=[0.4, 0.5]).assess(features=make_features(None))
    decide_cases(service, "toy", table[30:], prefix="later")
    site.invoke("erase", "toy", "later0", "--yes")
    set_suspended(service.registry, "toy", True, actor="test")
    site.assess()
    position = site.position

    report = json.loads(site.invoke("replay", "toy", "--json").stdout)
    assert (report["replayed"], report["skipped"]) == (60, {"erased": 1, "no_advice": 1})
    assert report["largest_probability_difference"] == report["largest_factor_difference"] == 0

    report = replay_assessments(service, "toy", actor="test", model="2")
    logged = [assessment.advice.probability for assessment in first]
    gaps = abs(service.registry.get_scorer("toy", "2").predict(table[:30]) - logged)
    assert report.largest_probability_difference == pytest.approx(gaps.max(), abs=1e-6)
    assert not report.mismatches

    assert f"{logged[3]:.6f}" in site.invoke("replay", "toy", "c3").stdout
    assert "does not exist" in str(site.invoke("replay", "toy", "later0").exception)
    accesses = list_access_records(service.ledger, "toy")
    assert [access.rows for access in accesses] == [60, 60, 1]
    assert "c3" not in accesses[-1].parameters.values() and site.position == position


def test_a_factor_that_the_model_does_not_reproduce_fails_the_replay(site, monkeypatch):
    score_case = BaseScorer.score

    def score_with_error(*arguments):
        score = score_case(*arguments)
        score.contributions = score.contributions * 1.001
        return score

    site.install().assess()
    with monkeypatch.context() as patch:
        patch.setattr(BaseScorer, "score", score_with_error)
        faulty = site.assess()
    result = site.invoke("replay", "toy")
    assert result.exit_code == 3
    assert faulty["id"] in result.stdout and "differs in 1 assessment." in result.stdout


@pytest.mark.parametrize("release", RELEASES, ids=lambda directory: directory.name)
def test_the_log_of_each_release_is_reproduced(release, sqlite_settings, tmp_path):
    load_database(release, sqlite_settings, tmp_path)
    with open_service(sqlite_settings) as service:
        report = replay_assessments(service, "toy", actor="test")
    assert report.replayed and not report.mismatches


def test_a_blank_scored_under_the_rule_of_release_0_1_is_reproduced(
    sqlite_settings, tmp_path, monkeypatch
):
    load_database(RELEASES[0], sqlite_settings, tmp_path)
    with open_service(sqlite_settings) as service, create_test_client(service) as client:
        state, api = service.registry.load_state("toy"), Api(service, client)
        record = state.models[state.active]
        old_scorer = load_release_0_1_scorer(service.ledger.load_blob(record.blob), record.layout)
        case = {"features": make_features(None, region="never_seen"), "office": "o1"}
        api.assess(**case)
        monkeypatch.setattr(service.registry, "get_active_scorer", lambda *_: old_scorer)
        api.assess(**case)
        bodies = read_entry_bodies(service, "toy", EntryKind.ASSESSMENT)
        assert bodies[-1]["probability"] != bodies[-2]["probability"]
        assert not replay_assessments(service, "toy", actor="test").mismatches


def test_an_exported_model_gives_the_services_scores_in_xgboost(site, tmp_path):
    site.install()
    out, table = tmp_path / "model.json", make_toy_table(50, seed=1)[0]
    assert site.invoke("models", "export", "toy", "1", "--out", out).exit_code == 0
    description = json.loads((tmp_path / "model.json.card.json").read_text())
    assert description["sha256"] == sha256(out.read_bytes()).hexdigest()
    scorer = site.service.registry.get_scorer("toy", "1")
    scores = xgboost.Booster(model_file=out).inplace_predict(
        Encoder(scorer.layout).encode_frame(table)
    )
    np.testing.assert_allclose(scores, scorer.predict(table), atol=1e-5)

    out.write_text("my notes")
    assert "exists" in str(site.invoke("models", "export", "toy", "1", "--out", out).exception)
    assert out.read_text() == "my notes"
