"""The `perception` audit: published figures, matching of answers to decisions, and privacy."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from finalsay.app.service import open_service
from finalsay.audits.core.flatten import flatten_report
from finalsay.imports.decision_logs import import_log
from finalsay.program import read_program
from finalsay.registry.programs import apply_program
from finalsay.schemas.estimates import Estimate
from finalsay.staff.imports import import_answers, import_traits
from tests.audits.test_shared_rules import DEGENERATE_LOGS, make_degenerate_log
from tests.support.datasets import compute_audit, make_dataset, make_program
from tests.support.prerequisites import get_shared_path
from tests.support.staff import attach_staff_records, subtract_days_from_now

ARMS = {"experiment": {"unit": "counselor", "arms": {"a": {}, "b": {}, "c": {}}}}


def has_figures(figures):
    return any(figure.value is not None for _, figure in figures if isinstance(figure, Estimate))


def make_staff_log(counselor_count=30, program=None, **columns):
    defaults = {
        "counselor": np.arange(counselor_count),
        "model_level": 1,
        "final_level": 1,
        "outcome": True,
    }
    return make_dataset(program or make_program(**ARMS), **defaults | columns)


@pytest.mark.parametrize("privacy", ["named", "pseudonyms"])
def test_the_study_of_rearrest_is_reproduced(sqlite_settings, privacy):
    program = read_program(get_shared_path("data/rearrest.toml"))
    program = program.model_validate(
        program.to_stored_dict() | {"privacy": {"counselors": privacy}}
    )
    with open_service(sqlite_settings, create=True) as service:
        apply_program(service.registry, program, actor="test")
        for load, name in (
            (import_traits, "-counselors"),
            (import_log, ""),
            (import_answers, "-survey"),
        ):
            load(
                service.decisions,
                "rearrest",
                get_shared_path(f"data/rearrest{name}.csv"),
                actor="test",
            )
        log = service.datasets.read("rearrest")
        report = compute_audit("perception", log)
    overall, anchor, blind = report.overall, report.groups["Anchor"], report.groups["No anchor"]
    for figure, expected in [
        (overall.perceived_accuracy, "0.6570"),
        (overall.actual_accuracy, "0.5751"),
        (overall.accuracy_correlation, "-0.052"),
        (overall.overconfident, "0.582"),
        (anchor.trust, "0.7654"),
        (blind.trust, "0.7934"),
        (anchor.reported_change, "0.3180"),
        (blind.reported_change, "0.3373"),
        (blind.actual_change, "0.1020"),
    ]:
        assert f"{figure.value:.{len(expected.split('.')[1])}f}" == expected
    assert anchor.actual_change.value is None and (report.n, report.status) == (531, "attention")
    assert "changed 34% of their decisions, and it changed 10%" in report.summary
    balance = compute_audit("arms", log).overall.counselor_balance
    assert [round(row.p_value, 3) for row in balance if row.trait == "age"] == [0.444]


def test_an_answer_is_about_the_decisions_since_the_last_and_an_undated_one_about_all():
    counselor_ids = np.repeat(np.arange(10), 4)
    days, is_correct = np.tile([100, 90, 40, 1], 10), np.tile([True, True, False, True], 10)
    log = make_staff_log(
        counselor=counselor_ids, decided_at=subtract_days_from_now(days), outcome=is_correct
    )
    waves = {
        "who": np.tile(np.arange(10), 2),
        "answered_at": subtract_days_from_now(np.repeat([90, 10], 10)),
    }
    dated = compute_audit(
        "perception", attach_staff_records(log, **waves, own_accuracy=0.5), by="month"
    )
    assert [figures.actual_accuracy.value for figures in dated.groups.values()] == [1, 0]
    undated = compute_audit(
        "perception", attach_staff_records(log, who=np.arange(11), own_accuracy=0.5)
    )
    assert (undated.overall.actual_accuracy.value, undated.excluded["no_decisions"]) == (0.75, 1)
    purged = attach_staff_records(log, **waves, erased=np.repeat([True, False], 10))
    assert compute_audit("perception", purged).overall.actual_accuracy.value == 0


def test_the_summary_says_when_it_compares_only_the_answers_that_have_outcomes():
    log = make_staff_log(counselor=np.arange(15), outcome=[True] * 12 + [None] * 3)
    believed = [0.5] * 12 + [1.0] * 3
    report = compute_audit(
        "perception", attach_staff_records(log, who=np.arange(15), own_accuracy=believed)
    )
    assert report.overall.perceived_accuracy.value == pytest.approx(0.6)
    assert "in the 12 answers with outcomes, they think that 50%" in report.summary


def test_the_correlation_is_spearmans_and_its_interval_is_near_fishers():
    rng = np.random.default_rng(0)
    is_correct = rng.random((300, 20)) < rng.uniform(0.4, 0.9, (300, 1))
    believed = (is_correct.mean(1) + rng.normal(0, 0.3, 300)).clip(0, 1).round(1)
    log = make_staff_log(counselor=np.repeat(np.arange(300), 20), outcome=is_correct.ravel())
    log = attach_staff_records(log, who=np.arange(300), own_accuracy=believed)
    overall, expected = (
        compute_audit("perception", log).overall,
        spearmanr(believed, is_correct.mean(1)).statistic,
    )
    assert overall.accuracy_correlation.value == pytest.approx(expected)
    assert overall.accuracy_correlation.se == pytest.approx((1 - expected**2) / 297**0.5, rel=0.15)


def test_hidden_outcomes_give_bounds():
    columns = {"counselor": np.repeat(np.arange(10), 4), "final_level": np.tile([0, 0, 0, 1], 10)}
    log = make_staff_log(
        program=make_program("granted"), **columns, outcome=np.tile([0, 0, 1, 1], 10)
    )
    believed = [0.9] * 2 + [0.6] * 5 + [0.5] * 3
    overall = compute_audit(
        "perception", attach_staff_records(log, who=np.arange(10), own_accuracy=believed)
    ).overall
    assert overall.actual_accuracy.bounds == (0.5, 0.75)
    assert overall.overconfident.bounds == pytest.approx((0.2, 0.7))
    assert overall.accuracy_correlation.value is None


def test_no_filter_or_split_reveals_a_small_group_directly_or_by_subtraction():
    arm = np.repeat(["a", "b", "c"], [25, 12, 1])
    office = np.repeat(["a1", "a2", "a3", "b1", "c1"], [13, 11, 1, 12, 1])
    log = attach_staff_records(
        make_staff_log(38, arm=arm, office=office), who=np.arange(38), confidence=3
    )

    def list_reported_groups(**query):
        return [
            key
            for key, figures in compute_audit("perception", log, **query).groups.items()
            if has_figures(figures)
        ]

    assert (list_reported_groups(), list_reported_groups(by="office")) == (["a"], ["a1"])
    assert not any(
        list_reported_groups(by=by) for by in ("counselor", "experience", "week", "arm,office")
    )
    assert has_figures(compute_audit("perception", log, office="a1").overall)
    for query in [
        {"counselor": "3"},
        {"arm": "b"},
        {"arm": "c", "by": "month"},
        {"office": "a2"},
        {"office": "a1", "arm": "a"},
        {"min_seconds": 1},
    ]:
        report = compute_audit("perception", log, **query)
        assert not any(map(has_figures, [report.overall, *report.groups.values()])), query


def test_a_question_that_few_answered_in_one_arm_is_withheld_in_the_next_too():
    log = make_staff_log(arm=np.repeat(["a", "b"], 15))
    trust = np.where(np.arange(30) < 16, 1, np.nan)
    report = compute_audit(
        "perception", attach_staff_records(log, who=np.arange(30), trust=trust, confidence=3)
    )
    assert [
        (figures.trust.value, figures.confidence.value) for figures in report.groups.values()
    ] == [(None, 3)] * 2


def test_a_few_counselors_who_judged_first_are_withheld_and_the_summary_says_why():
    log = make_staff_log(initial_level=np.where(np.arange(30) < 6, 0, np.nan))
    report = compute_audit("perception", attach_staff_records(log, who=np.arange(30), changed=0.3))
    assert report.overall.actual_change.value is report.overall.change_gap.value is None
    assert "fewer than 10 of them judged before" in report.summary


def test_two_dates_or_ledger_positions_never_differ_by_a_few_counselors():
    answer_times = subtract_days_from_now(np.arange(35, 0, -1) * 10)
    log = make_staff_log(35, decided_at=subtract_days_from_now(np.full(35, 400)))
    answers = {
        "answered_at": answer_times,
        "recorded_at": answer_times,
        "position": np.arange(1, 36),
    }
    log = attach_staff_records(log, who=np.arange(35), confidence=3, **answers)
    by_date = {compute_audit("perception", log, until=str(day)).n for day in answer_times[::2]}
    by_position = {
        compute_audit("perception", replace(log, as_of=position)).n for position in range(1, 36, 2)
    }
    for sizes in (by_date, by_position):
        assert len(sizes) >= 3 and np.diff(sorted(sizes | {35})).min() >= 10


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("kind", DEGENERATE_LOGS)
def test_degenerate_logs_give_nulls_with_reasons(kind):
    log = make_degenerate_log(kind, "granted")
    log = replace(log, rows=log.rows.with_columns(counselor=(log.rows["position"] % 24).cast(str)))
    for dataset in (
        log,
        attach_staff_records(log, who=np.arange(24), own_accuracy=1, changed=0, trust=1),
    ):
        report = compute_audit("perception", dataset)
        json.dumps(report.model_dump(), allow_nan=False)
        for figure in (line.content for line in flatten_report(report)):
            assert not isinstance(figure, Estimate) or figure.value is not None or figure.reason
