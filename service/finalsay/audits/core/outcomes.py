"""Determine which outcomes an audit may use, and the notes that it must give on the rest."""

import numpy as np

from finalsay.analytics.truncation import describe_truncation
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.splits import encode_groups
from finalsay.schemas.audits.common import OutcomeCounts
from finalsay.schemas.estimates import Estimate
from finalsay.stats.arrays import BoolArray, Codes, Column, Floats
from finalsay.stats.columns import count_true
from finalsay.stats.outcome_bounds import HIDDEN_OUTCOMES_REASON, MIN_LOTTERY_LABEL_COUNT, Outcomes
from finalsay.stats.recording import MIN_COMPLETENESS, find_recording_cutoffs
from finalsay.text import format_count

DECISION_EFFECT_CAVEAT = (
    "Outcomes include the decision's own effect. A decision that prevents the outcome "
    "looks like a mistake, so figures on who was right may mislead."
)
DECISION_EFFECT_REMEDY = (
    "An experiment that hides the advice at random would show its effect. If decisions cannot "
    "change the outcome, have the program's administrator record that"
)
LOTTERY_REMEDY = (
    "A lottery that grants a small share of denials at random would show their outcomes"
)
TRUNCATED_LOG_REMEDY = "Import the whole log, with both its grants and its denials"
MORE_OUTCOMES_REMEDY = "More decisions with outcomes would settle it"
INCOMPLETE_COHORT_REMEDY = (
    "Load the outcomes that are due, including those of the cases that ended well"
)
MIN_RECORDED_OUTCOMES = 10
"""Fewer recorded outcomes than this are not reweighted to stand for many missing ones."""


def classify_outcomes(rows: Rows) -> Outcomes:
    """Classify each row's outcome as known, hidden or missing. The result is cached on `rows`.

    An outcome that is hidden or not mature (see `is_mature`) is unusable even if it is recorded.
    """
    if "outcomes" not in rows.memo:
        due, hidden = is_mature(rows), rows["hidden"] | rows["hidden_in_force"]
        known = due & ~hidden & rows["has_outcome"]
        missing = due & ~hidden & ~known
        rows.memo["outcomes"] = Outcomes(
            adverse=rows["outcome"] & known,
            known=known,
            hidden=due & hidden,
            missing=missing,
            lottery_rate=rows["denial_observation_rate"],
            recording_rate=_compute_recording_rates(rows, known, missing),
        )
    outcomes: Outcomes = rows.memo["outcomes"]
    return outcomes


def is_mature(rows: Rows) -> BoolArray:
    """Flag the rows whose outcome is due, in a cohort whose outcomes are nearly complete."""
    memo = rows.dataset.outcome_memo
    if "mature" not in memo:
        all_rows = Rows(rows.dataset)
        memo["mature"] = all_rows["due"] & ~_flag_incomplete_cohorts(all_rows)
    mask: BoolArray = memo["mature"][rows.index]
    return mask


def is_advised_observable(rows: Rows) -> BoolArray:
    """Flag the rows whose outcome is seen if the advice is followed.

    Counselors did not select these rows, so they can test the model when denials hide outcomes.
    """
    mask: BoolArray = rows["seen_always"] | (
        rows["model_grant"] == rows.has_value("observed", "granted")
    )
    return mask


def _flag_incomplete_cohorts(rows: Rows) -> BoolArray:
    """Flag the rows of periods whose outcomes are still arriving, judged on the whole dataset.

    A period that is incomplete in one demographic group or arm is dropped for all, so that they
    are compared over the same time. A lag that shows only in one office drops only its rows.
    """
    is_observable = rows["due"] & (rows["final_level"] >= 0) & ~rows["erased"]
    is_observable &= ~(rows["hidden"] | rows["hidden_in_force"])
    if not (is_observable & ~rows["has_outcome"]).any():
        return np.zeros(len(rows), dtype=bool)
    days = rows.get_series("decided_at").dt.epoch("d").cast(float).to_numpy()
    # Grants and denials are separate strata, because agencies record them at different rates.
    sides = rows["final_grant"].astype(np.intp)

    def find_cutoffs(strata: Codes) -> Floats:
        columns: list[Column] = [strata, days, rows["has_outcome"], rows["outcome"]]
        cutoffs = np.full(strata.max() + 1, np.inf)
        found = find_recording_cutoffs(*(column[is_observable] for column in columns))
        cutoffs[: len(found)] = found
        return cutoffs

    def is_past(cutoffs: Floats | float) -> BoolArray:
        return np.asarray((days >= cutoffs) | np.isneginf(cutoffs))

    offices = rows["office"] * 2 + sides
    mask = is_past(find_cutoffs(offices)[offices])
    groups = (encode_groups(rows, by)[0] for by in ("arm", *rows.program.groups))
    for codes in (np.zeros_like(sides), *groups):
        strata = codes.astype(np.intp) * 2 + sides
        mask |= is_past(find_cutoffs(strata).min())
    return mask


def _compute_recording_rates(rows: Rows, known: BoolArray, missing: BoolArray) -> Floats | None:
    """Return each row's probability of having its outcome recorded, or None if none is missing.

    Rates are estimated within each combination of advice and decision, because agencies lose track
    of the people whom they deny. A combination with too few records gets rate 0.
    """
    if not (missing.any() and known.any()):
        return None
    cell = rows["model_positive"] * 2 + rows["final_positive"]
    recorded, unrecorded = (np.bincount(cell, mask, 4) for mask in (known, missing))
    too_few = (recorded < MIN_RECORDED_OUTCOMES) & (
        unrecorded >= np.maximum(4 * recorded, MIN_RECORDED_OUTCOMES)
    )
    rates = np.where(too_few, 0, recorded.clip(min=1) / (recorded + unrecorded).clip(min=1))
    row_rates: Floats = rates[cell]
    return row_rates


def count_outcomes(rows: Rows, outcomes: Outcomes) -> OutcomeCounts:
    """Count the rows whose outcomes are known, hidden, not yet due and missing."""
    known, hidden, due = map(count_true, (outcomes.known, outcomes.hidden, rows["due"]))
    incomplete = due - count_true(outcomes.counted)
    return OutcomeCounts(
        known=known,
        hidden=hidden,
        not_due=len(rows) - due,
        missing=count_true(outcomes.missing),
        incomplete=incomplete,
        lottery_labels=count_true(outcomes.known & outcomes.in_lottery),
    )


def build_outcome_notes(rows: Rows) -> list[str]:
    """Return the report's notes on hidden, missing and not yet due outcomes."""
    counts = count_outcomes(rows, classify_outcomes(rows))
    notes = []
    if counts.hidden:
        notes.append(
            f"The decision itself keeps {format_count(counts.hidden, 'outcome')} from being seen. "
            "A figure that depends on them is given as a range (its bounds), unless a lottery has "
            f"revealed {MIN_LOTTERY_LABEL_COUNT} or more."
        )
    if counts.missing:
        notes.append(
            f"For {format_count(counts.missing, 'case')} the outcome is due but not on record. "
            "Figures assume that these resemble the recorded cases with the same advice and the "
            "same decision, and weight those to make up for them. Bounds assume nothing."
        )
    if counts.incomplete:
        notes.append(
            f"No figure uses the outcomes of {format_count(counts.incomplete, 'case')} from "
            f"periods in which under {MIN_COMPLETENESS:.0%} of the expected outcomes have arrived, "
            "overall or in one group. Those that arrive first are not typical."
        )
    if counts.not_due:
        notes.append(
            f"For {format_count(counts.not_due, 'case')} the outcome is not due yet, "
            "and no figure uses it."
        )
    return [*notes, *filter(None, [get_decision_effect_caveat(rows)])]


def get_decision_effect_caveat(rows: Rows) -> str | None:
    """Return a caveat if the decisions may have changed the observed outcomes, else None."""
    may_be_affected = rows.program.outcome.affected_by_decision
    applies = may_be_affected and (rows["seen_always"] & classify_outcomes(rows).known).any()
    return DECISION_EFFECT_CAVEAT if applies else None


def find_truncation_reason(rows: Rows) -> str | None:
    """Return why figures are unavailable if any row is from a truncated log, else None."""
    if not rows["truncated"].any():
        return None
    observed = rows["observed"][rows["truncated"].argmax()]
    return describe_truncation(rows.get_categories("observed")[observed])


def explain_insufficient_outcomes(rows: Rows, figure: Estimate | None = None) -> tuple[str, str]:
    """Return the main reason that the outcomes are inconclusive, and its remedy.

    The reason is that of `figure` if it is given, and otherwise that of all the rows.
    """
    outcomes = classify_outcomes(rows)
    days = format_count(rows.program.outcome.horizon_days, "day")
    due_remedy = f"Outcomes fall due {days} after each decision"
    if not rows["due"].any():
        return "no outcome is due yet", due_remedy
    if count_true(rows["due"] & ~outcomes.counted) > count_true(outcomes.counted):
        return "the outcomes of most periods are still incomplete", INCOMPLETE_COHORT_REMEDY
    if figure is None:
        evidence = outcomes.collect_evidence(outcomes.counted)
        bounded, reason = evidence.unobserved is not None, evidence.reason
    else:
        bounded, reason = bool(figure.bounds), figure.reason or ""
    # A lottery cannot help while the outcomes that can be seen are absent.
    known_count = count_true(outcomes.known)
    is_unloaded = count_true(outcomes.missing) > known_count
    if not is_unloaded and known_count < MIN_RECORDED_OUTCOMES <= count_true(~rows["due"]):
        return "few outcomes are due yet", due_remedy
    if bounded and reason == HIDDEN_OUTCOMES_REASON and not is_unloaded:
        if outcomes.in_lottery.any():
            remedy = "More decisions, or a lottery that grants more denials, would settle it"
            return "the lottery has revealed too few outcomes of denials", remedy
        if rows.program.outcome.observed == "denied":
            remedy = "An experiment with an arm that sees no advice would show the advice's effect"
            return "outcomes are never seen after a grant", remedy
        return "outcomes are never seen after a denial", LOTTERY_REMEDY
    if bounded or count_true(outcomes.missing) > known_count / 4:
        amount = "too few outcomes are" if outcomes.known.any() else "no outcome is"
        return f"{amount} on record", "Load the outcomes that are due"
    return "too few cases have an outcome", MORE_OUTCOMES_REMEDY
