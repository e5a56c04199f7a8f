"""Programs whose advice is supplied by the caller."""

import pytest

from finalsay.registry.models import set_suspended
from finalsay.registry.programs import apply_program
from tests.support.toy import NOISE, make_toy_program

CONTRIBUTIONS = dict(zip([*NOISE, "risk", "region"], [1, 2, 3, 4, 5, 6, 7, -2, -1], strict=True))
FACTORS = [
    {"feature": name, "contribution": contribution} for name, contribution in CONTRIBUTIONS.items()
]


def use_caller_advice(api, **changes):
    program = make_toy_program(name="vendor", model={"source": "caller"}, **changes)
    apply_program(api.service.registry, program, actor="test")
    api.program = "vendor"
    return api


def list_shown_factors(assessment):
    return [
        (factor["feature"], factor["contribution"]) for factor in assessment["advice"]["factors"]
    ]


@pytest.mark.parametrize(
    ("probability", "level", "names"),
    [(0.9, "high", "x6 x5 x4 x3 x2 x1"), (0.5, "medium", "x6 x5 x4 risk region")],
)
def test_the_service_picks_the_level_and_the_factors(api, probability, level, names):
    assessment = use_caller_advice(api).assess(
        advice={"model": "m", "probability": probability, "factors": FACTORS}
    )
    assert assessment["advice"]["level"] == level
    assert list_shown_factors(assessment) == [(name, CONTRIBUTIONS[name]) for name in names.split()]
    assert api.get("").json()["model_source"] == "caller"


def test_reason_codes_keep_their_order_and_need_no_probability_or_thresholds(api):
    codes = [("x1", "lowers"), ("x5", "raises"), ("x0", "lowers"), ("x2", "lowers")]
    factors = [{"feature": name, "effect": effect} for name, effect in codes]
    assessment = use_caller_advice(api, thresholds=[]).assess(
        advice={"model": "m", "level": "low", "factors": factors}
    )
    assert list_shown_factors(assessment) == [("x1", None), ("x0", None), ("x2", None)]
    assert (assessment["advice"]["probability"], assessment["allowed_levels"]) == (None, ["low"])
    assert api.decide(assessment, "high").json()["code"] == "override_not_allowed"
    assert api.decide(assessment, "low").json()["decision"]["granted_by"] == "model"
    probability_only = api.post(
        "/assessments", api.make_case(advice={"model": "m", "probability": 0.2})
    )
    assert probability_only.json()["field"] == "advice.level"


@pytest.mark.parametrize(
    ("advice", "field"),
    [
        ({"level": None}, "advice"),
        ({"model": " "}, "advice.model"),
        ({"level": "Low"}, "advice.level"),
        ({"probability": 0.9}, "advice.level"),
        ({"probability": 12}, "advice.probability"),
        ({"factors": [{"feature": "rsik", "contribution": 1}]}, "advice.factors.0.feature"),
        ({"factors": FACTORS[:1] * 2}, "advice.factors.1.feature"),
        ({"factors": [{"feature": "risk"}]}, "advice.factors.0"),
        ({"factors": [FACTORS[0] | {"effect": "lowers"}]}, "advice.factors.0.effect"),
        (
            {"factors": [FACTORS[0], {"feature": "risk", "effect": "raises"}]},
            "advice.factors.1.contribution",
        ),
    ],
)
def test_invalid_advice_names_its_field(api_with, advice, field):
    api = use_caller_advice(api_with())
    reply = api.post("/assessments", api.make_case(advice={"model": "m", "level": "low"} | advice))
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_advice_is_accepted_only_from_a_frontend_in_a_caller_sourced_program(api):
    case = api.make_case(advice={"model": "m", "level": "high"})
    assert api.post("/assessments", case).json()["field"] == "advice"
    assert use_caller_advice(api).post("/assessments", api.make_case()).json()["field"] == "advice"
    assert api.post("/assessments", case, "counselor:k1").status_code == 403


def test_supplied_advice_is_hidden_kept_and_suspended_like_a_hosted_models(api):
    use_caller_advice(api, experiment={"unit": "case", "arms": {"blind": {"blind_first": True}}})
    item = api.make_case(case_id="A", counselor=None, advice={"model": "m", "level": "low"})
    api.post("/assessments/batch", {"items": [item]})
    taken = api.post("/cases/A/assignment", {}, "counselor:k1").json()
    assert (taken["status"], taken["advice"]) == ("awaiting_initial", None)
    advice = api.post(f"/assessments/{taken['id']}/initial", {"level": "high"}).json()["advice"]
    assert advice.items() >= {"model": "m", "level": "low", "factors": None}.items()
    set_suspended(api.service.registry, "vendor", True, actor="test")
    assert api.assess(advice=item["advice"])["allowed_levels"] == ["low", "medium", "high"]
    assert api.client.get("/health/ready").is_success
