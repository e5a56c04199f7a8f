"""The lottery rate and duration that the reliance audit needs for point estimates."""

from math import ceil

import numpy as np
from scipy.special import nbdtrik

from finalsay.audits.core.rows import Rows
from finalsay.audits.reliance.metrics import get_reliance_mask
from finalsay.experiments.planning.design import TrialDesign
from finalsay.experiments.planning.variation import MIN_HISTORY_ROW_COUNT, count_caseloads
from finalsay.schemas.plans import Basis, LotteryOption, ReliancePlan
from finalsay.stats.outcome_bounds import MIN_LOTTERY_LABEL_COUNT
from finalsay.text import format_count

DAYS_PER_MONTH = 30.44
_TARGET_PROBABILITY = 0.8
_CANDIDATE_RATES = (0.02, 0.05, 0.1, 0.2, 0.3)
_ASSUMED_DISAGREEMENT_RATE = 0.08
_ASSUMED_MONTHS = 12
_MIN_HISTORY_DAYS = 14
_BLIND_JUDGEMENTS_NOTE = (
    "It also needs counselors' own first judgements, which an arm with blind_first = true records."
)


def plan_reliance(rows: Rows, design: TrialDesign, monthly_case_count: int | None) -> ReliancePlan:
    """Return the cases and months that each lottery rate needs, and recommend one.

    The case count is a negative binomial quantile: it yields `MIN_LOTTERY_LABEL_COUNT` labels with
    `_TARGET_PROBABILITY`.
    """
    program = rows.program
    if program.policy.overrides == "none":
        return ReliancePlan(summary="Reliance cannot be measured: the policy allows no overrides.")
    if program.outcome.observed == "denied":
        return ReliancePlan(
            summary="Reliance will have bounds only: outcomes are never seen after a grant, and "
            "a lottery only makes more grants."
        )
    disputed_share, has_blind_judgements = _estimate_disputed_denial_share(rows)
    blind_note = "" if has_blind_judgements else f" {_BLIND_JUDGEMENTS_NOTE}"
    horizon_months = program.outcome.horizon_days / DAYS_PER_MONTH
    if program.outcome.observed == "always":
        months = max(ceil(horizon_months), 1)
        summary = (
            "Reliance needs no lottery, since every outcome is seen. It has its first values after "
            f"about {format_count(months, 'month')}.{blind_note}"
        )
        return ReliancePlan(summary=summary, lottery_rate=0, months=months)

    caseload, current_rate = (
        _estimate_monthly_cases(rows, design, monthly_case_count),
        program.policy.exploration_rate,
    )
    options = []
    for rate in sorted({*_CANDIDATE_RATES, current_rate} - {0}):
        failure_count = nbdtrik(
            _TARGET_PROBABILITY, MIN_LOTTERY_LABEL_COUNT, rate * disputed_share.value
        )
        case_count = ceil(min(failure_count, 1e15)) + MIN_LOTTERY_LABEL_COUNT
        months = ceil(case_count / caseload.value + horizon_months)
        options.append(LotteryOption(rate=rate, cases=case_count, months=months))
    # Prefer the current rate if it suffices for this trial, and otherwise the lowest that does.
    chosen = next(
        (
            option
            for option in options
            if option.rate >= current_rate and option.cases <= design.case_count
        ),
        None,
    )
    duration_note = "" if chosen else " That is more than this trial has."
    chosen = chosen or options[-1]
    if (
        current_option := next(
            (option for option in options if option.rate == current_rate), chosen
        )
    ) is not chosen:
        duration_note += (
            f" At today's {current_rate * 100:g}% it would take "
            f"{format_count(current_option.months, 'month')}."
        )
    return ReliancePlan(
        summary=f"A lottery that grants {chosen.rate * 100:g}% of denials would give reliance a "
        f"value after about {format_count(chosen.months, 'month')} and {chosen.cases:,} "
        f"cases.{duration_note}{blind_note} Audit it with --since set to the day that the lottery "
        "began.",
        lottery_rate=chosen.rate,
        months=chosen.months,
        options=options,
        basis={"disputed_denials": disputed_share, "monthly": caseload},
    )


def _estimate_disputed_denial_share(rows: Rows) -> tuple[Basis, bool]:
    """Return the share of cases denied after a blind disagreement with the advice.

    The second value is whether the program records blind judgements.
    """
    label = "Share of cases denied after a blind first view that differed from the advice"
    arms = rows.program.arms.values()
    blind_arm_share = sum(arm.blind_first and arm.advice for arm in arms) / len(arms)
    judged = (rows["initial_level"] >= 0) & rows["blind"] & ~rows["truncated"]
    if judged.sum() < MIN_HISTORY_ROW_COUNT:
        share = _ASSUMED_DISAGREEMENT_RATE * (blind_arm_share or 1)
        return Basis(label=label, value=share, source="assumed"), blind_arm_share > 0
    differed = get_reliance_mask(rows) & (rows["initial_positive"] != rows["model_positive"])
    share_of_judged = max((judged & differed & ~rows["final_grant"]).sum(), 0.5) / judged.sum()
    share = float(share_of_judged * max(judged.mean(), blind_arm_share))
    return Basis(label=label, value=share, source="history"), True


def _estimate_monthly_cases(rows: Rows, design: TrialDesign, requested_count: int | None) -> Basis:
    """Return the trial's cases per month: as requested, scaled from history, or assumed."""
    label = "Cases a month in the trial"
    if requested_count:
        return Basis(label=label, value=requested_count, source="given")
    times = rows["decided_at"][~np.isnat(rows["decided_at"])]
    days = np.ptp(times) / np.timedelta64(1, "D") if len(times) >= MIN_HISTORY_ROW_COUNT else 0
    unit_count = (
        design.unit_count if design.unit == "case" else len(count_caseloads(rows, design.unit))
    )
    if days < _MIN_HISTORY_DAYS or not unit_count:
        return Basis(label=label, value=design.case_count / _ASSUMED_MONTHS, source="assumed")
    cases_per_month = len(times) / days * DAYS_PER_MONTH * design.unit_count / unit_count
    return Basis(label=label, value=float(cases_per_month), source="history")
