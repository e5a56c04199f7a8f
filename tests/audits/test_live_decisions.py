"""Audits of random API traffic, compared with figures computed from the replies with pandas."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.program.spec import AUDIT_SPLITS
from finalsay.registry.models import set_suspended
from tests.support.analytics import read_uncached_rows
from tests.support.casework import Clock
from tests.support.toy import HIGH, LOW, Api, create_test_client

LEVELS = ["low", "medium", "high"]
HORIZON = timedelta(days=20)
BY_OFFICE = {
    "unit": "office",
    "arms": {
        "control": {"explain": False, "members": ["o0", "o1"]},
        "explained": {"members": ["o2", "o3"]},
    },
}


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def api(sqlite_settings, clock):
    with (
        open_service(sqlite_settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        yield Api(service, client)


def get_audit(api, name, **parameters):
    reply = api.get(f"/audits/{name}", "auditor", **parameters)
    assert reply.status_code == 200, reply.text
    AUDITS[name].response.model_validate_json(reply.text)
    return reply.json()


def record_outcome(api, case_id, outcome):
    assert api.post("/outcomes", {"items": [{"case_id": case_id, "outcome": outcome}]}).is_success


def decide_or_correct(api, assessment, level):
    """Decide the assessment, as a correction if its case already has a decision."""
    reply = api.decide(assessment, level)
    if reply.status_code == 409:
        reply = api.decide(assessment, level, correction="Decided again.")
    assert reply.is_success, reply.text


def generate_traffic(api, clock, grants, observed):
    """Return a row for each case: the first advice and initial judgement, and the last decision."""
    rng, rows = np.random.default_rng(0), []
    arms = {"blind": {"blind_first": True, "members": ["k0", "k1", "k2"]}}
    arms["alone"] = {"advice": False, "members": ["k3"]}
    for number in range(160):
        clock.now += timedelta(hours=12)
        overrides = "any" if number < 80 else "denials_only"
        if number % 80 == 0:
            api.install(
                grants=grants,
                outcome={"observed": observed, "horizon_days": HORIZON.days},
                policy={"overrides": overrides, "exploration_rate": 0.1},
                experiment={"unit": "counselor", "arms": arms},
            )
        row = {"case_id": f"c{number}", "counselor": f"k{rng.integers(4)}"}
        case_fields = {**row, "groups": {"sex": "x" if number < 4 else "fm"[number % 2]}}
        suspended = number in range(100, 110)
        set_suspended(api.service.registry, "toy", suspended, actor="test")
        for rescore_index in range(1 + (rng.random() < 0.2)):
            assessment = api.assess(rng.random(), **case_fields)
            initial_level, final_level = rng.choice(LEVELS, 2).tolist()
            shown = api.post(
                f"/assessments/{assessment['id']}/initial", {"level": initial_level}
            ).json()
            row = {
                "initial": initial_level,
                "model": shown["advice"] and shown["advice"]["level"],
            } | row
            correction = {"correction": "New details."} if rescore_index else {}
            reply = api.decide(assessment, final_level, probability=0.4, **correction)
            if reply.status_code == 409:
                row["dissent"], reply = (
                    True,
                    api.decide(assessment, shown["allowed_levels"][0], **correction),
                )
            decision = reply.json()["decision"]
            row |= {"final": decision["level"], "granted": decision["grant"], "at": clock.now}
        row |= {"overrides": overrides, "outcome": bool(rng.random() < 0.5)}
        record_outcome(api, row["case_id"], row["outcome"])
        if number % 25 == 24:
            assert api.call("DELETE", f"/cases/{row['case_id']}", "admin").is_success
        rows.append(row)
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("grants", "observed"),
    [(["low", "medium"], "granted"), (["high"], "denied"), (["medium", "high"], "always")],
)
def test_figures_match_those_computed_from_the_replies(api, clock, grants, observed):
    rows = generate_traffic(api, clock, grants, observed).dropna(subset="model")
    position = api.position
    model, initial, final = (
        rows[judge].isin(grants) != ("low" in grants) for judge in ("model", "initial", "final")
    )
    model_grant = rows["model"].isin(grants)
    overrides = get_audit(api, "overrides")["overall"]
    for name, flags in {
        "override_rate": rows["final"] != rows["model"],
        "up": rows["final"].map(LEVELS.index) > rows["model"].map(LEVELS.index),
        "denial_override_rate": rows["final"].isin(grants)[~model_grant],
        "dissent_rate": rows["dissent"].notna(),
    }.items():
        assert overrides[name]["value"] == pytest.approx(flags.mean()), name

    free = (rows["overrides"] == "any") | ~model_grant
    disputed = free & (initial != model) & (rows["at"] + HORIZON <= clock.now)
    hidden = (rows["granted"] == (observed == "denied")) & (observed != "always")
    right, followed = model == rows["outcome"], final == model
    a, b, d, c, f, s = (
        (disputed & kind & (followed == follows)).sum()
        for kind in (~hidden & right, ~hidden & ~right, hidden)
        for follows in (True, False)
    )
    reliance = get_audit(api, "reliance")
    assert (reliance["n"], reliance["excluded"]["not_free_to_choose"]) == (sum(free), sum(~free))
    for name, expected_bounds in {
        "rair": [a / (a + b + s), (a + f) / (a + b + f)],
        "rsr": [c / (c + d + f), (c + s) / (c + d + s)],
    }.items():
        actual = reliance["overall"][name]
        assert (actual["value"] is None) == bool(f + s)
        assert actual.get("bounds", [actual["value"]] * 2) == pytest.approx(expected_bounds), name

    months = get_audit(api, "overrides", by="month", since="2026-02-01", counselor="k1")["groups"]
    chosen = rows[(rows["at"] >= "2026-02-01") & (rows["counselor"] == "k1")]
    counts = chosen["at"].dt.strftime("%Y-%m").value_counts().to_dict()
    assert {month: group["n"] for month, group in months.items()} == counts

    for name in AUDITS:
        for by in AUDIT_SPLITS if observed == "denied" else ():
            get_audit(api, name, by=by)
        groups = get_audit(api, name, by="sex")["groups"]
        assert name in ("arms", "counselors", "perception") or groups["x"]["suppressed"]

    clock.now += HORIZON
    record_outcome(api, "c0", not rows["outcome"].iloc[0])
    assert get_audit(api, "reliance", as_of=position) == reliance


def test_dissent_on_an_undecided_case_counts_in_its_time_range(api, clock):
    api.install()
    assert api.decide(api.assess(LOW), "high").status_code == 409
    clock.now += timedelta(days=40)
    api.decide(api.assess(LOW), "low")
    assert (
        get_audit(api, "overrides", since="2026-01-01")["overall"]["dissent_rate"]["value"] == 0.5
    )
    assert get_audit(api, "overrides", since="2026-02-01")["overall"]["dissents"] == 0
    assert get_audit(api, "overrides", by="month")["groups"]["2026-01"]["dissents"] == 1


def test_grant_rescored_to_a_denial_counts_across_counselors(api):
    api.install(policy={"overrides": "any"})
    for case_id, scorings in {
        "by a colleague": [("k1", LOW), ("k2", HIGH), ("k3", HIGH)],
        "after a first denial": [("k1", HIGH), ("k1", LOW), ("k1", HIGH)],
        "the other way": [("k1", HIGH), ("k2", LOW)],
    }.items():
        for counselor, risk in scorings:
            assessment = api.assess(risk, case_id=case_id, counselor=counselor)
            decide_or_correct(api, assessment, assessment["advice"]["level"])
    # A counselor's figures are withheld under ten decisions.
    for counselor in ["k1", "k2", "k3"] * 10:
        decide_or_correct(api, api.assess(HIGH, counselor=counselor), "high")
    groups = get_audit(api, "overrides", by="counselor")["groups"]
    assert [group["rescored_grants"] for group in groups.values()] == [1, 1, 0]
    assert [group["rescored_denials"] for group in groups.values()] == [1, 1, 0]


def test_grant_rescored_to_a_denial_counts_in_an_arm_without_advice(api):
    arms = {"advised": {"members": ["k1"]}, "alone": {"advice": False, "members": ["k2"]}}
    api.install(experiment={"unit": "counselor", "arms": arms}, policy={"overrides": "any"})
    api.decide(api.assess(LOW, case_id="c", counselor="k1"), "low")
    decide_or_correct(api, api.assess(HIGH, case_id="c", counselor="k2"), "high")
    actual = get_audit(api, "overrides")
    assert (actual["n"], actual["excluded"]["advice_hidden"]) == (1, 1)
    assert (actual["overall"]["rescored_grants"], actual["overall"]["dissent_rate"]["n"]) == (1, 1)


def test_reliance_excludes_advice_not_fetched_before_the_decision(api, clock):
    api.install(policy={"overrides": "any"})
    cases = [api.make_case(HIGH, initial={"level": "low"}) for _ in range(3)]
    assessments = api.post("/assessments/batch", {"items": cases}).json()["items"]
    fetched, _, scored_again = assessments
    api.get(f"/assessments/{fetched['id']}")
    clock.now += timedelta(seconds=9)
    assert all(api.decide(assessment, "high").is_success for assessment in assessments)
    reliance = get_audit(api, "reliance")
    assert (reliance["n"], reliance["excluded"]["advice_hidden"]) == (1, 2)
    overrides = get_audit(api, "overrides")
    assert overrides["n"] == 3
    assert "2 decisions came before" in overrides["notes"][0]

    # The first decision's reply showed the advice.
    clock.now += timedelta(seconds=9)
    decide_or_correct(api, api.assess(HIGH, case_id=scored_again["case_id"]), "high")
    assert get_audit(api, "reliance")["n"] == 2


def test_fetching_superseded_advice_changes_no_row(api, clock):
    api.install(policy={"overrides": "any"})
    batch = api.post("/assessments/batch", {"items": [api.make_case(LOW, case_id="c")]}).json()
    api.decide(api.assess(HIGH, case_id="c"), "high")
    clock.now += timedelta(days=1)
    assert api.get(f"/assessments/{batch['items'][0]['id']}").json()["advice"]
    assert get_audit(api, "overrides")["overall"]["override_rate"]["value"] == 0


def test_late_outcomes_match_an_uncached_read_and_keep_the_memo(api):
    api.install()
    for case_id, counselor in [("a", "k1"), ("a", "k2"), ("b", "k1"), ("c", "k1")]:
        decide_or_correct(api, api.assess(case_id=case_id, counselor=counselor), "high")
    record_outcome(api, "b", True)
    service = api.service
    memo = service.datasets.read("toy").memo
    for outcome in (True, False):
        record_outcome(api, "a", outcome)
    warm = service.datasets.read("toy")
    assert warm.rows["outcome"].to_list() == [False, False, True, None]
    assert warm.rows.equals(read_uncached_rows(service, "toy"))
    assert warm.memo is memo


def test_corrected_and_withdrawn_outcomes_update_hindsight_rows_like_an_uncached_read(api):
    api.install(policy={"overrides": "any"})
    api.decide(api.assess(case_id="c", counselor="k1"), "low")
    record_outcome(api, "c", True)
    decide_or_correct(api, api.assess(case_id="c", counselor="k2"), "high")
    assert api.service.datasets.read("toy").rows["outcome"].to_list() == [True, None]
    for outcome, expected in [(False, [False, None]), (None, [None, None]), (True, [True, True])]:
        record_outcome(api, "c", outcome)
        rows = api.service.datasets.read("toy").rows
        assert rows["outcome"].to_list() == expected
        assert rows.equals(read_uncached_rows(api.service, "toy"))


@pytest.mark.parametrize(("is_hindsight", "expected"), [(False, (0, 2)), (True, (1, 1))])
def test_a_colleagues_later_denial_hides_the_outcome_of_a_grant_unless_made_with_hindsight(
    api, is_hindsight, expected
):
    api.install(outcome={"observed": "granted"}, policy={"overrides": "any"})
    api.decide(api.assess(case_id="c", counselor="k1"), "low")
    if is_hindsight:
        record_outcome(api, "c", False)
        assert get_audit(api, "performance")["overall"]["outcomes"]["known"] == 1
    decide_or_correct(api, api.assess(case_id="c", counselor="k2"), "high")
    if not is_hindsight:
        record_outcome(api, "c", False)
    outcomes = get_audit(api, "performance")["overall"]["outcomes"]
    assert (outcomes["known"], outcomes["hidden"]) == expected


def test_experiment_effects_ignore_decisions_outside_the_experiment(api):
    def decide_cases(count):
        rng = np.random.default_rng(0)
        for number in range(count):
            assessment = api.assess(
                rng.random(), office=f"o{number % 4}", counselor=f"k{number % 12}"
            )
            api.decide(
                assessment, assessment["advice"]["level"], confidence=int(rng.integers(1, 6))
            )

    def get_effects():
        arms = get_audit(api, "arms", baseline="control")
        overlap = get_audit(api, "confidence-by-overlap", causes="x0,x1,x2")
        assert (arms["unit"], overlap["unit"]) == ("office", "office")
        assert overlap["overall"]["p_value"] is not None
        return arms["overall"]["confidence"], overlap["overall"]["effect"]

    api.install(experiment=BY_OFFICE)
    decide_cases(48)
    expected = get_effects()
    api.install(name="longer")
    decide_cases(8)
    api.install(name="longer", experiment=BY_OFFICE)
    decide_cases(48)
    api.install(name="longer")
    decide_cases(8)
    assert get_effects() == expected
    assert get_audit(api, "arms")["excluded"]["no_arm"] == 16
    assert get_audit(api, "arms", baseline="default")["n"] == 64


def test_due_by_reproduces_a_report_after_outcomes_fall_due_on_an_idle_ledger(api, clock):
    api.install(outcome={"observed": "always", "horizon_days": 30})
    api.decide(api.assess(LOW, case_id="A"), "low")
    record_outcome(api, "A", True)
    assert "due_by" not in get_audit(api, "performance")
    clock.now += timedelta(days=40)
    report = get_audit(api, "performance")
    clock.now += timedelta(days=40)
    reproduced = get_audit(api, "performance", as_of=report["as_of"], due_by=report["due_by"])
    assert (reproduced, report["n"]) == (report, 1)
    assert get_audit(api, "performance", as_of=report["as_of"])["n"] == 0
