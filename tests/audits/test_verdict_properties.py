"""Properties of every verdict, over random findings, logs, filters and splits."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from finalsay.audits.core.findings import Finding, draw_conclusion
from finalsay.audits.core.flatten import flatten_report
from finalsay.audits.core.severity import SEVERITY
from finalsay.schemas.estimates import Estimate
from tests.support.datasets import compute_audit, make_dataset, make_program, simulate_columns

AUDIT_NAMES = ["overrides", "timing", "drivers", "reliance", "performance", "consistency"]
property_settings = settings(max_examples=20, deadline=None, derandomize=True, database=None)


@st.composite
def draw_finding(draw):
    low, value, high = sorted(draw(st.tuples(*[st.floats(-1, 1)] * 3)))
    p_value = draw(st.none() | st.floats(0, 1))
    tested = Estimate(value=value, low=low, high=high, n=100, p_value=p_value)
    return Finding(
        question=f"whether harm {draw(st.integers(0, 9))} occurs",
        estimate=draw(st.sampled_from([tested, Estimate.unknown("not tested")])),
        threshold=draw(st.floats(0.01, 1)),
        direction=draw(st.sampled_from(["above", "below", "either"])),
        next_step="Review the cases",
    )


@st.composite
def draw_log(draw):
    """Draw a small simulated log with a random policy, staff size, compliance and speed."""
    program = make_program(
        draw(st.sampled_from(["always", "granted"])),
        draw(st.sampled_from(["any", "denials_only"])),
        groups=["group"],
        thresholds=[0.5],
    )
    seed = draw(st.integers(0, 1000))
    follow_rate = draw(st.sampled_from([0.05, 0.5, 0.995]))
    columns = simulate_columns(program, seed, draw(st.integers(3, 14)), follow=follow_rate)
    rng, row_count = np.random.default_rng(seed), len(columns["case"])
    columns["seconds"] *= draw(st.sampled_from([0.2, 5]))
    days = rng.integers(120, size=row_count).astype("timedelta64[D]")
    return make_dataset(
        program,
        groups={"group": rng.choice(["a", "b"], row_count)},
        office=columns["counselor"].cast(int) % 3,
        decided_at=np.datetime64("2025-01-01", "us") + days,
        **columns,
    )


filters = st.sampled_from([{}, {"office": "1"}, {"since": "2025-03-01"}, {"counselor": "0"}])
splits = st.sampled_from(["office", "group", "month", "advice", "counselor", "group,office"])


@settings(property_settings, max_examples=200)
@given(st.lists(draw_finding(), min_size=1, max_size=3))
def test_sound_needs_every_interval_to_exclude_harm(findings):
    conclusion = draw_conclusion(findings, "A summary")
    assert (conclusion["status"] == "attention") == bool(conclusion["next_step"])
    for finding in findings:
        estimate, threshold = finding.estimate, finding.threshold
        if conclusion["status"] == "sound":
            assert {
                "above": estimate.high < threshold,
                "below": estimate.low > threshold,
                "either": max(-estimate.low, estimate.high) < threshold,
            }[finding.direction]
        elif conclusion["status"] == "unknown" and estimate.value is None:
            assert finding.question in conclusion["summary"]


@property_settings
@given(draw_log(), st.sampled_from(AUDIT_NAMES), filters, splits)
def test_split_is_at_least_as_severe_as_no_split(log, audit, query, by):
    split, unsplit = compute_audit(audit, log, by=by, **query), compute_audit(audit, log, **query)
    assert SEVERITY[split.status] >= SEVERITY[unsplit.status]


@property_settings
@given(draw_log(), st.sampled_from(["overrides", "timing", "fairness"]), filters, splits)
def test_intervals_stay_in_range_and_verdicts_say_what_to_do(log, audit, query, by):
    report = compute_audit(audit, log, by=by, **query)
    assert (report.status == "attention") == bool(report.next_step)
    assert report.remedy or report.status != "unknown"
    assert "100 in 100" not in report.summary
    for row in flatten_report(report):
        estimate = row.content
        if not isinstance(estimate, Estimate) or estimate.low is None or estimate.high is None:
            continue
        assert estimate.value is None or estimate.low <= estimate.value <= estimate.high, row
        if row.figure.startswith("trend") or "influence" in row.figure:
            continue
        if row.figure.endswith(("_rate", "accuracy", "precision", "_gap")):
            assert -row.figure.endswith("_gap") <= estimate.low <= estimate.high <= 1, row
