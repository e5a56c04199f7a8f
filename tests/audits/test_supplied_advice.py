"""Audits give the same reports for hosted and caller-supplied advice."""

import numpy as np

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.client import Client
from finalsay.registry.programs import apply_program
from tests.support.casework import Clock
from tests.support.datasets import compute_audit
from tests.support.toy import (
    Api,
    create_test_client,
    install_toy_program,
    make_toy_program,
    make_toy_table,
)

COUNSELORS = [f"k{index}" for index in range(12)]
ARMS = {
    "explained": {"members": COUNSELORS[:6]},
    "control": {"explain": False, "members": COUNSELORS[6:]},
}
SETTINGS = {"policy": {"overrides": "any"}, "experiment": {"unit": "counselor", "arms": ARMS}}
CASE_COUNT = 240


def decide_all(program, get_advice):
    table, outcomes = make_toy_table(CASE_COUNT, seed=1)
    draws = np.random.default_rng(0).random((CASE_COUNT, 3)).tolist()
    for index, (row, (noise, follow_draw, time_draw)) in enumerate(
        zip(table.iter_rows(named=True), draws, strict=True)
    ):
        initial_level = "high" if row["x0"] + noise > 0.5 else "low"
        assessment = program.assess(
            f"c{index}",
            row,
            counselor=COUNSELORS[index % 12],
            groups={"sex": "fm"[index % 5 % 2]},
            initial={"level": initial_level},
            advice=get_advice(row),
        )
        level = assessment.advice.level if follow_draw < 0.6 else initial_level
        program.decide(assessment, level, index % 5 + 1, seconds=5 + 60 * time_draw)
    program.record_outcomes(
        {"case_id": f"c{index}", "outcome": bool(outcome)} for index, outcome in enumerate(outcomes)
    )


def test_the_same_decisions_give_the_same_audits(sqlite_settings):
    with (
        open_service(sqlite_settings, create=True, clock=Clock()) as service,
        create_test_client(service) as http,
    ):
        install_toy_program(service, **SETTINGS)
        supplied = make_toy_program(name="supplied", model={"source": "caller"}, **SETTINGS)
        apply_program(service.registry, supplied, actor="test")
        key = Api(service, http).get_headers("frontend")["Authorization"].removeprefix("Bearer ")
        client, model = (
            Client("http://testserver", key, http=http),
            service.registry.get_scorer("toy", "1"),
        )

        def compute_hosted_advice(row):
            score = model.score(row)
            pairs = zip(score.features, score.contributions.tolist(), strict=True)
            factors = [{"feature": name, "contribution": value} for name, value in pairs]
            return {"model": "1", "probability": score.probability, "factors": factors}

        decide_all(client.program("toy"), lambda row: None)
        decide_all(client.program("supplied"), compute_hosted_advice)
        logs = [service.datasets.read(name) for name in ("toy", "supplied")]
        for name in AUDITS:
            query = {"by": "sex"} if name == "fairness" else {}
            hosted_report, supplied_report = (
                compute_audit(name, log, **query).model_dump(exclude={"as_of"}) for log in logs
            )
            # No case here has two counselors, which `consistency` needs.
            assert hosted_report["n"] > 0 or name in ("consistency", "perception")
            if name == "drift":
                # Only a hosted model has training data to compare with.
                hosted_report, supplied_report = (
                    report["overall"]["levels"] for report in (hosted_report, supplied_report)
                )
            assert hosted_report == supplied_report, name
