"""Follow one case of the credit data through a server, from intake to the training feed."""

import csv
from contextlib import ExitStack
from pathlib import Path

import pytest

from finalsay.client import Client
from finalsay.errors import CaseTaken, InvalidInput, OverrideNotAllowed
from finalsay.schemas.cases import OutcomeItem
from tests.support.prerequisites import get_shared_path

OUTCOME = "default_payment_next_month"
KEYS = {
    "desk": ["--role", "frontend"],
    "k1": ["--role", "counselor", "--office", "north"],
    "k2": ["--role", "counselor", "--office", "south"],
    "s1": ["--role", "supervisor", "--office", "north"],
    "job": ["--role", "retrainer"],
    "inspector": ["--role", "auditor"],
}


def test_a_denial_goes_from_intake_through_an_appeal_to_the_feed(terminal):
    lines = get_shared_path("data/credit.csv").read_text().splitlines(keepends=True)
    Path("past.csv").write_text("".join(lines[:3001]))
    features_by_case = {row.pop("ID"): row for row in csv.DictReader([lines[0], *lines[3001:3101]])}
    defaulted = {case_id: row.pop(OUTCOME) == "1" for case_id, row in features_by_case.items()}
    features_by_case = {
        case_id: {name: float(value) for name, value in row.items()}
        for case_id, row in features_by_case.items()
    }
    terminal.run("apply", get_shared_path("data/credit.toml"))
    terminal.run("train", "credit", "past.csv")
    keys = [terminal.run("keys", "create", name, *options) for name, options in KEYS.items()]

    with terminal.start_server() as server, ExitStack() as stack:
        frontend, k1, k2, s1, retrainer, auditor = (
            stack.enter_context(Client(server.url, key)).program("credit") for key in keys
        )
        items = [
            {"case_id": case_id, "office": "north", "features": row}
            for case_id, row in features_by_case.items()
        ]
        with pytest.raises(InvalidInput) as refused:
            frontend.assess_batch([{"case_id": "x"}, *items, {"case_id": "y", "features": {}}])
        assert [field.split(".")[1] for field, _ in refused.value.errors] == ["0", "101"]
        frontend.assess_batch(items)
        assigned = [
            k1.assign(assessment.case_id) for assessment in k1.assessments(status="unassigned")
        ]
        assert len(assigned) == len(features_by_case)
        denied = next(assessment for assessment in assigned if assessment.advice.level == "high")
        granted, abandoned = [assessment for assessment in assigned if assessment.advice.grant][:2]
        with pytest.raises(CaseTaken):
            k2.assess(denied.case_id, features_by_case[denied.case_id])
        rescored = k1.assess(granted.case_id, features_by_case[denied.case_id])
        with pytest.raises(OverrideNotAllowed):
            k1.decide(rescored, "high", 4)
        assert k1.withdraw(abandoned, "Applied elsewhere.").status == "withdrawn"

        assert not k1.decide(denied, "high", 4).decision.grant
        frontend.appeal(denied.case_id, "The arrears have been paid.")
        (appeal,) = s1.appeals()
        assert s1.rule(appeal.case_id, "low", "The statement shows it.").status == "granted"
        assert k1.assessment(denied).in_force.grant
        outcome = defaulted[denied.case_id]
        frontend.record_outcomes([OutcomeItem(case_id=denied.case_id, outcome=outcome)])

        feed = retrainer.training_data()
        (row,) = feed
        assert (row.case_id, row.outcome, row.features["AGE"]) == (
            denied.case_id,
            outcome,
            features_by_case[denied.case_id]["AGE"],
        )
        assert (row.model_level, row.final_level, row.granted_by) == ("high", "low", "appeal")
        assert auditor.audit("overrides")["overall"]["override_rate"]["value"] in (0, None)
        assert k1.feedback("K1").overrides == 0

        frontend.record_outcomes([OutcomeItem(case_id=denied.case_id, outcome=None)])
        assert [(deletion.row_id, deletion.deleted) for deletion in feed] == [(row.row_id, True)]
