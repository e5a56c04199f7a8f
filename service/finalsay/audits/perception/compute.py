"""Computation of the `perception` audit: counselors' beliefs against their decisions."""

import polars as pl

from finalsay.analytics.staff import ANSWER_SCHEMA, StaffRecords
from finalsay.audits.core.categories import sort_categories
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.findings import report_not_applicable
from finalsay.audits.core.outcomes import build_outcome_notes
from finalsay.audits.core.reports import build_envelope
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import Selection, build_time_range_filter, validate_filters
from finalsay.audits.core.splits import validate_split
from finalsay.audits.perception import privacy
from finalsay.audits.perception.decision_records import (
    join_decision_records,
    select_counselor_decisions,
    tabulate_decisions,
)
from finalsay.audits.perception.metrics import build_suppressed_figures, compute_figures
from finalsay.audits.perception.schema import PerceptionFigures, PerceptionQuery, PerceptionReport
from finalsay.audits.perception.summary import build_finding
from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING

_PERIOD_FORMATS = {"month": "%Y-%m", "quarter": "%Y-Q%q"}
_UNSUPPORTED_SPLIT_NOTE = (
    "Answers can be split only by arm, month or quarter, or by office if nothing else narrows "
    "them. Any other split could single out a counselor."
)
_UNSUPPORTED_FILTER_SUMMARY = (
    "Answers are not reported for this selection, because it could single out a counselor"
)
_UNSUPPORTED_FILTER_REMEDY = "Narrow them by arm and date, or by office alone"
_ROUNDS_NOTE = (
    "Answers are dated in rounds of whole months with ten or more counselors in an arm, so that "
    "no date singles out a counselor. A round counts at the date of its last answer."
)
_LATER_ANSWERS_NOTE = (
    "More answers have come in since this ledger position. So that none can be found by "
    "subtraction, only the rounds of ten or more counselors that were complete by then count."
)


def audit_perception(dataset: AuditDataset, query: PerceptionQuery) -> PerceptionReport:
    """Compare survey answers with the decisions that they cover.

    Filters and splits that could identify a counselor are refused in the report, not by an error.
    """
    validate_split(dataset.program, query.by)
    validate_filters(Rows(dataset), query)
    all_answers, covered, excluded, has_later_answers = _load_answers(dataset)
    has_date_filter = bool(query.since or query.until)
    by = query.by if query.by not in dataset.program.groups else ""
    notes = [_LATER_ANSWERS_NOTE] if has_later_answers else []
    if has_date_filter or by in _PERIOD_FORMATS:
        notes.append(_ROUNDS_NOTE)
    # Offices cross rounds and arms, so an office filter cannot be combined with any other.
    is_narrowed = has_date_filter or has_later_answers or query.arm is not None
    has_unsupported_filter = (query.counselor, query.model, query.min_seconds) != (None, None, None)
    if has_unsupported_filter or (query.office is not None and is_narrowed):
        common_fields = build_envelope("perception", Selection(covered, {}, query))
        common_fields["n"] = 0
        return PerceptionReport(
            **common_fields,
            **report_not_applicable(_UNSUPPORTED_FILTER_SUMMARY, remedy=_UNSUPPORTED_FILTER_REMEDY),
            overall=build_suppressed_figures(
                all_answers.clear(), "suppressed: this could single out a counselor"
            ),
        )

    answers, is_suppressed = all_answers, False
    for name in ("arm", "office"):
        if (filter_value := getattr(query, name)) is not None:
            is_suppressed = filter_value in privacy.find_suppressed_groups(all_answers, name)
            answers = all_answers.filter(pl.col(name) == filter_value)
            answers = privacy.mask_rare_questions(answers, all_answers, name)
    if has_date_filter:
        excluded["undated"] = answers["round_end"].null_count()
        round_end = pl.col("round_end").dt.convert_time_zone("UTC")
        answers = answers.filter(build_time_range_filter(round_end, dataset.program, query))
    is_suppressed = is_suppressed or 0 < privacy.count_counselors(answers) < MIN_GROUP_SIZE
    overall = build_suppressed_figures(answers) if is_suppressed else compute_figures(answers)

    if by is None:
        by = "arm" if answers["arm"].n_unique() > 1 and query.office is None else None
    elif not (by in ("arm", *_PERIOD_FORMATS) and query.office is None) and (
        by != "office" or is_narrowed
    ):
        by, notes = None, [*notes, _UNSUPPORTED_SPLIT_NOTE]
    if overall.actual_accuracy.n:
        notes += build_outcome_notes(covered)
    common_fields = build_envelope("perception", Selection(covered, excluded, query), notes)
    common_fields["n"] = answers.height
    return PerceptionReport(
        **common_fields,
        **build_finding(overall, answers, covered, excluded),
        overall=overall,
        groups=_compute_group_figures(dataset, answers, all_answers, by, is_suppressed)
        if by
        else {},
    )


def _load_answers(dataset: AuditDataset) -> tuple[pl.DataFrame, Rows, dict[str, int], bool]:
    """Return the usable answers, their decisions, exclusion counts, and if later answers exist."""
    if dataset.staff:
        staff = dataset.staff()
    else:
        null_ids = pl.repeat(None, dataset.rows.height, dtype=pl.Int64, eager=True)
        staff = StaffRecords(null_ids, {}, pl.DataFrame(schema=ANSWER_SCHEMA))
    rows = select_counselor_decisions(dataset)
    answered = staff.counselor_indices.is_in(staff.answers["who"].implode()).fill_null(False)
    rows = rows.filter(answered.to_numpy()[rows.index])
    decisions = tabulate_decisions(rows, staff)
    arms = decisions.group_by("who").agg(pl.col("arm").last())
    answers_as_of = privacy.select_answers_as_of(staff.answers, arms, dataset.as_of)
    answers = answers_as_of.unique(["who", "answered_at"], keep="last", maintain_order=True)
    matched, covered = join_decision_records(answers, rows, decisions)
    matched = matched.filter(~pl.col("erased"))
    erased_count = int(answers["erased"].sum())
    excluded = {
        "erased": erased_count,
        "no_decisions": answers.height - erased_count - matched.height,
    }
    return (
        privacy.add_round_end(matched, dataset.program.timezone),
        covered,
        excluded,
        len(answers_as_of) < len(staff.answers),
    )


def _compute_group_figures(
    dataset: AuditDataset,
    answers: pl.DataFrame,
    all_answers: pl.DataFrame,
    by: str,
    suppress_all: bool,
) -> dict[str, PerceptionFigures]:
    """Return the figures for each group of `by`, suppressing those that could identify someone."""
    if by in _PERIOD_FORMATS:
        answers = answers.with_columns(
            pl.col("round_end").dt.strftime(_PERIOD_FORMATS[by]).alias(by)
        )
        all_answers = answers
    suppressed_names = privacy.find_suppressed_groups(
        all_answers, by
    ) | privacy.find_suppressed_groups(answers, by)
    answers_by_group = privacy.partition_answers(
        privacy.mask_rare_questions(answers, all_answers, by), by
    )
    declared_order = {"arm": list(dataset.program.arms), "office": dataset.program.offices}.get(
        by, []
    )
    return {
        name: build_suppressed_figures(answers_by_group[name])
        if suppress_all or name in suppressed_names
        else compute_figures(answers_by_group[name])
        for name in sorted(
            sort_categories([*answers_by_group], declared_order), key=lambda name: name == MISSING
        )
    }
