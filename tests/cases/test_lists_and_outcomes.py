"""Listing assessments, recording outcomes and reading case records."""

from datetime import timedelta

from tests.support.toy import HIGH, LOW


def post_outcomes(api, **by_case):
    items = [{"case_id": case_id, "outcome": value} for case_id, value in by_case.items()]
    return api.post("/outcomes", {"items": items})


def test_550_rows_with_one_timestamp_page_without_a_gap(api):
    assessments = api.post(
        "/assessments/batch", {"items": [api.make_case() for _ in range(550)]}
    ).json()["items"]
    assert len({item["created_at"] for item in assessments}) == 1
    listed_ids, cursor = [], {}
    while cursor is not None:
        page = api.get("/assessments", "auditor", **cursor).json()
        listed_ids += [item["id"] for item in page["items"]]
        cursor = {"after": page["next"]} if page["has_more"] else None
    assert listed_ids == [item["id"] for item in assessments]


def test_the_list_filters_by_status_counselor_office_and_case_id(api):
    superseded = api.assess(case_id="A", office="north")
    undecided = api.assess(case_id="A", office="north")
    decided = api.assess(case_id="B", counselor="k2", office="south")
    api.decide(decided, "high")

    def list_ids(**filters):
        return [item["id"] for item in api.get("/assessments", **filters).json()["items"]]

    assert list_ids(status="superseded") == [superseded["id"]]
    assert list_ids(status="awaiting_decision", limit=1) == [undecided["id"]]
    assert list_ids(status="decided") == list_ids(counselor="k2") == [decided["id"]]
    assert list_ids(case_id="A") == list_ids(office="north") == [superseded["id"], undecided["id"]]
    assert list_ids(case_id="nobody") == []
    assert api.get("/assessments", counsellor="k2").status_code == 422


def test_the_removed_cursor_parameter_is_rejected_with_its_replacement(api):
    problem = api.get("/assessments", cursor=1).json()
    assert (problem["status"], problem["field"]) == (422, "cursor")
    assert "`after`" in problem["detail"]


def test_observed_at_is_converted_to_utc_and_requires_an_offset(api):
    api.assess(case_id="A")
    item = {"case_id": "A", "outcome": True, "observed_at": "2026-03-01T23:30:00-08:00"}
    api.post("/outcomes", {"items": [item]})
    assert api.get("/cases/A").json()["outcome"]["observed_at"] == "2026-03-02T07:30:00Z"
    naive = item | {"observed_at": "2026-03-01T23:30:00"}
    assert api.post("/outcomes", {"items": [naive]}).json()["field"] == "items.0.observed_at"


def test_outcome_batches_are_atomic_and_corrections_stay_in_the_history(api):
    api.assess(case_id="A")
    assert post_outcomes(api, A=True, unknown=True).json()["field"] == "items.1.case_id"
    assert post_outcomes(api, A=True).json() == {"recorded": 1, "corrected": 0, "unchanged": 0}
    assert post_outcomes(api, A=True).json()["unchanged"] == 1
    assert post_outcomes(api, A=False).json()["corrected"] == 1
    history = api.get("/cases/A").json()["history"]
    assert [event["outcome"] for event in history if event["kind"] == "outcome"] == [True, False]


def test_null_withdraws_an_outcome_and_stays_in_the_history(api):
    api.decide(api.assess(case_id="A"), "high")
    assert post_outcomes(api, A=None).json()["unchanged"] == 1
    post_outcomes(api, A=True)
    assert api.post("/outcomes", {"items": [{"case_id": "A"}]}).json()["field"] == "items.0.outcome"
    assert post_outcomes(api, **{" A": None}).json()["corrected"] == 1
    case = api.get("/cases/A").json()
    assert case["outcome"] is None
    assert [event["outcome"] for event in case["history"] if event["kind"] == "outcome"] == [
        True,
        None,
    ]
    assert api.service.datasets.read("toy").rows["outcome"].to_list() == [None]
    assert post_outcomes(api, A=False).json()["recorded"] == 1


def test_reading_a_case_is_logged(api):
    api.assess(case_id="A")
    api.get("/cases/A", "auditor:inspector")
    last = api.get("/cases/A").json()["history"][-1]
    assert (last["kind"], last["by"]) == ("read", "inspector")


def test_feedback_shows_only_outcomes_that_are_due_and_can_be_seen(api):
    api.install(outcome={"observed": "granted", "horizon_days": 30})
    api.decide(api.assess(HIGH, case_id="overridden"), "low")
    api.decide(api.assess(HIGH, case_id="denied"), "high")
    api.decide(api.assess(LOW, case_id="others", counselor="k2"), "low")
    post_outcomes(api, overridden=False, denied=True, others=False)
    assert api.get("/counselors/k1/feedback").json()["outcomes"] == 0
    later = api.service.ledger.clock() + timedelta(days=31)
    api.service.ledger.clock = lambda: later
    feedback = api.get("/counselors/k1/feedback", "counselor:k1").json()
    assert [(item["case_id"], item["outcome"]) for item in feedback["items"]] == [
        ("denied", None),
        ("overridden", False),
    ]
    counts = [feedback[name] for name in ("overrides", "counselor_right", "model_right")]
    assert counts == [1, 1, 0]


def test_an_audits_row_has_the_first_advice_and_the_latest_decision(api):
    api.decide(api.assess(LOW, case_id="A", initial={"level": "medium"}), "low")
    before = api.position
    assert api.service.datasets.read("toy").rows["final_level"].to_list() == [0]
    api.decide(api.assess(HIGH, case_id="A"), "high", "supervisor", note="why", correction="why")
    row = api.service.datasets.read("toy").rows.row(0, named=True)
    expected = {"model_level": 0, "initial_level": 1, "final_level": 2, "rescored_grant": True}
    assert row.items() >= expected.items()
    assert api.service.datasets.read("toy", before).rows["final_level"].to_list() == [0]


def test_a_bare_year_is_not_parsed_as_a_unix_timestamp(api):
    assert api.get("/audits/overrides", "auditor", since="2026").json()["field"] == "since"
    assert api.get("/audits/overrides", "auditor", since="2026-03-01").status_code == 200
