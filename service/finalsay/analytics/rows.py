"""Derive audit rows from events. A row is one counselor on one case."""

from typing import Any

import polars as pl

from finalsay.analytics.columns import build_arm_rules, build_version_rules, is_outcome_hidden
from finalsay.analytics.decisions import (
    find_first_positions,
    select_decisions_in_force,
    select_imported_decisions,
    select_live_decisions,
    summarize_appeals,
)
from finalsay.analytics.events import (
    GROUP_COLUMNS,
    add_hindsight,
    is_of_kind,
    select_effective_events,
    select_latest_outcomes,
)
from finalsay.analytics.strata import add_strata
from finalsay.registry.state import ProgramState
from finalsay.schemas.assessments import SYSTEM_BASES
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.tabular.timestamps import TIMESTAMP_DTYPE

# One row is one counselor on one case: the advice and initial judgement of their first
# assessment, with their last decision before the outcome was recorded. Levels are indexes into
# the program's levels.
ROW_SCHEMA: dict[str, Any] = {
    # The position of the first assessment or of the imported row. Unique and ascending.
    "position": pl.Int64,
    # The position of the case's first entry.
    "case": pl.UInt32,
    "counselor": pl.String,
    "office": pl.String,
    "arm": pl.String,
    "model": pl.String,
    "imported": pl.Boolean,
    # Its import leaves out the decisions that hide outcomes: see `truncation`.
    "truncated": pl.Boolean,
    # An erased row keeps its levels and outcome; its factors, groups and features are null.
    "erased": pl.Boolean,
    # The model's columns are null while it was suspended.
    "model_level": pl.Int8,
    "model_probability": pl.Float64,
    # Up to six feature names, whether or not they were shown.
    "factors": pl.List(pl.Categorical),
    "initial_level": pl.Int8,
    "initial_probability": pl.Float64,
    # Whether the initial judgement came before any advice; null without one.
    "blind": pl.Boolean,
    # Null while undecided: a row that has only a dissent still counts in the dissent rate.
    "final_level": pl.Int8,
    "final_probability": pl.Float64,
    "confidence": pl.Int8,
    "reason": pl.String,
    "seconds": pl.Float64,
    # Null for an undated import. While undecided, the time of the latest dissent.
    "decided_at": TIMESTAMP_DTYPE,
    # The advice, made in a batch, had not been fetched by the time of the decision.
    "unfetched": pl.Boolean,
    "dissent": pl.Boolean,
    # How the decision came about; null while undecided.
    "basis": pl.String,
    # Why the case went to a person under automation or a rule; null otherwise.
    "referral": pl.String,
    # The counselor decided only after the outcome was recorded, so `outcome` is null.
    "hindsight": pl.Boolean,
    "exception": pl.Boolean,
    # A supervisor made the decision in the counselor's place, as an exception or otherwise.
    "by_supervisor": pl.Boolean,
    # The decision is marked as not made by a person. Audits use `is_automatic`, which also detects.
    "automatic": pl.Boolean,
    # The decision replaced an earlier one on the case: the counselor's own, or anyone's.
    "correction": pl.Boolean,
    # It was made on a later assessment, whose advice had another level than `model_level`.
    "advice_changed": pl.Boolean,
    # A decision of this counselor's was appealed; there is a ruling; and the ruling granted.
    # No ruling changes `final_level`, so an outcome that only a ruling revealed stays hidden.
    "appealed": pl.Boolean,
    "ruled": pl.Boolean,
    "reversed": pl.Boolean,
    # The case's advice was a grant, whoever had it, and this counselor scored it into a denial.
    "rescored_grant": pl.Boolean,
    # The reverse, by the same model and program version, so that only the inputs changed.
    "rescored_denial": pl.Boolean,
    # An import gave no level, so one was taken from a probability and the thresholds.
    "level_derived": pl.Boolean,
    # The rate that a final denial faced (0 for none, and for grants), and whether it won.
    "lottery_rate": pl.Float64,
    "lottery_won": pl.Boolean,
    # The latest value on record, true for adverse, whether or not it is due or usable.
    "outcome": pl.Boolean,
    # The case's decision in force, perhaps a colleague's or a ruling, hides the outcome.
    "hidden_in_force": pl.Boolean,
    # The rest is the arm of the assessment, and the program version that judged the decision.
    "advice": pl.Boolean,
    "explains": pl.Boolean,
    # An intervention overrode the arm's display settings. `explains` is then what was shown.
    "display_changed": pl.Boolean,
    # The service drew the arm: `members` did not fix it, and no other system chose it.
    "randomised": pl.Boolean,
    # The stratum that the office or counselor was drawn in, if any.
    "stratum": pl.String,
    # What the experiment assigned to arms; null while none ran.
    "unit": pl.String,
    "overrides": pl.String,
    "cut": pl.Int8,
    "line": pl.Float64,
    "observed": pl.String,
    "horizon_days": pl.Int32,
}

_NO_COUNSELOR = ""
"""Stands for a null counselor in joins. No name is empty."""
_ROW_KEY = ["case", "counselor"]
_DECISION_COLUMNS = (
    "final_level",
    "final_probability",
    "confidence",
    "reason",
    "seconds",
    "decided_at",
)
_APPEAL_COLUMNS = ("appealed", "ruled", "reversed")
FLAG_COLUMNS = [
    name
    for name, dtype in ROW_SCHEMA.items()
    if dtype == pl.Boolean and name not in ("blind", "outcome")
]
"""The boolean columns that are never null."""


def derive_rows(
    events: pl.DataFrame, imports: pl.DataFrame, erased_cases: pl.Series, state: ProgramState
) -> pl.DataFrame:
    """Return the rows of the cases in `events`, sorted by position.

    `events` must contain every event of each of those cases. `erased_cases` holds case hashes.
    """
    active_events = select_effective_events(events, imports)
    version_rules = build_version_rules(state)
    rows = pl.concat(
        [_derive_live_rows(active_events, state), _derive_imported_rows(active_events, state)],
        how="diagonal",
    )
    rows = (
        rows.join(select_latest_outcomes(active_events), "case", "left")
        .join(find_first_positions(events), "case", "left")
        .join(_derive_hidden_in_force(active_events, state), "case", "left")
        .join(version_rules.select("version", "unit"), "version", "left")
        .with_columns(version=pl.coalesce("decision_version", "version"))
        .join(version_rules.drop("unit"), "version", "left")
        .pipe(add_strata, state)
        .with_columns(
            case_hash="case",
            outcome=pl.when(pl.col("hindsight").ne_missing(True)).then("outcome"),
            # Numbered by position, so that figures do not depend on a hash.
            case="opened",
            erased=pl.col("case").is_in(erased_cases.implode()),
            # A colleague's decision does not bear on an imported row, but a ruling does.
            hidden_in_force=pl.col("hidden_in_force") & (~pl.col("imported") | pl.col("reversed")),
            overrides=pl.coalesce("stated_overrides", "overrides"),
            lottery_rate=pl.col("lottery_rate").fill_null(0),
        )
    )
    return (
        rows.with_columns(pl.col(FLAG_COLUMNS).fill_null(False))
        .select(
            "case_hash",
            *(pl.col(name).cast(dtype) for name, dtype in ROW_SCHEMA.items()),
            GROUP_COLUMNS,
        )
        .sort("position")
        .collect()
        .rechunk()
    )


def _derive_live_rows(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return the rows of cases that were assessed in this service."""
    events = _mark_decisions_without_counselor(events)
    # A withdrawn assessment was a mistake, unless the counselor had already dissented from it.
    withdrawn = events.filter(is_of_kind(EntryKind.WITHDRAWAL)).join(
        events.filter(is_of_kind(EntryKind.DISSENT)), "parent", "anti"
    )
    all_assessments = events.filter(is_of_kind(EntryKind.ASSESSMENT))
    assessments = all_assessments.filter(pl.col("counselor").is_not_null()).join(
        withdrawn.select(position="parent"), "position", "anti", maintain_order="left"
    )
    counselor_events = (
        events.filter(is_of_kind(EntryKind.SHOWN, EntryKind.INITIAL, EntryKind.DISSENT))
        .drop("counselor")
        .join(assessments.select("counselor", parent="position"), "parent", maintain_order="left")
        .filter(pl.col("counselor") != _NO_COUNSELOR)
    )
    # A person's correction replaces the row of a system decision, so that the case counts once.
    is_system = pl.col("basis").is_in(SYSTEM_BASES)
    is_corrected = (~is_system & ~pl.col("hindsight")).any().over("case")
    decisions = (
        add_hindsight(select_live_decisions(events), events, "entry")
        .filter(~(is_system & is_corrected))
        .with_columns(pl.col("counselor").fill_null(_NO_COUNSELOR))
        .sort("hindsight", descending=True, maintain_order=True)
        .unique(_ROW_KEY, keep="last")
    )
    contested = (
        summarize_appeals(events)
        .join(assessments, "position")
        .group_by(_ROW_KEY)
        .agg(pl.col(_APPEAL_COLUMNS).any())
    )
    dissents = (
        counselor_events.filter(is_of_kind(EntryKind.DISSENT))
        .group_by(_ROW_KEY)
        .agg(dissented_at=pl.max("at"))
    )
    initials = counselor_events.filter(is_of_kind(EntryKind.INITIAL)).unique(_ROW_KEY, keep="first")

    # Advice that the counselor never saw cannot have been followed or overridden, so the row
    # starts at the first assessment that they saw before deciding, if there is one. A decision's
    # own reply carries the advice, and logs it as shown at the decision's instant.
    is_after_decision = (pl.col("at") == pl.col("final_at")) | (
        pl.col("position") > pl.col("final")
    )
    advice_views = (
        counselor_events.filter(is_of_kind(EntryKind.SHOWN) | pl.col("shown"))
        .join(decisions.select(*_ROW_KEY, final="entry", final_at="decided_at"), _ROW_KEY, "left")
        .filter(~(is_of_kind(EntryKind.SHOWN) & is_after_decision).fill_null(False))
        .select(position="parent", seen=True)
    )
    ranked_assessments = (
        assessments.join(advice_views.unique(), "position", "left")
        .with_columns(unseen=~(pl.col("shown") | pl.col("seen").fill_null(False)))
        .sort("unseen", "position")
    )
    first_assessments = ranked_assessments.unique(_ROW_KEY, keep="first").select(
        *_ROW_KEY,
        "position",
        "office",
        "arm",
        "model",
        "version",
        "randomised",
        "factors",
        "unseen",
        "referral",
        "explain",
        "display_changed",
        GROUP_COLUMNS,
        model_level="level",
        model_probability="probability",
        imported=False,
    )
    final_decisions = decisions.select(
        *_ROW_KEY,
        *_DECISION_COLUMNS,
        "basis",
        "hindsight",
        "exception",
        "by_supervisor",
        "correction",
        "advised",
        "lottery_rate",
        "lottery_won",
        last_advice="model_level",
        decision_version="version",
    )
    initial_judgements = initials.select(
        *_ROW_KEY, "blind", initial_level="level", initial_probability="probability"
    )
    rows = (
        first_assessments.join(final_decisions, _ROW_KEY, "left")
        .join(dissents, _ROW_KEY, "left")
        .with_columns(
            dissent=pl.col("dissented_at").is_not_null(),
            decided_at=pl.coalesce("decided_at", "dissented_at"),
        )
    )
    # An automatic decision has no arm if the experiment's unit is unknown.
    advice = (
        (pl.col("advice") | is_system.fill_null(False))
        & pl.col("advised").fill_null(True)
        & pl.col("model").is_not_null()
    )
    return (
        rows.filter(pl.col("final_level").is_not_null() | pl.col("dissent"))
        .join(initial_judgements, _ROW_KEY, "left")
        .join(_find_rescored_cases(all_assessments, state), _ROW_KEY, "left")
        .join(contested, _ROW_KEY, "left")
        .join(build_arm_rules(state), ["version", "arm"], "left")
        .with_columns(
            advice=advice,
            unfetched=advice & pl.col("unseen") & ~is_system.fill_null(False),
            automatic=is_system,
            counselor=pl.when(pl.col("counselor") != _NO_COUNSELOR).then("counselor"),
            explains=pl.when("display_changed").then("explain").otherwise("explains"),
            advice_changed=pl.col("last_advice") != pl.col("model_level"),
        )
    )


def _mark_decisions_without_counselor(events: pl.LazyFrame) -> pl.LazyFrame:
    """Set `_NO_COUNSELOR` on each assessment that was decided unassigned, or by no person."""
    decided = events.filter(is_of_kind(EntryKind.DECISION)).select(
        position="parent", is_system_decision=pl.col("decided_by").is_null()
    )
    is_system = pl.col("is_system_decision")
    has_no_counselor = is_system | (is_system.is_not_null() & pl.col("counselor").is_null())
    return (
        events.join(decided, "position", "left", maintain_order="left")
        .with_columns(
            counselor=pl.when(has_no_counselor)
            .then(pl.lit(_NO_COUNSELOR, pl.Categorical))
            .otherwise("counselor")
        )
        .drop("is_system_decision")
    )


def _derive_hidden_in_force(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return whether the decision in force hides the outcome, for assessed or ruled cases.

    A correction that was made after the outcome was recorded does not hide it.
    """
    live_events = events.filter(is_of_kind(EntryKind.ASSESSMENT, EntryKind.RULING))
    events = events.join(live_events, "case", "semi", maintain_order="left")
    is_late_decision = pl.col("hindsight") & is_of_kind(EntryKind.DECISION)
    events = add_hindsight(events, events, "position").filter(~is_late_decision)
    return select_decisions_in_force(events, state).select(
        "case", hidden_in_force=is_outcome_hidden(state.program)
    )


def _find_rescored_cases(assessments: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Find the counselors who rescored a case across the grant line, shown or not."""
    is_grant = (pl.col("level") < pl.col("cut")) == state.program.grants_low
    is_same_case = pl.col("case") == pl.col("case").shift()
    is_same_scorer = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in ("model", "version")
    )
    return (
        assessments.filter(pl.col("level").is_not_null())
        .join(build_version_rules(state).select("version", "cut"), "version")
        .select(*_ROW_KEY, "position", "model", "version", grant=is_grant)
        .sort("case", "position")
        .with_columns(is_same_scorer=is_same_scorer)
        .filter(is_same_case, pl.col("grant") != pl.col("grant").shift())
        .group_by(_ROW_KEY)
        .agg(
            rescored_grant=(~pl.col("grant")).any(),
            rescored_denial=(pl.col("grant") & pl.col("is_same_scorer")).any(),
        )
    )


def _derive_imported_rows(events: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Return the imported rows, merging those of the same counselor and case."""
    # Rows without a counselor may belong to different people, so they are never merged.
    rows = (
        select_imported_decisions(events, state)
        .join(summarize_appeals(events), "position", "left")
        .with_columns(
            anonymous_position=pl.when(pl.col("counselor").is_null()).then("position").otherwise(0)
        )
    )
    automatic_accounts = [name.lower() for name in state.program.import_map.automatic_accounts]
    row_key = [*_ROW_KEY, "anonymous_position"]
    is_repeated = pl.len().over(row_key) > 1
    merged = (
        rows.filter(is_repeated)
        .sort("decided_at", "position")
        .with_columns(
            pl.col(*_DECISION_COLUMNS, "automatic").last().over(row_key),
            pl.col(_APPEAL_COLUMNS).any().over(row_key),
        )
        .unique(row_key, keep="first")
    )
    return pl.concat([rows.filter(~is_repeated), merged]).select(
        *_ROW_KEY,
        *_DECISION_COLUMNS,
        "position",
        "office",
        "arm",
        "version",
        "factors",
        "model",
        "model_level",
        "model_probability",
        "initial_level",
        "initial_probability",
        "level_derived",
        "truncated",
        *_APPEAL_COLUMNS,
        "advice",
        "explains",
        GROUP_COLUMNS,
        automatic=pl.col("automatic")
        | pl.col("counselor").cast(pl.String).str.to_lowercase().is_in(automatic_accounts),
        stated_overrides=pl.col("overrides").cast(pl.String),
        blind=pl.when(pl.col("initial_level").is_not_null()).then(True),
        basis=pl.lit("imported"),
        imported=True,
    )
