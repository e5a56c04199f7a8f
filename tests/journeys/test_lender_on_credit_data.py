"""A lender's whole process on the credit data over HTTP, with simulated underwriters."""

from dataclasses import replace

import numpy as np
import pytest

from finalsay.program import Program, read_program
from finalsay.registry.models import register_model
from finalsay.registry.programs import apply_program
from finalsay.retraining.candidates import retrain_model
from finalsay.retraining.program_changes import preview_program_change
from finalsay.scoring.training.train import train_model
from finalsay.tabular.labelled import LabelledTable, read_labelled
from tests.support.datasets import compute_audit
from tests.support.prerequisites import get_shared_path

TRAINING_ROW_COUNT = 5000
SECTIONS = {
    "automation": {"levels": ["low", "medium"]},
    "thresholds": [0.15, 0.55],
    "grants": ["low", "medium"],
    "policy": {"exploration_rate": 0.1},
    "rules": [
        {"name": "age", "when": {"AGE": {"lt": 23}}, "action": "deny", "reason": "Under 23."},
        {"name": "large", "when": {"LIMIT_BAL": {"gt": 450000}}, "action": "require_approval"},
    ],
}


def decide_queue(api, rng):
    """Follow the advice on each waiting case, except for a fifth of the denials."""
    while items := api.get("/queue", waits_for="counselor", limit=500).json()["items"]:
        for item in items:
            body = {"counselor": f"k{rng.integers(12)}"}
            assessment = api.post(f"/cases/{item['case_id']}/assignment", body).json()
            level = "low" if rng.random() < 0.2 else assessment["advice"]["level"]
            if api.decide(assessment, level).json().get("code") == "approval_required":
                body = {"approved": True, "note": "Simulated."}
                path = f"/assessments/{assessment['id']}/approval"
                assert api.post(path, body, "supervisor:s1").is_success


@pytest.mark.parametrize("case_count", [1000, pytest.param(20_000, marks=pytest.mark.long)])
def test_figures_about_counselors_come_from_the_referred_cases_alone(api, case_count):
    service, api.program = api.service, "credit"
    base = read_program(get_shared_path("data/credit.toml"))
    program = Program.model_validate(base.to_stored_dict() | SECTIONS)
    data, rng = read_labelled(get_shared_path("data/credit.csv"), program), np.random.default_rng(0)
    first, later = np.split(rng.permutation(len(data.outcome)), [TRAINING_ROW_COUNT])
    table = LabelledTable(data.features[first], data.groups[first], data.outcome[first], [])
    apply_program(service.registry, program, actor="test")
    model = train_model(program, table.features, table.outcome, table.groups)
    register_model(service.registry, "credit", model, actor="test")
    features = data.features[later[:case_count]]
    for indices in np.split(np.arange(case_count), case_count // 500):
        rows = zip(later[indices], features[indices].to_dicts(), strict=True)
        items = [{"case_id": str(index), "features": row} for index, row in rows]
        assert api.post("/assessments/batch", {"items": items}).is_success
    decide_queue(api, rng)
    feed = api.get("/training-data", "retrainer", labelled=False, limit=case_count).json()["items"]
    granted_ids = [row["case_id"] for row in feed if row["granted_by"]]
    outcomes = [{"case_id": key, "outcome": bool(data.outcome[int(key)])} for key in granted_ids]
    for start in range(0, len(outcomes), 5000):
        assert api.post("/outcomes", {"items": outcomes[start : start + 5000]}).is_success

    dataset, denial_count = service.datasets.read("credit"), (features["AGE"] < 23).sum()
    automatic_count = (dataset.rows["basis"] == "automatic").sum()
    assert (dataset.rows.height, len(feed)) == (case_count, case_count - denial_count)
    assert automatic_count / case_count == pytest.approx(0.85, abs=0.06)
    referred = replace(dataset, rows=dataset.rows.filter(~dataset.rows["automatic"]), memo={})
    for name in ("overrides", "reliance", "timing"):
        report = compute_audit(name, dataset)
        assert report.overall == compute_audit(name, referred).overall
        assert "does not hold for all cases" in report.summary

    assert compute_audit("performance", dataset).n == case_count - denial_count
    fairness = compute_audit("fairness", dataset, by="basis")
    assert fairness.overall.benefit_rate.value == pytest.approx(len(granted_ids) / case_count)
    assert fairness.groups["rule"].n == denial_count
    assert compute_audit("fairness", dataset, by="SEX").overall.model.grant_rate.n == len(feed)
    what_if = compute_audit("what-if", dataset).overall
    expected_share = referred.rows.height / len(feed)
    assert what_if.workload["low, medium"].referred_share == pytest.approx(expected_share, abs=0.02)
    assert what_if.review_sample.n == (dataset.rows["referral"] == "sample").sum()

    mistyped = program.to_stored_dict()
    mistyped["rules"][0]["when"] = {"AGE": {"gt": 23}}
    preview = preview_program_change(service, Program.model_validate(mistyped))
    recent_ages = features["AGE"]
    if case_count == preview.routing.cases:
        assert preview.routing.matched["age"] == (recent_ages > 23).sum()
    assert preview.objections and preview.routing.denied_by_rule > 0.8 * preview.routing.cases
    assert retrain_model(service.registry, service.datasets, "credit", table).card.comparison
