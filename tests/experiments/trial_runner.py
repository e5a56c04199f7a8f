"""Trials run through the real use cases: the draw, assessments, decisions and outcomes."""

import numpy as np
import polars as pl

from finalsay.cases.assessments import assess_case
from finalsay.cases.decisions import decide_case
from finalsay.cases.outcomes import record_outcomes
from finalsay.experiments.arm_assignment import draw_arms, list_assignments
from finalsay.registry.programs import apply_program
from finalsay.schemas.assessments import AssessmentRequest, DecisionRequest
from finalsay.schemas.cases import OutcomeItem
from tests.audits.planted.beliefs import FEATURES, Agency
from tests.support.casework import FRONTEND


def run_trial(service, name, agency, plant, directory, strata=1):
    """Apply a program, randomize `agency`'s units, and record its decisions. Return the dataset."""
    program = (
        Agency(0, 10, unit=agency.unit).build_log(program={"model": {"source": "caller"}}).program
    )
    apply_program(service.registry, program.model_copy(update={"name": name}), actor="test")
    units = getattr(agency, agency.unit)
    lines = [f"{unit},{unit % strata}\n" for unit in np.unique(units)]
    (path := directory / "units.csv").write_text(f"{agency.unit},group\n" + "".join(lines))
    draw_arms(service.decisions, name, path, ["group"] if strata > 1 else [], actor="test")
    return record_trial_decisions(
        service, name, agency, plant, [str(unit) for unit in range(units.max() + 1)]
    )


def record_trial_decisions(service, name, agency, plant, members):
    """Record `agency`'s assessments, decisions and outcomes, and return the audit dataset.

    `plant` takes the agency once its arms are known, and returns the log to replay. `members` has
    the name of each unit.
    """
    state = service.registry.load_state(name)
    program, units = state.program, np.array(members)[getattr(agency, agency.unit)]
    agency.shown = np.isin(
        units,
        [
            assignment.member
            for assignment in list_assignments(state)
            if assignment.arm == "explained"
        ],
    )
    rows = plant(agency).rows.with_columns(pl.Series(agency.unit, units)).to_dicts()

    contributions = agency.values * agency.weights
    requests = [
        AssessmentRequest(
            case_id=str(row["case"]),
            counselor=row["counselor"],
            office=row["office"],
            features=dict(zip(FEATURES, agency.values[index].tolist(), strict=True)),
            initial={"level": program.levels[row["initial_level"]]},
            advice={
                "model": "1",
                "probability": row["model_probability"],
                "factors": [
                    {
                        "feature": feature,
                        "contribution": contributions[index, FEATURES.index(feature)].item(),
                    }
                    for feature in row["factors"]
                ],
            },
        )
        for index, row in enumerate(rows)
    ]
    context, write_batch = service.decisions, service.ledger.write_batch
    scored = write_batch([assess_case(context, FRONTEND, name, request) for request in requests])
    assert [assessment.arm for assessment in scored] == [row["arm"] for row in rows]
    choices = [
        DecisionRequest(level=program.levels[row["final_level"]], confidence=row["confidence"])
        for row in rows
    ]
    write_batch(
        [
            decide_case(context, FRONTEND, name, assessment.id, choice)
            for assessment, choice in zip(scored, choices, strict=True)
        ]
    )
    outcomes = [OutcomeItem(case_id=str(row["case"]), outcome=row["outcome"]) for row in rows]
    service.ledger.write(record_outcomes(name, outcomes, actor="test"))
    log = service.datasets.read(name)
    assert log.rows.height == len(rows)
    return log
