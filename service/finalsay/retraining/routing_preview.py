"""Replay a program's rules and automation on its recent cases."""

from collections import Counter
from dataclasses import dataclass

import orjson
import polars as pl

from finalsay.analytics.events import is_of_kind
from finalsay.analytics.projection import LedgerProjection
from finalsay.cases.advice import ScoredCase
from finalsay.cases.automation import select_route
from finalsay.ledger.bulk_reads import read_at_positions
from finalsay.ledger.store import Ledger
from finalsay.program import Program
from finalsay.retraining.decided_cases import DecidedCases
from finalsay.schemas.entry_kinds import EntryKind


@dataclass(frozen=True)
class RoutingPreview:
    """Who would decide the recent cases, if each were new and kept its recorded score."""

    cases: int
    matched: dict[str, int]
    """The number of cases that each rule matches."""
    blank: dict[str, int]
    """The number of cases in which a blank leaves each rule open."""
    denied_by_rule: int
    automatic: int
    need_person: int
    """Includes the expected size of the review sample and of any arm without advice."""


def load_recent_cases(ledger: Ledger, projection: LedgerProjection, limit: int) -> list[ScoredCase]:
    """Return the latest scoring of up to `limit` recent cases, whether or not they are decided."""
    columns = ("case", "position", "model_level", "model_probability")
    imported = DecidedCases(ledger, projection).rows.filter("imported", ~pl.col("truncated"))
    assessed = projection.events.filter(is_of_kind(EntryKind.ASSESSMENT)).select(
        "case", "position", model_level="level", model_probability="probability"
    )
    rows = (
        pl.concat([imported.sort("decided_at", "position").select(columns), assessed])
        .unique("case", keep="last", maintain_order=True)
        .tail(limit)
        .sort("position")
    )
    program = projection.state.program
    stored = read_at_positions(ledger, program.name, rows["position"], "features", "details")
    return [
        ScoredCase(
            orjson.loads(row["features"]),
            orjson.loads(row["details"] or "{}"),
            probability=row["model_probability"],
            level=None if row["model_level"] is None else program.levels[row["model_level"]],
        )
        for row in rows.hstack(stored.drop("position")).iter_rows(named=True)
        if row["features"]
    ]


def preview_routing(program: Program, cases: list[ScoredCase]) -> RoutingPreview:
    """Return the routes that `program` gives to `cases`."""
    matched = Counter(dict.fromkeys((rule.name for rule in program.rules), 0))
    blank, routes = matched.copy(), Counter[str | None]()
    for case in cases:
        rule_match = program.match_rules(case.features)
        matched.update(rule.name for rule in rule_match.matched)
        blank.update(rule.name for rule in rule_match.undetermined)
        route = select_route(
            program,
            ScoredCase(case.features, case.details, level=_classify_case(program, case)),
            rule_match,
            prior_state=None,
            arm_has_advice=True,
            draw_review=lambda: 1.0,
        )
        routes[route] += 1
    automatic_count = round(routes["automatic"] * program.automated_share)
    person_count = len(cases) - routes["denied"] - automatic_count
    return RoutingPreview(
        len(cases), dict(matched), dict(blank), routes["denied"], automatic_count, person_count
    )


def compute_grant_rate(program: Program, cases: list[ScoredCase]) -> float:
    """Return the share of `cases` that the advice and the lottery grant and no rule denies."""
    lottery_rate = program.policy.exploration_rate
    eligible = (case for case in cases if not program.match_rules(case.features).denial)
    levels = (_classify_case(program, case) for case in eligible)
    return sum(1 if level in program.grants else lottery_rate for level in levels) / len(cases)


def _classify_case(program: Program, case: ScoredCase) -> str | None:
    if program.thresholds and case.probability is not None:
        return program.classify_probability(case.probability)
    return case.level
