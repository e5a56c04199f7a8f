"""Replaying the original reply to a request that repeats an Idempotency-Key."""

from tests.support.toy import FEATURES, HIGH, LOW


def test_a_retry_replays_the_original_reply_after_the_case_has_changed(api):
    body = api.make_case(HIGH)
    first = api.post("/assessments", body, idempotency_key="r1")
    api.decide(first.json(), "high")
    position = api.position
    reordered = body | {"features": dict(reversed(body["features"].items()))}
    retried = api.post("/assessments", reordered, idempotency_key="r1")
    assert (retried.status_code, retried.json(), api.position) == (201, first.json(), position)


def test_reusing_a_key_with_a_different_body_is_rejected(api):
    api.post("/assessments", api.make_case(), idempotency_key="r1")
    reply = api.post("/assessments", api.make_case(), idempotency_key="r1")
    assert (reply.status_code, reply.json()["code"]) == (422, "idempotency_key_reused")


def test_keys_are_scoped_to_caller_and_route(api):
    body = api.make_case()
    first_caller_reply = api.post("/assessments", body, "frontend:a", idempotency_key="r1").json()
    second_caller_reply = api.post("/assessments", body, "frontend:b", idempotency_key="r1").json()
    assert first_caller_reply["id"] != second_caller_reply["id"]
    assert (
        api.decide(second_caller_reply, "high", "frontend:b", idempotency_key="r1").status_code
        == 201
    )


def test_a_retried_dissent_is_refused_again_and_logged_once(api):
    assessment = api.assess(LOW)
    first = api.decide(assessment, "high", idempotency_key="r1")
    api.decide(assessment, "low")
    position = api.position
    retried = api.decide(assessment, "high", idempotency_key="r1")
    assert (retried.status_code, retried.json(), api.position) == (409, first.json(), position)


def test_a_retried_batch_replays_the_original_reply(api):
    same_case = [api.make_case(case_id="A"), api.make_case(case_id="A", initial={"level": "low"})]
    body = {"items": [*same_case, api.make_case()]}
    first = api.post("/assessments/batch", body, idempotency_key="r1").json()
    assert [item["status"] for item in first["items"]][:2] == ["superseded", "awaiting_decision"]
    api.decide(first["items"][2], "high")
    position = api.position
    assert (api.post("/assessments/batch", body, idempotency_key="r1").json(), api.position) == (
        first,
        position,
    )


def test_a_retried_outcome_does_not_undo_a_later_correction(api):
    api.assess(case_id="A")
    adverse, favorable = (
        {"items": [{"case_id": "A", "outcome": value}]} for value in (True, False)
    )
    first = api.post("/outcomes", adverse, idempotency_key="r1").json()
    assert api.post("/outcomes", favorable).json()["corrected"] == 1
    assert api.post("/outcomes", adverse, idempotency_key="r1").json() == first
    assert api.get("/cases/A").json()["outcome"]["outcome"] is False


def test_a_retry_is_replayed_when_its_body_is_no_longer_valid(api):
    body = api.make_case()
    first = api.post("/assessments", body, idempotency_key="r1").json()
    api.install(features=FEATURES | {"new": {"type": "number"}})
    assert api.post("/assessments", body, idempotency_key="r1").json() == first
    assert api.post("/assessments", body, idempotency_key="r2").json()["field"] == "features.new"


def test_a_retry_after_erasure_neither_leaks_nor_recreates_the_case(api):
    body = api.make_case(case_id="secret-case")
    api.post("/assessments", body, idempotency_key="r1")
    api.call("DELETE", "/cases/secret-case", "admin")
    position = api.position
    reply = api.post("/assessments", body, idempotency_key="r1")
    assert (reply.status_code, api.position) == (410, position)
    assert "secret-case" not in reply.text


def test_a_retry_replays_the_original_reply_after_a_suspension(api):
    body = api.make_case()
    first = api.post("/assessments", body, idempotency_key="r1").json()
    api.call("PUT", "/suspension", "admin", json={"suspended": True})
    assert api.post("/assessments", body, idempotency_key="r1").json() == first


def test_a_retried_no_op_request_replays_the_original_reply(api):
    assessment = api.assess(HIGH, initial={"level": "low"})
    path = f"/assessments/{assessment['id']}/initial"
    first = api.post(path, {"level": "low"}, idempotency_key="r1").json()
    api.decide(assessment, "high")
    assert api.post(path, {"level": "low"}, idempotency_key="r1").json() == first
