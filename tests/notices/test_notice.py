"""The notice's reasons, its statements for each history, and who may read it."""

import pytest

from finalsay.client import Client
from finalsay.registry.models import set_suspended
from tests.console.helpers import MARKUP, get_api_key, import_simulated_log
from tests.support.toy import FEATURES, HIGH, LOW, make_features

APPEAL_TEXT = "Write to us within 30 days."
NO_REASON = "No reason was recorded"
PRIOR_GRANT = "A grant had been advised or given before"
CONTRIBUTIONS = {"x0": 0.1, "x1": -0.9, "x2": 0.5, "x3": 0.3, "x4": 0.4, "x5": 0.2, "x6": -0.2}


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def get_notice(api, role="frontend", case_id="c"):
    reply = api.get(f"/cases/{case_id}/notice", role)
    assert reply.status_code == 200, reply.text
    return reply.json()


def list_reason_labels(api, role="frontend"):
    return [reason["label"] for reason in get_notice(api, role)["reasons"]]


def deny_with_contributions(api, level, **program_changes):
    api.install(model={"source": "caller"}, **program_changes)
    factors = [{"feature": name, "contribution": value} for name, value in CONTRIBUTIONS.items()]
    advice = {"model": "v1", "level": level, "factors": factors}
    features = make_features(x0=98765)
    api.decide(api.assess(case_id="c", advice=advice, features=features), level)


def appeal_and_rule(api, level, role="supervisor:s1", **fields):
    api.post("/cases/c/appeal", {"grounds": "Private grounds"})
    body = {"level": level, "note": "Private note", **fields}
    assert api.post("/cases/c/appeal/ruling", body, role).status_code == 201


@pytest.mark.parametrize(
    ("grants", "level", "expected"),
    [
        (["low"], "high", ["x2", "x4", "x3", "x5"]),
        (["low"], "medium", ["x2", "x4", "x3"]),
        (["high"], "low", ["x1", "x6"]),
        (["high"], "medium", ["x1", "x6"]),
    ],
)
def test_reasons_are_the_strongest_factors_against_the_person(api, grants, level, expected):
    deny_with_contributions(api, level, grants=grants)
    assert list_reason_labels(api) == expected


def test_features_that_share_a_reason_are_summed_and_listed_once(api):
    shared = {"type": "number", "reason": "Payment history"}
    deny_with_contributions(api, "high", features=FEATURES | {"x3": shared, "x4": shared})
    assert get_notice(api)["reasons"][0] == {"label": "Payment history", "value": None}
    assert list_reason_labels(api) == ["Payment history", "x2", "x5", "x0"]


def test_a_shared_reason_that_is_favourable_in_sum_is_not_listed(api):
    shared = {"type": "number", "reason": "Payment history"}
    deny_with_contributions(api, "medium", features=FEATURES | {"x1": shared, "x2": shared})
    assert list_reason_labels(api) == ["x4", "x3"]


def test_disclose_false_also_hides_the_value_on_earlier_decisions(api):
    api.decide(api.assess(case_id="c", features=make_features(0.98765)), "high")
    assert get_notice(api)["reasons"][0] == {"label": "Known risk", "value": "0.98765"}
    api.install(features=FEATURES | {"risk": FEATURES["risk"] | {"disclose": False}})
    notice = get_notice(api)
    assert notice["reasons"][0] == {"label": "Known risk", "value": None}
    assert "98765" not in str(notice)


@pytest.mark.parametrize(
    ("grants", "risk", "level", "threshold", "sentence"),
    [(["low"], HIGH, "high", 0.25, "25% or more"), (["high"], LOW, "low", 0.75, "below 75%")],
)
def test_the_threshold_is_that_of_the_decision(api, grants, risk, level, threshold, sentence):
    api.install(grants=grants)
    api.decide(api.assess(risk, case_id="c"), level)
    api.install(grants=grants, thresholds=[0.1, 0.9])
    notice = get_notice(api)
    assert notice["threshold"] == threshold and sentence in notice["text"]


def test_an_arm_without_factors_hides_the_reasons_only_from_its_counselor(api):
    api.install(experiment={"unit": "case", "arms": {"plain": {"explain": False}}})
    api.decide(api.assess(case_id="c"), "high")
    for role in ("frontend", "supervisor", "auditor"):
        assert list_reason_labels(api, role)[0] == "Known risk"
    for role in ("counselor:k1", "supervisor:k1"):
        notice = get_notice(api, role)
        assert notice["reasons"] == [] and "This copy is incomplete" in notice["text"]
    assert api.get("/cases/c/notice", "counselor:k2").status_code == 404


def test_an_arm_without_advice_reveals_none_even_to_an_auditor(api):
    api.install(experiment={"unit": "case", "arms": {"control": {"advice": False}}})
    api.decide(api.assess(case_id="c"), "high")
    notice = get_notice(api, "auditor")
    assert (notice["reasons"], notice["threshold"]) == ([], None)
    assert NO_REASON in notice["text"] and "without a model's advice" in notice["text"]


def test_an_exception_gives_the_public_reason_and_no_factors(api):
    api.install(policy={"supervisor_exceptions": True}, reasons=["other"])
    fields = {"reason": "other", "note": "Private", "public_reason": "The payslip was forged."}
    api.decide(api.assess(LOW, case_id="c"), "high", "supervisor:s1", **fields)
    notice = get_notice(api)
    assert (notice["basis"], notice["grant"], notice["reasons"]) == ("exception", False, [])
    assert "The payslip was forged." in notice["text"]
    assert not any(text in notice["text"] for text in ("Other", "Private", NO_REASON))


def test_only_a_confirmation_mentions_an_earlier_grant(api):
    assessment = api.assess(case_id="c")
    api.decide(assessment, "high")
    appeal_and_rule(api, "high")
    assert api.decide(assessment, "medium", "supervisor:s2", correction="Typo").is_success
    text = get_notice(api)["text"]
    assert PRIOR_GRANT not in text and "replaces an earlier one" in text and "refused" not in text
    api.assess(LOW, case_id="d")
    api.decide(api.assess(HIGH, case_id="d"), "high", "supervisor:s1", note="Checked")
    assert PRIOR_GRANT in get_notice(api, case_id="d")["text"]


def test_the_appeal_section_follows_the_appeal(api):
    api.install(wording={"appeal": APPEAL_TEXT})
    api.decide(api.assess(case_id="c"), "high")
    assert f"How to appeal\n{APPEAL_TEXT}" in get_notice(api)["text"]
    api.post("/cases/c/appeal", {"grounds": "Private grounds"})
    text = get_notice(api)["text"]
    assert "We recorded your appeal" in text and APPEAL_TEXT not in text
    appeal_and_rule(api, "high")
    text = get_notice(api)["text"]
    assert "was refused" in text and NO_REASON in text and "How to appeal" not in text
    appeal_and_rule(api, "low", "supervisor:s2", public_reason="Unused")
    notice = get_notice(api)
    assert notice["grant"] and notice["reasons"] == [] and "was upheld" in notice["text"]
    assert not any(text in notice["text"] for text in (APPEAL_TEXT, "Private", "Unused"))


def test_a_withdrawal_is_stated_until_the_case_is_opened_again(api):
    api.post(f"/assessments/{api.assess(case_id='c')['id']}/withdrawal", {"note": "Private"})
    notice = get_notice(api)
    assert (notice["status"], notice["grant"]) == ("withdrawn", None)
    assert "was withdrawn" in notice["text"] and "Private" not in notice["text"]
    api.assess(case_id="c")
    assert get_notice(api)["status"] == "pending"


def test_advice_shown_before_a_suspension_is_mentioned_but_gives_no_reasons(api):
    assessment = api.assess(case_id="c")
    set_suspended(api.service.registry, "toy", True, actor="test")
    api.decide(assessment, "high")
    notice = get_notice(api)
    assert notice["reasons"] == [] and "suspended before the decision" in notice["text"]


def test_an_imported_row_prints_neither_its_reason_nor_its_undirected_factors(api, tmp_path):
    api.program = import_simulated_log(api.service, tmp_path, rows=10)
    for index in range(10):
        notice = get_notice(api, case_id=f"c{index}")
        assert (notice["basis"], notice["reasons"]) == ("imported", [])
        assert (NO_REASON in notice["text"]) != notice["grant"]


def test_an_auditors_copy_masks_staff_names(api):
    api.install(privacy={"counselors": "pseudonyms"}, policy={"overrides": "any"})
    assessment = api.assess(LOW, case_id="c", counselor="counselor-17")
    api.decide(assessment, "high", public_reason="Ask counselor-17 about it.")
    assert get_notice(api)["text"].count("counselor-17") == 2
    assert "counselor-17" not in str(get_notice(api, "auditor"))


def test_html_is_escaped_and_each_read_is_logged(api):
    api.install(policy={"overrides": "any"})
    api.decide(api.assess(LOW, case_id="c"), "high", public_reason=MARKUP)
    headers = api.get_headers("frontend") | {"Accept": "text/html"}
    reply = api.client.get("/v1/programs/toy/cases/c/notice", headers=headers)
    assert reply.headers["content-type"].startswith("text/html")
    assert "&lt;img" in reply.text and "<img" not in reply.text
    assert api.get("/cases/c").json()["history"][-1]["kind"] == "read"


def test_the_client_tells_a_notice_from_a_case_whose_id_ends_in_notice(api):
    api.decide(api.assess(case_id="c"), "high")
    api.assess(case_id="c/notice")
    client = Client("http://testserver", get_api_key(api, "frontend"), http=api.client)
    program = client.program("toy")
    assert program.notice("c").reasons[0].label == "Known risk"
    assert program.notice("c/notice").status == "pending"
    assert program.case("c/notice").assessments[0].case_id == "c/notice"
