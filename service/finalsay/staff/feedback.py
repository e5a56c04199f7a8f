"""A counselor's own decisions, compared with the model's advice and the outcomes that are due."""

from datetime import datetime

lazy import polars as pl

from finalsay.auth.roles import Caller, Role
from finalsay.errors import Forbidden
from finalsay.i18n import gettext as _
from finalsay.i18n import ngettext
from finalsay.i18n.catalogs import load_translator
from finalsay.i18n.formats import format_integer
from finalsay.i18n.translation import SOURCE_LANGUAGE, use_translator
from finalsay.program import Program
from finalsay.program.formatting import localize_wording
from finalsay.registry.state import ProgramState
from finalsay.schemas.cases import Feedback, FeedbackItem, FeedbackQuery
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.fields import is_same_name
from finalsay.service import Service
lazy from finalsay.analytics.columns import (
    build_derived_columns,
    build_version_rules,
    is_outcome_due,
    is_outcome_hidden,
)
lazy from finalsay.analytics.decisions import select_all_decisions, select_decisions_in_force
lazy from finalsay.analytics.events import (
    add_hindsight,
    is_of_kind,
    select_effective_events,
    select_latest_outcomes,
)
lazy from finalsay.ledger.bulk_reads import read_at_positions


def build_counselor_feedback(
    service: Service,
    caller: Caller,
    program: str,
    counselor: str,
    query: FeedbackQuery,
    language: str = SOURCE_LANGUAGE,
) -> Feedback:
    """Return one page of `counselor`'s decisions, newest first, with totals over all pages.

    Raises:
        Forbidden: If a counselor requests another counselor's feedback.
    """
    if caller.role == Role.COUNSELOR and not is_same_name(caller.name, counselor):
        raise Forbidden("A counselor's key sees only their own feedback.", "id")
    ledger, projection = service.ledger, service.datasets.refresh_projection(program)
    state, events = projection.state, projection.events
    names = events["counselor"].unique().cast(pl.String)
    is_own_case = pl.col("counselor").is_in(
        [name for name in names if is_same_name(name, counselor)]
    )
    cases = events.lazy().filter(is_own_case).select("case").collect().to_series()
    events = events.filter(pl.col("case").is_in(cases.implode()))
    effective_events = select_effective_events(events, projection.get_imports(projection.position))
    decisions = select_all_decisions(effective_events, state).filter(is_own_case).collect()
    rows = _score_decisions(
        decisions.lazy(), effective_events, is_own_case, state, ledger.clock()
    ).collect()

    remaining_rows = (
        rows if query.after is None else rows.filter(_is_before_cursor(query.after, decisions))
    )
    page = remaining_rows.tail(query.limit).reverse()
    case_ids = read_at_positions(
        ledger, state.program.name, page["position"], "case_id", "case_ref"
    )
    has_assessment = ~pl.col("imported") & pl.col("case_id").is_not_null()
    items = page.hstack(case_ids.drop("position")).with_columns(
        assessment=pl.when(has_assessment).then(pl.format("{}-{}", "case_ref", "position"))
    )
    counts = rows.select(
        decisions=pl.len(),
        overrides=pl.col("override").sum(),
        outcomes=pl.col("counselor_right").count(),
        counselor_right=pl.col("counselor_right").sum(),
        compared=pl.col("model_right").count(),
        model_right=pl.col("model_right").sum(),
    ).row(0, named=True)
    has_more = remaining_rows.height > page.height
    with use_translator(load_translator(language, service.settings.catalog_directory)):
        summary = _summarize_feedback(state.program, counts, rows)
    return Feedback(
        counselor=counselor,
        summary=summary,
        **counts,
        items=[FeedbackItem(**row) for row in items.iter_rows(named=True)],
        next=str(page["entry"][-1]) if has_more else None,
        has_more=has_more,
    )


def _score_decisions(
    decisions: pl.LazyFrame,
    events: pl.LazyFrame,
    is_own_case: pl.Expr,
    state: ProgramState,
    now: datetime,
) -> pl.LazyFrame:
    """Return one row per case, oldest first: the counselor's last decision, or else a
    supervisor's. A decision before the outcome was recorded is preferred, and no other is scored.
    """
    program, by_counselor = state.program, ~pl.col("by_supervisor")
    derived, levels = build_derived_columns(program, now), dict(enumerate(program.levels))
    rows = (
        add_hindsight(decisions, events, "entry")
        .with_columns(
            first_decided=pl.min("decided_at").over("case"),
            hindsight=pl.col("hindsight") & ~pl.col("imported"),
        )
        .sort(by_counselor, ~pl.col("hindsight"), maintain_order=True)
        .unique("case", keep="last")
        .join(build_version_rules(state), "version")
        .join(_select_initial_levels(events, is_own_case), "case", "left")
        .join(_derive_case_status(events, is_own_case, state), "case")
        # Feedback must not show a model that the counselor's arm hides.
        .with_columns(model_level=pl.when("advised").then("model_level"))
    )
    # Imported rows do not replace each other: several people may have judged one case.
    is_independent_import = pl.col("imported") & pl.col("still_imported")
    is_still_own = pl.col("still_owned") | is_independent_import
    hidden = (
        pl.when(is_independent_import & ~pl.col("reversed"))
        .then(derived["hidden"])
        .otherwise("unobservable")
    )
    due = is_outcome_due(pl.col("first_decided"), now)
    outcome = pl.when(is_still_own & due & ~hidden & ~pl.col("hindsight")).then("outcome")
    replaced = (pl.col("last_entry") != pl.col("entry")) & ~is_independent_import
    return rows.select(
        "position",
        "entry",
        "imported",
        "decided_at",
        "by_supervisor",
        pl.col("initial_level", "model_level", "final_level").replace_strict(
            levels, default=None, return_dtype=pl.String
        ),
        confidence=pl.when(by_counselor).then("confidence"),
        model_grant=derived["model_grant"],
        grant=derived["final_grant"],
        override=(by_counselor & derived["override"]).fill_null(False),
        changed_by=pl.when("reversed", is_still_own)
        .then(pl.lit("appeal"))
        .when(replaced, "last_by_supervisor")
        .then(pl.lit("supervisor"))
        .when(replaced, "last_by_colleague")
        .then(pl.lit("colleague"))
        .when("lottery_won")
        .then(pl.lit("lottery")),
        outcome=outcome,
        model_right=pl.when(by_counselor).then(derived["model_positive"] == outcome),
        counselor_right=pl.when(by_counselor).then(derived["final_positive"] == outcome),
        one_sided=(is_still_own & hidden) | pl.col("truncated"),
    ).sort("decided_at", "entry")


def _select_initial_levels(events: pl.LazyFrame, is_own_case: pl.Expr) -> pl.LazyFrame:
    """Return the counselor's first initial level for each case."""
    own_assessments = events.filter(is_own_case).select(parent="position")
    live = events.filter(is_of_kind(EntryKind.INITIAL)).join(own_assessments, "parent", "semi")
    imported = events.filter(is_of_kind(EntryKind.IMPORTED), is_own_case)
    return (
        pl.concat([live, imported])
        .group_by("case")
        .agg(initial_level=pl.coalesce("initial_level", "level").sort_by("position").first())
    )


def _derive_case_status(
    events: pl.LazyFrame, is_own_case: pl.Expr, state: ProgramState
) -> pl.LazyFrame:
    """Return each case's current owner, last decision and outcome visibility.

    An outcome that was observable when it was recorded stays visible after a correction.
    """
    outcomes, hidden = select_latest_outcomes(events), is_outcome_hidden(state.program)
    with_outcome_position = events.join(
        outcomes.select("case", "recorded"), "case", maintain_order="left"
    )
    in_force_at_outcome = select_decisions_in_force(
        with_outcome_position.filter(pl.col("position") <= pl.col("recorded")), state
    )
    assessments, is_other_case = (
        events.filter(is_of_kind(EntryKind.ASSESSMENT)),
        ~is_own_case.fill_null(False),
    )
    handovers = assessments.group_by("case").agg(
        handed_over=is_other_case.filter(is_own_case | pl.col("assigned")).last(),
        assessed_by_other=is_other_case.any(),
    )
    # An imported case stays with its counselor until someone else assesses it in this service.
    was_handed_over = (
        pl.when("imported").then("assessed_by_other").otherwise("handed_over").fill_null(False)
    )
    return (
        select_decisions_in_force(events, state)
        .join(handovers, "case", "left")
        .join(in_force_at_outcome.select("case", hidden_when_recorded=hidden), "case", "left")
        .join(outcomes, "case", "left")
        .select(
            "case",
            "outcome",
            "reversed",
            unobservable=hidden & pl.col("hidden_when_recorded").fill_null(True),
            still_owned=~is_other_case & ~was_handed_over,
            still_imported=pl.col("imported") & ~was_handed_over,
            last_entry="entry",
            last_by_colleague=is_other_case & ~pl.col("imported"),
            last_by_supervisor="by_supervisor",
        )
    )


def _is_before_cursor(entry: int, decisions: pl.DataFrame) -> pl.Expr:
    """Select the rows older than the decision at position `entry`. Undated rows are the oldest."""
    decided_at, is_earlier_entry = pl.col("decided_at"), pl.col("entry") < entry
    cursor = decisions.filter(entry=entry)
    if cursor.is_empty():
        return is_earlier_entry
    cursor_time: datetime | None = cursor.item(0, "decided_at")
    if cursor_time is None:
        return decided_at.is_null() & is_earlier_entry
    return (
        decided_at.is_null()
        | (decided_at < cursor_time)
        | ((decided_at == cursor_time) & is_earlier_entry)
    )


def _summarize_feedback(program: Program, counts: dict[str, int], rows: pl.DataFrame) -> str:
    """Return the feedback's plain-language summary, in the active language."""
    if not counts["decisions"]:
        return _("No decisions yet.")
    by_counselor, wording = rows.filter(~pl.col("by_supervisor")), localize_wording(program)
    values = {name: format_integer(count) for name, count in counts.items()} | {
        "granted": format_integer(int(by_counselor["grant"].sum())),
        "benefit": wording.benefit,
        "risk": wording.risk,
    }
    sentences = []

    def add_sentence(message: str, count: int = 0) -> None:
        sentences.append(message.format(count=format_integer(count), **values))

    if count := by_counselor.height:
        if by_counselor["model_level"].count():
            message = ngettext(
                "Of {count} decision, {granted} granted {benefit} and {overrides} differed from "
                "the model's advice.",
                "Of {count} decisions, {granted} granted {benefit} and {overrides} differed from "
                "the model's advice.",
                count,
            )
        else:
            message = ngettext(
                "Of {count} decision, {granted} granted {benefit}.",
                "Of {count} decisions, {granted} granted {benefit}.",
                count,
            )
        add_sentence(message, count)
    if count := int(rows["by_supervisor"].sum()):
        if by_counselor.height:
            message = ngettext(
                "A supervisor decided {count} other case, which these figures leave out.",
                "A supervisor decided {count} other cases, which these figures leave out.",
                count,
            )
        else:
            message = ngettext(
                "A supervisor decided {count} case, which these figures leave out.",
                "A supervisor decided {count} cases, which these figures leave out.",
                count,
            )
        add_sentence(message, count)
    if count := int((rows["changed_by"] == "appeal").sum()):
        message = ngettext(
            "An appeal reversed {count} denial.", "An appeal reversed {count} denials.", count
        )
        add_sentence(message, count)
    if not (count := counts["outcomes"]):
        return " ".join([*sentences, _("No outcome is known yet.")])
    message = ngettext(
        "The decision was right about {risk} in {counselor_right} of {count} case with a known "
        "outcome.",
        "The decision was right about {risk} in {counselor_right} of {count} cases with a known "
        "outcome.",
        count,
    )
    add_sentence(message, count)
    if counts["compared"]:
        add_sentence(_("The model's advice was right in {model_right} of {compared}."))
    if rows["one_sided"].any():
        add_sentence(
            _("No outcome is seen after a grant, so a mistaken grant never shows.")
            if program.outcome.observed == "denied"
            else _("No outcome is seen after a denial, so a mistaken denial never shows.")
        )
    return " ".join(sentences)
