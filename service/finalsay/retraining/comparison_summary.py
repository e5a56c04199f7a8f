"""Describe a comparison of two models in prose."""

import polars as pl

from finalsay.analytics.truncation import describe_truncation
from finalsay.audits.core.formatting import format_estimate
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.retraining.evaluation_set import IS_LABELLED, MIN_CASES_PER_OUTCOME, EvaluationSet
from finalsay.retraining.sampling import IS_TRUNCATED
from finalsay.schemas.comparison import Comparison
from finalsay.schemas.estimates import Estimate
from finalsay.stats.outcome_bounds import MIN_LOTTERY_LABEL_COUNT
from finalsay.text import format_list

NO_COMPARISON = "No honest comparison exists"
_MAX_UNCOVERED_SHARE = 0.2


def summarize_comparison(comparison: Comparison) -> str:
    """Describe the AUC difference, calibration, grant-rate shift and basis of `comparison`."""
    if comparison.basis == "none":
        return (
            f"{NO_COMPARISON} of how well the two rank: that takes rows with "
            f"{MIN_CASES_PER_OUTCOME} adverse outcomes and {MIN_CASES_PER_OUTCOME} others."
        )
    calibration = "It is clearly worse calibrated." if comparison.worse_calibrated else None
    rates = comparison.grant_rates
    grant_rate_shift = None
    if rates and rates.exceeds_max_shift:
        grant_rate_shift = (
            f"It moves the grant rate from {rates.active:.1%} to {rates.candidate:.1%}."
        )
    return " ".join(
        filter(
            None,
            [
                _describe_auc_difference(comparison),
                _describe_outcomes_needed(comparison),
                calibration,
                grant_rate_shift,
                _describe_basis(comparison),
            ],
        )
    )


def explain_missing_comparison(evaluation_set: EvaluationSet, cases: DecidedCases) -> str:
    """Return the summary for an evaluation set that supports no comparison."""
    return f"{NO_COMPARISON}: {_describe_missing_evidence(evaluation_set, cases)}"


def list_missing_input_notes(comparison: Comparison, missing_inputs: list[str]) -> list[str]:
    """Return a note if the candidate's rows lacked inputs of the active model."""
    if not missing_inputs:
        return []
    return [
        f"The rows have no {format_list(missing_inputs)}, so model {comparison.against} went "
        "without."
    ]


def _describe_auc_difference(comparison: Comparison) -> str:
    """Describe which model ranks better, and whether the difference is significant."""
    if comparison.basis == "overrides":
        return (
            "There is no verdict on which model ranks better. That takes at least "
            f"{MIN_LOTTERY_LABEL_COUNT} outcomes that were revealed at random, as by a lottery."
        )
    assert comparison.candidate and comparison.active and comparison.difference
    difference = comparison.difference
    if difference.is_above(0) or difference.is_below(0):
        verdict = "better than" if difference.is_above(0) else "worse than"
    elif (difference.value or 0) < 0:
        verdict = "worse, though within chance, than"
    else:
        verdict = "no worse, and not clearly better, than"
    cases = "of its own rows" if comparison.basis == "own_rows" else "later cases"
    return (
        f"On {comparison.cases:,} {cases} the candidate ranks {verdict} model "
        f"{comparison.against}: AUC {comparison.candidate.auc.value:.3f} against "
        f"{comparison.active.auc.value:.3f}, a difference of "
        f"{format_estimate(difference, '{:+.3f}')}."
    )


def _describe_outcomes_needed(comparison: Comparison) -> str | None:
    if comparison.outcomes_needed is None:
        return None
    source = " from the lottery" if comparison.basis == "lottery" else ""
    return f"Telling them apart takes about {comparison.outcomes_needed:,} more outcomes{source}."


def _describe_basis(comparison: Comparison) -> str:
    """Describe where the outcomes came from, and whether that can bias the comparison."""
    if comparison.basis == "own_rows":
        return "If either model was trained on these rows, the comparison flatters that one."
    if comparison.basis == "all_outcomes":
        return "No decision hid an outcome, so the comparison is unbiased."
    if comparison.basis == "lottery":
        return (
            f"{comparison.labelled_denials:,} lottery grants stand in for the denials, so the "
            "comparison is unbiased."
        )
    return (
        f"The {comparison.labelled_denials:,} labelled overrides were chosen by people, which can "
        "make a much worse model look no worse. Their override_auc is "
        f"{format_estimate(comparison.override_auc or Estimate.unknown('not fitted'), '{:.2f}')}; "
        "even 0.5 cannot rule out what counselors knew privately."
    )


def _describe_missing_evidence(evaluation_set: EvaluationSet, cases: DecidedCases) -> str:
    """Describe what a comparison would need, and how to obtain it."""
    state = cases.state
    if state.active is None:
        return "there is no active model to compare with."
    if evaluation_set.cases.is_empty() and cases.rows.select(IS_TRUNCATED.any()).item():
        return (
            f"{describe_truncation(state.program.outcome.observed)}, so nothing shows how either "
            "model does on those. Import them too, or wait for cases decided here."
        )
    if evaluation_set.cases.is_empty():
        return "no case that is later than both models' training has an outcome due."
    observed = state.program.outcome.observed
    if observed == "always" or evaluation_set.labelled_denials >= MIN_LOTTERY_LABEL_COUNT:
        return (
            f"{evaluation_set.labelled.height:,} later cases have an outcome, and it takes "
            f"{MIN_CASES_PER_OUTCOME} adverse ones and {MIN_CASES_PER_OUTCOME} others."
        )
    if observed == "denied":
        side, remedy = "grants", "Only overrides of grants could supply them."
    else:
        side, remedy = "denials", "A lottery (`exploration_rate`) would supply them."
        if state.program.policy.exploration_rate:
            remedy = "The lottery will supply them as more cases are decided."
    return (
        f"of {evaluation_set.cases.height:,} later cases, {evaluation_set.labelled_denials} of the "
        f"model's {side} have an outcome, and it takes {MIN_LOTTERY_LABEL_COUNT}. {remedy}"
    )


def list_evaluation_notes(evaluation_set: EvaluationSet) -> list[str]:
    """Return caveats about missing outcomes, imported cases and uncovered score ranges."""
    messages = []
    if missing_count := evaluation_set.cases.filter(~IS_LABELLED, ~pl.col("hidden")).height:
        messages.append(
            f"{missing_count:,} outcomes are due but not on record, and are assumed to resemble "
            "the rest."
        )
    if imported_count := evaluation_set.cases["imported"].sum():
        messages.append(
            f"{imported_count:,} of the cases were imported. If a model's training file held them "
            "too, the comparison flatters that model."
        )
    if evaluation_set.uncovered_share > _MAX_UNCOVERED_SHARE:
        messages.append(
            f"{evaluation_set.uncovered_share:.0%} of the cases that overrides speak for have "
            "scores at which no override has an outcome."
        )
    return messages
