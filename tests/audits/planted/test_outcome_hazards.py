"""Planted truths in which late outcomes, a rating scale or a new model could mislead an audit."""

from datetime import timedelta

import numpy as np
import pytest
from scipy.special import expit, logit

from tests.audits.planted import beliefs
from tests.audits.planted.agency import Agency
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.audits.planted.test_overlap import read_positive_verdict
from tests.support.datasets import NOW, compute_audit

OBSERVED_IF_GRANTED = {"observed": "granted"}
read_override_effect = match_summary_phrases(helped="overrides helped", harm=" harm")
read_uninformative_model = match_summary_phrases(useless="no better than chance")


def delay_favorable_outcomes(agency, span_days, delay_days):
    """Date the cases over `span_days`, and record favorable outcomes only after `delay_days`."""
    ages = agency.rng.integers(span_days, size=agency.case_count)
    return agency.set_columns(
        decided_at=np.datetime64(NOW.replace(tzinfo=None)) - ages * np.timedelta64(timedelta(1)),
        outcome=np.where(agency.adverse | (ages >= delay_days), agency.adverse, np.nan),
    )


def simulate_late_repayments(seed, span_days=1460, has_varied_terms=False):
    agency = Agency(seed, 12_000, threshold=0.3, shift=-1)
    agency.apply_overrides(agency.model & agency.sample_with_counselor_effect(0.25))
    is_extra_grant = agency.model != agency.final
    agency.adverse = np.where(is_extra_grant, agency.sample_bernoulli(0.2), agency.adverse)
    delay_days = agency.rng.integers(1100, size=agency.case_count) if has_varied_terms else 730
    delay_favorable_outcomes(agency, span_days, delay_days)
    return agency.build_log(outcome=OBSERVED_IF_GRANTED)


def simulate_late_group(seed):
    agency = Agency(seed, 8000, shares={"a": 0.6, "b": 0.4})
    return delay_favorable_outcomes(agency, 540, 180 * (agency.group == "b")).build_log()


def read_calibration_bias(report):
    bias = report.groups["b"].model.intercept_bias
    return "biased" if bias.p_value is not None and bias.p_value < 0.03 else None


def simulate_hidden_denials(seed, is_noise, threshold=0.5):
    agency = Agency(seed, 4000, threshold=threshold)
    agency.apply_overrides(agency.model & agency.sample_with_counselor_effect(0.2))
    if is_noise:
        agency.adverse = agency.sample_bernoulli(0.3)
    return agency.build_log(outcome=OBSERVED_IF_GRANTED)


def simulate_bayesian_counselors(seed, private_sd=0.6, private_weight=1.0):
    """Return a log whose final decisions are optimal if `private_weight` is 1."""
    agency = Agency(seed, 8000)
    private = private_sd * agency.rng.normal(size=agency.case_count)
    agency.adverse = agency.sample_bernoulli(expit(logit(agency.score) + private))
    agency.final = logit(agency.score) + private_weight * private > 0
    return agency.set_columns(initial_level=private > 0).build_log()


def simulate_crowded_scale(seed, base_confidence, gain, slope=0.0):
    agency = beliefs.Agency(seed, unit="counselor")
    agency.base_confidence += base_confidence - 3.1 + 0.25 * (agency.overlap - 2)
    return agency.build_log(gain + slope * (agency.overlap - 2), with_initial=True)


def simulate_undated_overlap(seed):
    agency = beliefs.Agency(seed, unit="counselor")
    agency.weights[agency.late, :7] = 0.5
    return agency.build_log(np.where(agency.late, 0.8, 0), with_initial=True, decided_at=None)


def simulate_undated_calibration(seed, has_version=False, bias=0.0):
    """Return a log whose second model understates all risks, while group b grows."""
    agency = Agency(seed, 8000, shares={"a": 1})
    is_late = np.arange(agency.case_count) >= agency.case_count / 2
    is_b = agency.sample_bernoulli(np.where(is_late, 0.6, 0.2))
    agency.group = np.where(is_b, "b", "a")
    agency.adverse = agency.sample_bernoulli(expit(logit(agency.score) + is_late + bias * is_b))
    versions = np.where(is_late, "v2", "v1") if has_version else None
    return agency.set_columns(model=versions).build_log()


BY_GROUP = {"by": "group", "reference": "a"}
SITUATIONS = [
    Situation(
        "performance",
        "Overrides help; defaults are recorded at once, and repayments after two years",
        simulate_late_repayments,
        read_override_effect,
        "helped",
    ),
    Situation(
        "performance",
        "The same, with loans of varied terms",
        lambda seed: simulate_late_repayments(seed, has_varied_terms=True),
        read_override_effect,
        "helped",
    ),
    Situation(
        "performance",
        "The same, before any repayment is recorded",
        lambda seed: simulate_late_repayments(seed, span_days=600),
        read_override_effect,
    ),
    Situation(
        "fairness",
        "One group's good outcomes arrive six months later",
        simulate_late_group,
        read_calibration_bias,
        query=BY_GROUP,
    ),
    Situation(
        "performance",
        "The model's scores are noise, and denials hide outcomes",
        lambda seed: simulate_hidden_denials(seed, is_noise=True),
        read_uninformative_model,
        "useless",
    ),
    Situation(
        "performance",
        "The model is right but grants few cases, and denials hide outcomes",
        lambda seed: simulate_hidden_denials(seed, is_noise=False, threshold=0.2),
        read_uninformative_model,
    ),
    Situation(
        "reliance",
        "Counselors combine the advice with their own information optimally",
        simulate_bayesian_counselors,
        lambda report: None if report.status == "unknown" else report.status,
        "sound",
    ),
    Situation(
        "reliance",
        "Counselors know more than the model, and give that little weight",
        lambda seed: simulate_bayesian_counselors(seed, private_sd=2.5, private_weight=0.1),
        read_attention_status,
        "attention",
    ),
    *(
        Situation(
            "confidence-by-overlap", text, simulate, read_positive_verdict, truth, quick_run_count=2
        )
        for text, simulate, truth in [
            (
                "Factors raise all confidence equally, and many ratings reach 5",
                lambda seed: simulate_crowded_scale(seed, 3.9, 0.8),
                None,
            ),
            (
                "Factors lower all confidence equally, and many ratings reach 1",
                lambda seed: simulate_crowded_scale(seed, 2.0, -0.8),
                None,
            ),
            (
                "Matching factors raise confidence, and many ratings reach 5",
                lambda seed: simulate_crowded_scale(seed, 3.7, 0.3, 0.4),
                "overlap_matters",
            ),
            (
                "No effect, and a new model in a log without dates or versions",
                simulate_undated_overlap,
                None,
            ),
        ]
    ),
    *(
        Situation("fairness", text, simulate, read_calibration_bias, truth, query=BY_GROUP)
        for text, simulate, truth in [
            (
                "A new model errs alike for all, in a log without dates or versions",
                simulate_undated_calibration,
                None,
            ),
            (
                "The same, with versions",
                lambda seed: simulate_undated_calibration(seed, True),
                None,
            ),
            (
                "The same, and both models understate one group's risk",
                lambda seed: simulate_undated_calibration(seed, bias=0.4),
                "biased",
            ),
        ]
    ),
]
test_truths = build_situation_test(SITUATIONS)


def test_incomplete_periods_are_counted_and_explained():
    report = compute_audit("performance", simulate_late_repayments(0))
    assert report.excluded["incomplete_period"] == pytest.approx(6000, abs=200)
    assert any("Those that arrive first" in note for note in report.notes)
    early_report = compute_audit("performance", simulate_late_repayments(0, span_days=600))
    assert (early_report.status, "ended well" in early_report.remedy) == ("unknown", True)


def test_constant_loss_of_outcomes_drops_no_period():
    agency = delay_favorable_outcomes(Agency(0, 20_000), 720, 0).record_outcomes(0.7, 0.3)
    assert compute_audit("performance", agency.build_log()).excluded["incomplete_period"] == 0
