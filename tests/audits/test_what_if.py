"""The `what-if` audit, checked against published bounds, the shared estimators and direct
counts.
"""

import json
from datetime import timedelta

import numpy as np
import pytest

from finalsay.audits.core.error_rates import compute_error_rates
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.errors import InvalidInput
from finalsay.stats.outcome_bounds import bound_expected_score
from tests.audits.planted.agency import Agency
from tests.audits.planted.test_what_if import (
    DIFFERENCE_FIELDS,
    compute_error_differences,
    simulate_trial,
)
from tests.audits.test_shared_rules import DEGENERATE_LOGS, make_degenerate_log
from tests.support.datasets import (
    NOW,
    compute_audit,
    load_shared_dataset,
    make_dataset,
    make_program,
)

BOTH_GRANT_SIDES = pytest.mark.parametrize("grants", ["low", "high"])
OBSERVED_IF_GRANTED = {"observed": "granted"}


def get_bounds(estimate):
    return estimate.bounds or (estimate.value, estimate.value)


def get_grant_mask(scores, threshold, grants):
    return scores < threshold if grants == "low" else scores >= threshold


def convert_days_ago(days):
    return np.datetime64(NOW.replace(tzinfo=None)) - days * np.timedelta64(timedelta(days=1))


def test_bail_trial_bounds_match_reference_values():
    arms = compute_audit("what-if", load_shared_dataset("bail")).overall.model_alone
    assert arms["0"].loss.bounds == pytest.approx((0.0144, 0.0813), abs=5e-5)
    assert arms["1"].loss.bounds == pytest.approx((-0.0066, 0.0603), abs=5e-5)


@BOTH_GRANT_SIDES
@pytest.mark.parametrize("observed", ["granted", "denied", "always"])
@pytest.mark.parametrize("unit", ["case", None])
def test_bounds_contain_true_value_in_every_design(observed, grants, unit):
    agency = simulate_trial(0, 60_000, unit)
    log = agency.build_log(outcome={"observed": observed}, grants=[grants])
    for arm, (name, comparison) in enumerate(
        compute_audit("what-if", log).overall.model_alone.items()
    ):
        expected_values = compute_error_differences(
            *(column[agency.arm == arm] for column in (agency.model, agency.final, agency.adverse))
        )
        single_arm = compute_audit("what-if", log, arm=name).overall.model_alone[name]
        for field, expected_value in zip(DIFFERENCE_FIELDS, expected_values, strict=True):
            (low, high), (single_arm_low, single_arm_high) = (
                get_bounds(getattr(result, field)) for result in (comparison, single_arm)
            )
            assert (
                low - 1e-9 <= expected_value <= high + 1e-9
                and single_arm_low - 1e-9 <= expected_value <= single_arm_high + 1e-9
            )
            assert (high == low) == (observed == "always")
            assert single_arm_low - 0.01 < low <= high < single_arm_high + 0.01


def test_bounds_are_symmetric_under_swapping_sides():
    agency = simulate_trial(0)
    first = compute_audit(
        "what-if", agency.build_log(outcome=OBSERVED_IF_GRANTED)
    ).overall.model_alone["b"]
    agency.model, agency.final, agency.adverse = ~agency.model, ~agency.final, ~agency.adverse
    second = compute_audit(
        "what-if", agency.build_log(outcome=OBSERVED_IF_GRANTED, grants=["high"])
    ).overall.model_alone["b"]
    assert first.loss.note and first.loss.note == second.loss.note
    assert first.false_negative_share.bounds == pytest.approx(second.false_positive_share.bounds)
    assert first.false_positive_share.bounds == pytest.approx(second.false_negative_share.bounds)


@pytest.mark.parametrize("violation", ["one after the other", "unlike cases"])
def test_sequential_or_imbalanced_arms_do_not_narrow_bounds(violation):
    agency = simulate_trial(0)
    if violation == "unlike cases":
        agency.set_columns(arm=np.where(agency.sample_bernoulli(agency.score), "a", "b"))
    else:
        agency.set_columns(
            decided_at=convert_days_ago(
                agency.arm * 100 + agency.rng.integers(100, size=agency.case_count)
            )
        )
    log = agency.build_log(outcome=OBSERVED_IF_GRANTED)
    single_arm = compute_audit("what-if", log, arm="b").overall.model_alone["b"]
    assert compute_audit("what-if", log).overall.model_alone["b"] == single_arm


@BOTH_GRANT_SIDES
@pytest.mark.parametrize("design", ["always", "hidden", "lottery", "unrecorded"])
def test_threshold_sweep_matches_shared_estimators(design, grants):
    agency = simulate_trial(1, lottery=0.5 * (design == "lottery"), grants=grants)
    agency.group = np.where(agency.sample_bernoulli(agency.score), "x", "y")
    if design == "unrecorded":
        agency.record_outcomes(0.9, 0.4)
    observed = "granted" if design in ("hidden", "lottery") else "always"
    log = agency.build_log(outcome={"observed": observed}, grants=[grants])
    rows, report = Rows(log), compute_audit("what-if", log)
    outcomes, zeros = classify_outcomes(rows), np.zeros(agency.case_count, dtype=bool)
    for candidate in report.overall.thresholds[5:15:3]:
        is_positive, gap = agency.score >= candidate.threshold, candidate.gaps["group"]
        is_granted = get_grant_mask(agency.score, candidate.threshold, grants)
        assert candidate.grant_rate.value == pytest.approx(is_granted.mean())
        for estimate, side in (
            (candidate.adverse_caught, is_positive),
            (candidate.adverse_missed, ~is_positive),
        ):
            reference = bound_expected_score(side, zeros, outcomes, rows.clusters)
            # With weights, the core scales them within the side, and this audit over all rows.
            tolerance = 1e-9 if design in ("always", "hidden") else 0.01
            assert get_bounds(estimate) == pytest.approx(
                (reference.lower.value, reference.upper.value), abs=tolerance
            )
        highest_indices, lowest_indices = (
            np.flatnonzero(agency.group == name) for name in (gap.highest, gap.lowest)
        )
        assert gap.grant_rate.value == pytest.approx(
            is_granted[highest_indices].mean() - is_granted[lowest_indices].mean()
        )
        rates = [
            compute_error_rates(
                is_positive[indices], outcomes.take(indices), rows.clusters.take(indices)
            )
            for indices in (highest_indices, lowest_indices)
        ]
        for name in ("false_negative_rate", "false_positive_rate"):
            highest_rate, lowest_rate = (group_rates[name] for group_rates in rates)
            reference = (
                highest_rate.lower.value - lowest_rate.upper.value,
                highest_rate.upper.value - lowest_rate.lower.value,
            )
            assert get_bounds(getattr(gap, name)) == pytest.approx(reference)


@BOTH_GRANT_SIDES
def test_adverse_share_is_identified_when_all_granted_cases_were_observed(grants):
    agency = Agency(0)
    report = compute_audit(
        "what-if", agency.build_log(outcome=OBSERVED_IF_GRANTED, grants=[grants])
    )
    for candidate in report.overall.thresholds:
        estimate = candidate.adverse_missed if grants == "low" else candidate.adverse_caught
        is_granted = get_grant_mask(agency.score, candidate.threshold, grants)
        if (is_granted <= get_grant_mask(agency.score, 0.5, grants)).all():
            assert estimate.value == pytest.approx(np.mean(is_granted & agency.adverse))
        else:
            assert estimate.bounds[0] <= np.mean(is_granted & agency.adverse) <= estimate.bounds[1]


@BOTH_GRANT_SIDES
def test_thresholds_fill_capacity_without_and_with_overrides(grants):
    agency = Agency(0, 40_000)
    is_overridden = agency.sample_bernoulli(0.15)
    is_model_grant = get_grant_mask(agency.score, 0.5, grants)
    report = compute_audit(
        "what-if",
        agency.apply_overrides(is_overridden & ~is_model_grant).build_log(grants=[grants]),
        places=0.3,
    )
    thresholds = report.overall.threshold_for_places, report.overall.threshold_with_overrides
    assert get_grant_mask(agency.score, thresholds[0], grants).mean() == pytest.approx(0.3)
    assert (
        get_grant_mask(agency.score, thresholds[1], grants) | is_overridden
    ).mean() == pytest.approx(0.3, abs=0.005)
    assert any("may react" in note for note in report.notes)


@BOTH_GRANT_SIDES
def test_tied_scores_do_not_exceed_capacity(grants):
    agency = Agency(0)
    scores = np.array([0.1, 0.3, 0.6, 0.9])[np.arange(agency.case_count) % 4]
    report = compute_audit(
        "what-if",
        agency.set_columns(model_probability=scores).build_log(grants=[grants]),
        places=0.4,
    )
    assert get_grant_mask(scores, report.overall.threshold_for_places, grants).mean() == 0.25
    assert "only 25% because many cases have the same score" in report.summary


def test_no_threshold_when_overrides_alone_exceed_capacity():
    agency = Agency(0)
    report = compute_audit(
        "what-if",
        agency.apply_overrides(agency.model & agency.sample_bernoulli(0.4)).build_log(),
        places=0.3,
    )
    assert (report.status, report.overall.threshold_with_overrides) == ("attention", None)


def test_places_per_month_uses_recent_caseload():
    days = np.r_[np.arange(91).repeat(30), np.arange(91, 361).repeat(1)]
    log = Agency(0).set_columns(decided_at=convert_days_ago(days)).build_log()
    report = compute_audit("what-if", log, places_per_month=300)
    assert report.overall.cases_per_month == pytest.approx(30 * 30.4375)
    by_share = compute_audit("what-if", log, places=300 / (30 * 30.4375)).overall
    assert report.overall.threshold_for_places == by_share.threshold_for_places
    assert "300 people a month, of about 913," in report.summary
    assert "places for everyone" in compute_audit("what-if", log, places_per_month=2000).summary
    undated = compute_audit("what-if", Agency(0).build_log(), places_per_month=300)
    assert (undated.status, undated.overall.threshold_for_places) == ("unknown", None)


def test_threshold_uses_scores_of_latest_model():
    agency = Agency(0)
    is_new_model = np.arange(agency.case_count) >= 2000
    scores = np.where(is_new_model, agency.score / 2, agency.score)
    log = agency.set_columns(
        model=np.where(is_new_model, "a2", "b1"), model_probability=scores
    ).build_log()
    report = compute_audit("what-if", log, places=0.3)
    assert (scores[is_new_model] < report.overall.threshold_for_places).mean() == 0.3
    assert any("only model a2" in note for note in report.notes)


def test_small_group_is_suppressed_and_excluded_from_gaps():
    agency = Agency(0)
    agency.group = np.where(
        agency.score > np.sort(agency.score)[-10], "few", np.array([*"abc"])[agency.counselor % 3]
    )
    report = compute_audit("what-if", agency.build_log(), by="group")
    gap_pairs = {
        (gap.highest, gap.lowest)
        for candidate in report.overall.thresholds
        for gap in candidate.gaps.values()
    }
    suppressed = {name for name, group in report.groups.items() if group.suppressed}
    assert gap_pairs and len(suppressed) == 2 and not suppressed & set().union(*gap_pairs)
    assert (report.groups["few"].thresholds, report.groups["few"].model_alone) == ([], {})


def test_repeats_of_a_case_do_not_narrow_an_interval():
    def compute_interval_width(repeat_count):
        case = np.arange(200).repeat(repeat_count)
        log = make_dataset(case=case, model_probability=case / 200, model_level=0, final_level=0)
        rate = compute_audit("what-if", log).overall.thresholds[8].grant_rate
        return rate.high - rate.low

    assert compute_interval_width(5) == pytest.approx(compute_interval_width(1))


def test_truncated_log_has_no_thresholds_and_no_comparison():
    report = compute_audit("what-if", Agency(0).build_truncated_log(), places=0.3)
    assert (report.overall.thresholds, report.overall.threshold_for_places) == ([], None)
    assert "holds only grants" in report.overall.model_alone["default"].loss.reason


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"places": 300}, "places per month"),
        ({"places": 0}, "between 0 and 1"),
        ({"places": 0.3, "places_per_month": 300}, "not both"),
    ],
)
def test_invalid_capacity_parameters_are_rejected(query, message):
    with pytest.raises(InvalidInput, match=message):
        compute_audit("what-if", make_dataset(make_program()), **query)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("observed", ["always", "granted"])
@pytest.mark.parametrize("kind", DEGENERATE_LOGS)
def test_degenerate_logs_produce_a_valid_report(kind, observed):
    log = make_degenerate_log(kind, observed)
    for query in ({"by": "sex"}, {"places": 0.3}):
        report = compute_audit("what-if", log, **query)
        json.dumps(report.model_dump(), allow_nan=False)
        assert report.n + sum(report.excluded.values()) == log.rows.height


@pytest.mark.parametrize(("places", "status"), [("25%", "attention"), ("80 %", "sound")])
def test_places_are_compared_with_the_final_grant_rate(places, status):
    agency = Agency(0).add_lottery(0.1)
    report = compute_audit("what-if", agency.build_log(), places=places)
    expected_rate = np.mean(~agency.final | agency.columns["lottery_won"])
    assert report.overall.final_grant_rate.value == pytest.approx(expected_rate)
    assert f"Today {expected_rate:.0%} of cases" in report.summary
    assert (report.status, bool(report.next_step)) == (status, status == "attention")
