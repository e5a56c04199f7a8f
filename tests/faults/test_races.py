"""Several server processes on one database, given conflicting requests concurrently."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.integrity.verification import verify_ledger
from finalsay.schemas.entry_kinds import EntryKind
from tests.faults.load import prepare_service
from tests.support.processes import ServerProcess
from tests.support.toy import HIGH, LOW, make_features

LEVELS = ["low", "medium", "high"]


@pytest.mark.parametrize("round_count", [20, pytest.param(1000, marks=pytest.mark.long)])
def test_racing_replicas_leave_one_decision_one_arm_and_no_gap(settings, round_count):
    key = prepare_service(settings, experiment={"unit": "office", "arms": {"a": {}, "b": {}}})
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(ServerProcess(settings)) for _ in range(3)]
        executor = stack.enter_context(ThreadPoolExecutor(200))

        def post_concurrently(path, bodies, **headers):
            def post(number):
                return replicas[number % 3].client.post(
                    f"/v1/programs/toy/assessments{path}",
                    json=bodies[number],
                    headers={"Authorization": f"Bearer {key}", **headers},
                )

            return list(executor.map(post, range(len(bodies))))

        def build_case(case_id, office):
            return {
                "case_id": case_id,
                "counselor": "k",
                "office": office,
                "features": make_features(HIGH),
            }

        burst_responses = post_concurrently(
            "", [build_case(f"crowd-{number}", "first") for number in range(200)]
        )
        assert Counter(response.status_code for response in burst_responses) == {201: 200}

        for number in range(round_count):
            new_office_responses = post_concurrently(
                "", [build_case(f"new-{number}-{index}", f"o{number}") for index in range(3)]
            )
            assert len({response.json()["arm"] for response in new_office_responses}) == 1
            retries = post_concurrently(
                "", [build_case(f"c{number}", "first")] * 3, **{"Idempotency-Key": str(number)}
            )
            (assessment,) = {response.json()["id"] for response in retries}
            choices = [{"level": level, "confidence": 3} for level in LEVELS]
            decisions = post_concurrently(f"/{assessment}/decision", choices)
            assert sorted(response.status_code for response in decisions) == [201, 409, 409]

    with open_service(settings) as service, service.ledger.open_repository("toy") as repository:
        kinds = Counter(entry.kind for entry in repository.list_by_kinds(list(EntryKind)))
        arms = Counter(
            entry.read_body()["arm"] for entry in repository.list_by_kinds([EntryKind.ARM])
        )
        assert (kinds["assessment"], kinds["decision"]) == (200 + 4 * round_count, round_count)
        assert sorted(arms.values()) == [round_count // 2, round_count // 2 + 1]
        assert not any(result.fault for result in verify_ledger(service.ledger.database))


@pytest.mark.parametrize("round_count", [8, pytest.param(300, marks=pytest.mark.long)])
def test_racing_replicas_agree_on_a_cases_counselor_spelling_decision_and_ruling(
    settings, round_count
):
    frontend_key = prepare_service(settings)
    with open_service(settings) as service:
        counselors = [
            service.keys.create_key(f"k{index}", Role.COUNSELOR, actor="test") for index in range(2)
        ]
        supervisors = [
            service.keys.create_key(f"s{index}", Role.SUPERVISOR, actor="test")
            for index in range(2)
        ]
    with (
        ServerProcess(settings) as first_server,
        ServerProcess(settings) as second_server,
        ThreadPoolExecutor(2) as executor,
    ):

        def post_concurrently(*calls):
            def post(replica, call):
                key, path, body = call
                headers = {"Authorization": f"Bearer {key}"}
                return replica.client.post(f"/v1/programs/toy{path}", json=body, headers=headers)

            return [
                response.json()
                for response in executor.map(post, (first_server, second_server), calls)
            ]

        def collect_error_codes(*calls):
            return [
                response["code"] for response in post_concurrently(*calls) if "code" in response
            ]

        def build_assess_call(case_id, risk, **names):
            return (
                frontend_key,
                "/assessments",
                {"case_id": case_id, "features": make_features(risk), **names},
            )

        def build_decide_call(assessment, level):
            path = f"/assessments/{assessment['id']}/decision"
            return frontend_key, path, {"level": level, "confidence": 3}

        for index in range(round_count):
            unassigned = post_concurrently(
                build_assess_call(f"a{index}", HIGH), build_assess_call(f"a{index} ", HIGH)
            )
            assert {assessment["case_id"] for assessment in unassigned} == {f"a{index}"}
            claim_calls = [(key, f"/cases/a{index}/assignment", {}) for key in counselors]
            assert collect_error_codes(*claim_calls) == ["case_taken"]

            assessments = post_concurrently(
                *(
                    build_assess_call(f"b{index}", HIGH, counselor=name, office=name)
                    for name in (f"x{index}", f"y{index}")
                )
            )
            assert collect_error_codes(
                *(build_decide_call(assessment, "high") for assessment in assessments)
            ) == ["case_already_decided"]
            appeal = (frontend_key, f"/cases/b{index}/appeal", {"grounds": "why"})
            assert collect_error_codes(appeal, appeal) == ["appeal_already_open"]
            ruling = (f"/cases/b{index}/appeal/ruling", {"level": "low", "note": "why"})
            assert collect_error_codes(*((key, *ruling) for key in supervisors)) == [
                "no_open_appeal"
            ]

            case_variants = post_concurrently(
                *(
                    build_assess_call(name, LOW, counselor="k", office=name)
                    for name in (f"o{index}", f"O{index}")
                )
            )
            assert case_variants[0]["office"] == case_variants[1]["office"]
