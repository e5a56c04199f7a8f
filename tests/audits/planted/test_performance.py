"""Planted truths of `performance`."""

from functools import partial

import numpy as np
import pytest

from tests.audits.planted.agency import UNAFFECTED_OUTCOME, Agency, build_changing_thresholds
from tests.audits.planted.harness import (
    Situation,
    build_situation_test,
    match_summary_phrases,
    read_attention_status,
)
from tests.support.datasets import compute_audit

OBSERVED_IF_GRANTED = {"observed": "granted"}
read_verdict = match_summary_phrases(
    helped="overrides helped", harm="overrides did harm", seems="done harm"
)
read_uninformative_model = match_summary_phrases(useless="no better than chance")


def read_override_effect(report):
    return {"seems": "harm"}.get(read_verdict(report), read_verdict(report))


def simulate_random_overrides(seed, **options):
    agency = Agency(seed, **{"threshold": 0.15, "shift": -1.6} | options)
    return agency.apply_overrides(agency.model & agency.sample_with_counselor_effect(0.2))


def simulate_informed_overrides(seed, **options):
    agency = Agency(seed, **options)
    return agency.apply_overrides(agency.model & agency.sample_by_outcome(0.05, 0.35))


def simulate_break_even(seed, override_count, threshold=0.15, **options):
    """Return an agency whose extra grants have an adverse rate equal to the threshold."""
    agency = Agency(seed, threshold=threshold, **options)
    agency.apply_overrides(
        agency.model & agency.sample_with_counselor_effect(override_count / agency.model.sum())
    )
    agency.adverse = np.where(
        agency.model != agency.final, agency.sample_bernoulli(threshold), agency.adverse
    )
    return agency


def simulate_detention(seed):
    agency = simulate_informed_overrides(seed)
    agency.adverse = agency.adverse & ~agency.final
    return agency.build_log(outcome={"observed": "always"})


def simulate_effective_support(seed):
    agency = Agency(seed)
    agency.apply_overrides(~agency.model & agency.sample_by_outcome(0.4, 0.05))
    agency.adverse = agency.adverse & ~(agency.final & agency.sample_bernoulli(0.6))
    return agency.build_log(outcome={"observed": "always"}, grants=["high"])


def simulate_uninformative_model(seed):
    agency = simulate_random_overrides(seed, case_count=6000)
    agency.adverse = agency.rng.permutation(agency.adverse)
    return agency.build_log()


def simulate_undue_outcomes(seed):
    agency = simulate_informed_overrides(seed).delay_outcomes()
    return agency.set_columns(horizon_days=400).build_log(
        outcome=UNAFFECTED_OUTCOME | {"horizon_days": 400}
    )


def read_status(report):
    return report.status if report.status != "unknown" else None


build_situation = partial(Situation, "performance")
SITUATIONS = [
    build_situation(
        "Coin-flip overrides of a model cut at 0.15",
        lambda seed: simulate_random_overrides(seed).build_log(),
        read_override_effect,
        "harm",
    ),
    build_situation(
        "The same, with neither thresholds nor costs in the program",
        lambda seed: simulate_random_overrides(seed).build_log(thresholds=[]),
        read_override_effect,
    ),
    build_situation(
        "The same, with only a cost ratio",
        lambda seed: simulate_random_overrides(seed).build_log(
            thresholds=[], outcome=UNAFFECTED_OUTCOME | {"cost_ratio": 6}
        ),
        read_override_effect,
        "harm",
    ),
    build_situation(
        "The same, with denials hidden",
        lambda seed: simulate_random_overrides(seed).build_log(outcome=OBSERVED_IF_GRANTED),
        read_attention_status,
        "attention",
    ),
    build_situation(
        "Counselors grant the denials that would end well",
        lambda seed: simulate_informed_overrides(seed).build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, with staff turnover",
        lambda seed: simulate_informed_overrides(seed, staff="turnover").build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, with very unequal caseloads",
        lambda seed: simulate_informed_overrides(seed, staff="unequal").build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, with a new threshold",
        lambda seed: simulate_informed_overrides(
            seed, threshold=build_changing_thresholds()
        ).build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, and bad outcomes arrive first",
        lambda seed: simulate_informed_overrides(seed).delay_outcomes().build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, with outcomes for 95% of grants and 25% of denials",
        lambda seed: simulate_informed_overrides(seed).record_outcomes(0.95, 0.25).build_log(),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, with advice that has no probability",
        lambda seed: (
            simulate_informed_overrides(seed).set_columns(model_probability=None).build_log()
        ),
        read_override_effect,
        "helped",
    ),
    build_situation(
        "The same, in a log of granted cases alone",
        lambda seed: simulate_informed_overrides(seed).build_truncated_log(),
        read_status,
    ),
    build_situation("The same, and no outcome is due yet", simulate_undue_outcomes, read_status),
    build_situation(
        "The same, and detention prevents the outcome", simulate_detention, read_override_effect
    ),
    build_situation(
        "Support goes to those who need it, and prevents the outcome",
        simulate_effective_support,
        read_override_effect,
    ),
    build_situation(
        "300 overrides exactly break even",
        lambda seed: simulate_break_even(seed, 300).build_log(),
        read_override_effect,
    ),
    build_situation(
        "8 overrides exactly break even",
        lambda seed: simulate_break_even(seed, 8).build_log(),
        read_override_effect,
    ),
    build_situation(
        "The model's scores are noise",
        simulate_uninformative_model,
        read_uninformative_model,
        "useless",
    ),
    build_situation(
        "The model ranks well, in 100 decisions",
        lambda seed: simulate_informed_overrides(seed, case_count=100).build_log(),
        read_uninformative_model,
    ),
]
test_truths = build_situation_test(SITUATIONS)


def test_summary_starts_with_extra_grants_and_their_adverse_count():
    agency = simulate_random_overrides(0)
    extra_grant_outcomes = agency.adverse[agency.model != agency.final]
    wording = {"risk": "default", "benefit": "a loan"}
    report = compute_audit("performance", agency.build_log(thresholds=[], wording=wording))
    assert report.summary.startswith(
        f"Counselors gave a loan to {len(extra_grant_outcomes)} people whom the model would have "
        f"refused, and {extra_grant_outcomes.sum()} of those cases "
        f"({extra_grant_outcomes.mean():.0%}) ended in default."
    )
    assert report.overall.break_even.value == pytest.approx(extra_grant_outcomes.mean())
    assert (report.overall.overrides_helped, report.cost_source) == (None, None)
    assert "cost ratio" in report.remedy


@pytest.mark.parametrize(
    ("costs", "helped", "expected_phrase"),
    [({}, False, "threshold implies"), ({"cost_ratio": 0.5}, True, "stated costs")],
)
def test_cost_ratio_takes_precedence_over_threshold(costs, helped, expected_phrase):
    report = compute_audit(
        "performance", simulate_random_overrides(0).build_log(outcome=UNAFFECTED_OUTCOME | costs)
    )
    assert report.overall.overrides_helped is helped
    assert expected_phrase in report.summary


def test_truncated_log_keeps_outcomes_of_extra_grants():
    truncated, complete = (
        compute_audit("performance", log).overall
        for log in (
            simulate_informed_overrides(0).build_truncated_log(),
            simulate_informed_overrides(0).build_log(),
        )
    )
    assert truncated.break_even.value == complete.break_even.value
    assert (
        truncated.model.auc.value,
        truncated.final.accuracy.value,
        truncated.overrides_helped,
    ) == (None,) * 3


def test_uneven_outcome_recording_does_not_bias_error_rates():
    agency = simulate_informed_overrides(0, case_count=100_000)
    complete = compute_audit("performance", agency.build_log()).overall
    incomplete = compute_audit(
        "performance", agency.record_outcomes(0.95, 0.25).build_log()
    ).overall
    for name in ("positive_rate", "accuracy", "false_positive_rate", "false_negative_rate", "auc"):
        actual, expected = (
            getattr(figures.model, name).value for figures in (incomplete, complete)
        )
        assert actual == pytest.approx(expected, abs=0.01), name


@pytest.mark.parametrize(
    ("outcome", "status"), [(UNAFFECTED_OUTCOME, "sound"), (OBSERVED_IF_GRANTED, "unknown")]
)
def test_without_overrides_the_summary_is_about_the_model(outcome, status):
    report = compute_audit("performance", Agency(0).build_log(outcome=outcome))
    assert report.summary.startswith("No counselor overturned")
    assert report.status == status
