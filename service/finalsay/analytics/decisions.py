"""Derive live and imported decisions, and each case's decision in force, from events."""

from datetime import datetime

import polars as pl

from finalsay.analytics.columns import (
    build_arm_rules,
    build_derived_columns,
    build_version_rules,
    is_outcome_due,
)
from finalsay.analytics.events import is_of_kind, select_effective_events, select_latest_outcomes
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import SUPERVISOR_BASES, SYSTEM_BASES
from finalsay.schemas.entry_kinds import EntryKind

# `position` locates the entry with the features: the assessment or the imported row. `entry` is the
# position of the decision itself.
_SHARED_COLUMNS = (
    "case",
    "position",
    "entry",
    "counselor",
    "version",
    "model_level",
    "model_probability",
    "final_level",
    "confidence",
    "decided_at",
    "advised",
)


def select_live_decisions(events: pl.LazyFrame) -> pl.LazyFrame:
    """Return the decisions made in this service with their advice, in ledger order.

    `counselor` is the assessment's counselor, even if a supervisor decided, and null if no person
    did. `version` is the one that the decision was judged under.
    """
    assessments = events.filter(is_of_kind(EntryKind.ASSESSMENT)).select(
        "position",
        "counselor",
        assessed_version="version",
        model_level="level",
        model_probability="probability",
    )
    decisions = events.filter(is_of_kind(EntryKind.DECISION)).select(
        "case",
        "confidence",
        "reason",
        "seconds",
        "advised",
        "exception",
        "supervised",
        "version",
        pl.col("basis").cast(pl.String),
        "decided_by",
        "lottery_rate",
        pl.col("granted_by").cast(pl.String),
        entry="position",
        position="parent",
        final_level="level",
        final_probability="probability",
        decided_at="at",
        lottery_won=pl.col("granted_by").eq_missing("lottery"),
        # Release 0.1.0 did not record what a decision replaced.
        correction=pl.col("replaces").is_not_null() | ~pl.col("case").is_first_distinct(),
    )
    decided_by_other = pl.col("decided_by") != pl.col("counselor")
    # Releases before 0.3.0 stored no basis.
    inferred_basis = (
        pl.when("exception")
        .then(pl.lit("exception"))
        .when("supervised", pl.col("granted_by").is_null())
        .then(pl.lit("confirmation"))
        .when(pl.col("supervised") | decided_by_other)
        .then(pl.lit("supervisor"))
        .otherwise(pl.lit("counselor"))
    )
    return (
        decisions.join(assessments, "position", maintain_order="left")
        .with_columns(
            pl.coalesce("version", "assessed_version"), pl.coalesce("basis", inferred_basis)
        )
        .with_columns(
            by_supervisor=pl.col("basis").is_in(SUPERVISOR_BASES),
            counselor=pl.when(~pl.col("basis").is_in(SYSTEM_BASES)).then("counselor"),
        )
    )


def select_imported_decisions(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return the imported rows. An unknown arm is assumed to show advice and explanations."""
    return (
        events.filter(is_of_kind(EntryKind.IMPORTED))
        .join(build_arm_rules(state), ["version", "arm"], "left", maintain_order="left")
        .with_columns(pl.col("advice", "explains").fill_null(True))
        .with_columns(advised="advice", entry="position")
    )


def select_all_decisions(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return all decisions in ascending precedence: imported rows by date, then live ones."""
    imported = select_imported_decisions(events, state).select(
        *_SHARED_COLUMNS, "truncated", basis=pl.lit("imported"), imported=True
    )
    live = select_live_decisions(events).select(
        *_SHARED_COLUMNS,
        "granted_by",
        "lottery_rate",
        "lottery_won",
        "by_supervisor",
        "basis",
        imported=False,
    )
    return pl.concat([imported.sort("decided_at", "position"), live], how="diagonal").with_columns(
        pl.col("lottery_rate").fill_null(0),
        pl.col("lottery_won", "by_supervisor", "truncated").fill_null(False),
    )


def select_decisions_in_force(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return each case's last decision, overlaid with any later ruling on an appeal.

    A ruling keeps the decision's features, advice and counselor. `original_decided_at` keeps the
    decision's time.
    """
    ruling_columns = {
        "final_level": "level",
        "decided_at": "at",
        "version": "version",
        "granted_by": "granted_by",
        "confidence": "confidence",
    }
    rulings = (
        events.filter(is_of_kind(EntryKind.RULING))
        .unique("case", keep="last")
        .with_columns(pl.col("granted_by").cast(pl.String))
        .select(
            "case",
            ruling="position",
            **{f"ruled_{name}": ruling_columns[name] for name in ruling_columns},
        )
    )
    is_ruling_later = pl.col("imported") | (pl.col("ruling") > pl.col("entry"))
    return (
        select_all_decisions(events, state)
        .unique("case", keep="last")
        .join(rulings, "case", "left")
        .with_columns(
            ruled=pl.col("ruling").is_not_null() & is_ruling_later,
            original_decided_at="decided_at",
        )
        .with_columns(
            **{
                name: pl.when("ruled").then(f"ruled_{name}").otherwise(name)
                for name in ruling_columns
            }
        )
        .drop(pl.selectors.starts_with("ruled_"))
        .with_columns(reversed=pl.col("granted_by").eq_missing("appeal"))
        .join(build_version_rules(state), "version")
    )


def summarize_appeals(events: pl.LazyFrame) -> pl.LazyFrame:
    """Return appeal flags by the `position` of the contested assessment or imported row."""
    appeal_events = events.filter(is_of_kind(EntryKind.APPEAL, EntryKind.RULING))
    # A second appeal is against the first one's ruling, and so against the same row.
    is_against_ruling = pl.col("against").is_in(pl.col("position").implode())
    contested = pl.when(~is_against_ruling).then("against").forward_fill().over("case")
    return (
        appeal_events.group_by(contested=pl.coalesce("parent", contested))
        .agg(
            appealed=True,
            ruled=is_of_kind(EntryKind.RULING).any(),
            reversed=pl.col("granted_by").eq_missing("appeal").any(),
        )
        .rename({"contested": "position"})
    )


def find_first_positions(events: pl.DataFrame) -> pl.LazyFrame:
    """Return the position of each case's first entry as `opened`, even if it was retracted."""
    return events.lazy().group_by("case").agg(opened=pl.col("position").min())


def derive_cases(
    events: pl.DataFrame, imports: pl.DataFrame, state: ProgramState, now: datetime
) -> pl.LazyFrame:
    """Return the decision in force for each case that is not erased, for use in training.

    `outcome` is null unless it is due and observable under the decision. A case that a rule denied
    is left out unless an appeal granted it, because no model decides such cases.
    """
    active_events, derived = (
        select_effective_events(events, imports),
        build_derived_columns(state.program, now),
    )
    imported_grant = (
        pl.when(~derived["final_grant"])
        .then(None)
        .when(~pl.col("advised"))
        .then(pl.lit("counselor"))
        .when(derived["model_grant"])
        .then(pl.lit("model"))
        .otherwise(pl.lit("override"))
    )
    # An upheld denial changes nothing for the applicant, so the horizon does not restart.
    upheld = pl.col("ruled") & ~pl.col("reversed")
    horizon_start = pl.when(upheld).then("original_decided_at").otherwise("decided_at")
    due = is_outcome_due(horizon_start, now)
    return (
        select_decisions_in_force(active_events, state)
        .filter((pl.col("basis") != "rule") | pl.col("reversed"))
        .join(active_events.filter(is_of_kind(EntryKind.ERASURE)).select("case"), "case", "anti")
        .join(select_latest_outcomes(active_events), "case", "left")
        .join(find_first_positions(events), "case")
        .with_columns(
            **{
                name: derived[name] for name in ("hidden", "model_grant", "denial_observation_rate")
            },
            due=due,
            basis=pl.when("ruled").then(pl.lit("ruling")).otherwise("basis"),
            granted_by=pl.when(pl.col("imported") & ~pl.col("ruled"))
            .then(imported_grant)
            .otherwise("granted_by"),
            outcome=pl.when(due & ~derived["hidden"]).then("outcome"),
            override=(derived["override"] & pl.col("advised") & ~pl.col("ruled")).fill_null(False),
            label_probability=pl.when("lottery_won").then("lottery_rate").otherwise(1.0),
        )
        .drop(
            "counselor",
            "entry",
            "ruling",
            "original_decided_at",
            "recorded",
            "overrides",
            "unit",
            "line",
        )
    )
