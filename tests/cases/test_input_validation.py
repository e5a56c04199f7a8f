"""Validation of the features and fields of an assessment request."""

import json

import pytest

from finalsay.registry.programs import apply_program
from tests.support.toy import make_features, make_toy_program


def score_features(api, values):
    return api.assess(features=values)["advice"]["probability"]


def test_features_in_reverse_order_give_the_same_score(api):
    values = make_features(0.4, x0=1.5, x1=-2)
    assert score_features(api, dict(reversed(values.items()))) == score_features(api, values)


def test_null_is_not_zero(api):
    assert score_features(api, make_features(None)) != score_features(api, make_features(0))


def test_a_number_matches_a_category_of_the_same_spelling(api):
    scores = {score_features(api, make_features(region=code)) for code in ("2", 2, 2.0)}
    assert len(scores) == 1


def test_an_unseen_category_is_scored_as_missing_with_a_warning(api):
    assessment = api.assess(features=make_features(region="never_seen"))
    assert "region" in assessment["warnings"][0]
    assert assessment["advice"]["probability"] == score_features(api, make_features(region=None))


def test_an_integer_beyond_64_bits_is_scored_as_a_float(api):
    assert score_features(api, make_features(x0=10**30)) == score_features(
        api, make_features(x0=1e30)
    )


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"features": make_features(riks=1)}, "features.riks"),
        ({"features": {"risk": 0.5}}, "features.region"),
        ({"features": make_features("0.5")}, "features.risk"),
        ({"features": make_features(True)}, "features.risk"),
        ({"features": make_features(1.5)}, "features.risk"),
        ({"features": make_features(x0=1e39)}, "features.x0"),
        ({"features": make_features(region="9")}, "features.region"),
        ({"features": make_features(region=["1"])}, "features.region"),
        ({"features": make_features(employed="yes")}, "features.employed"),
        ({"groups": {"sex": "a\0b"}}, "groups.sex"),
        ({"groups": {"age": "old"}}, "groups.age"),
        ({"groups": {"region": "2"}}, "groups.region"),
        ({"case_id": "a\0b"}, "case_id"),
        ({"case_id": ""}, "case_id"),
        ({"case_id": "  "}, "case_id"),
        ({"counselor": " "}, "counselor"),
        ({"counselor": None, "initial": {"level": "low"}}, "counselor"),
        ({"initial": {"level": "Low"}}, "initial.level"),
        ({"explian": True}, "explian"),
    ],
)
def test_invalid_input_names_its_field_and_writes_nothing(api, change, field):
    position = api.position
    problem = api.post("/assessments", api.make_case() | change).json()
    assert (problem["status"], problem["code"], problem["field"]) == (422, "invalid_input", field)
    assert api.position == position


def test_non_finite_numbers_and_a_confidence_of_99_are_refused_on_every_write_path(api):
    assessment_path = f"/assessments/{api.assess(case_id='A')['id']}"
    judgement = {"level": "high", "confidence": 3}
    number_requests = [
        ("/assessments", api.make_case(features=make_features(x0="BAD"))),
        ("/assessments", api.make_case(features=make_features(region="BAD"))),
        ("/assessments", api.make_case(groups={"sex": "BAD"})),
        ("/assessments", api.make_case(initial={"level": "low", "probability": "BAD"})),
        ("/assessments/batch", {"items": [api.make_case(features=make_features(x0="BAD"))]}),
        (f"{assessment_path}/initial", judgement | {"probability": "BAD"}),
        (f"{assessment_path}/decision", judgement | {"probability": "BAD"}),
        (f"{assessment_path}/decision", judgement | {"seconds": "BAD"}),
        ("/outcomes", {"items": [{"case_id": "A", "outcome": "BAD"}]}),
    ]
    rated_judgement = judgement | {"confidence": "BAD"}
    confidence_requests = [
        ("/assessments", api.make_case(initial=rated_judgement)),
        ("/assessments/batch", {"items": [api.make_case(initial=rated_judgement)]}),
        (f"{assessment_path}/initial", rated_judgement),
        (f"{assessment_path}/decision", rated_judgement),
    ]
    attempts = [
        (request, invalid_value)
        for request in number_requests + confidence_requests
        for invalid_value in ("NaN", "1e999", "-Infinity")
    ]
    position = api.position
    for (path, body), invalid_value in attempts + [
        (request, "99") for request in confidence_requests
    ]:
        reply = api.call("POST", path, content=json.dumps(body).replace('"BAD"', invalid_value))
        assert (reply.status_code, bool(reply.json()["field"])) == (422, True), (
            path,
            body,
            invalid_value,
        )
    assert api.position == position


def test_any_printable_case_id_can_be_read_back(api):
    api.assess(case_id="2026/A 17 <é>%")
    assert api.get("/cases/2026%2FA%2017%20%3C%C3%A9%3E%25").json()["case_id"] == "2026/A 17 <é>%"


def test_a_program_without_a_model_returns_no_active_model(api):
    apply_program(api.service.registry, make_toy_program(name="bare"), actor="test")
    api.program = "bare"
    assert api.post("/assessments", api.make_case()).json()["code"] == "no_active_model"


def test_a_chunked_body_which_skips_the_fast_path_gets_the_same_replies(api):
    for index, body in enumerate([api.make_case(), api.make_case(risk=2), {}]):
        plain = api.post("/assessments", body, idempotency_key=f"r{index}")
        chunks = iter([json.dumps(body).encode()])
        chunked = api.call("POST", "/assessments", idempotency_key=f"r{index}", content=chunks)
        assert "content-length" not in chunked.request.headers
        assert (chunked.status_code, chunked.json()) == (plain.status_code, plain.json())
