"""The Python fold, the Polars projection and the SQL filters agree on random case histories."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from polars.testing import assert_frame_equal

from finalsay.analytics import cached_frame, row_updates
from finalsay.analytics.cache_verification import find_invalid_cache_files
from finalsay.analytics.events import PROJECTED_KINDS
from finalsay.audits.reader import DatasetReader
from finalsay.auth.roles import Caller, Role
from finalsay.cases.assessment_reads import list_open_dissents
from finalsay.cases.events.catalog import fold_case
from finalsay.cases.import_status import (
    IMPORT_LIFECYCLE_KINDS,
    find_inactive_imports,
    find_unfinished_imports,
)
from finalsay.cases.repository import fold_cases, load_case
from finalsay.errors import InvalidTable
from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.ledger.bulk_reads import read_at_positions
from finalsay.ledger.entry import to_micros
from finalsay.schemas.entry_kinds import CASE_OPENING_KINDS, EntryKind
from tests.support.analytics import build_uncached_projection
from tests.support.toy import make_features

LEVELS = ["low", "medium", "high"]
KINDS_NOT_GENERATED = {EntryKind.SHOWN, EntryKind.INITIAL, *IMPORT_LIFECYCLE_KINDS}
CASE_IDS = [f"c{index}" for index in range(6)]
ASSESSMENT_FILTERS = {
    "open": ({"status": "open"}, lambda state: state.status.startswith("awaiting")),
    "unassigned": ({"status": "unassigned"}, lambda state: state.status == "unassigned"),
    "decided": ({"status": "decided"}, lambda state: state.status == "decided"),
    "withdrawn": ({"status": "withdrawn"}, lambda state: state.status == "withdrawn"),
    "superseded": ({"status": "superseded"}, lambda state: state.status == "superseded"),
    "with_dissent": ({"dissent": True}, lambda state: bool(state.dissents)),
    "without_dissent": ({"dissent": False}, lambda state: not state.dissents),
}
"""Each filter of the assessment list: its query, and the same test on an `AssessmentState`."""


def generate_program(rng, name):
    return {
        "name": name,
        "grants": rng.choice([["low"], ["low", "medium"], ["high"]]),
        "outcome": {"observed": rng.choice(["always", "always", "granted", "denied"])},
        "policy": {
            "overrides": rng.choice(["denials_only", "any", "any"]),
            "supervisor_exceptions": True,
            "exploration_rate": rng.choice([0, 0.3]),
        },
        "experiment": {"unit": "case", "arms": {"shown": {}, "control": {"advice": False}}},
    }


class ImportInterrupted(Exception):
    pass


class RandomHistory:
    """Sends random requests. Many are refused, and refusals also belong to a history."""

    def __init__(self, api, rng, file):
        self.import_depth = 0
        self.api, self.rng, self.file = api, rng, file
        self.assessments, self.imports, self.appealed = [], [], []

    def send_random_request(self):
        moves = {self.assess: 5, self.decide: 6, self.record_outcome: 3, self.import_rows: 2}
        moves |= {self.assign: 1.5, self.withdraw: 1, self.open_appeal: 3, self.rule_on_appeal: 3}
        moves |= {self.retract: 1, self.erase: 0.5}
        reply = self.rng.choices(list(moves), list(moves.values()))[0]()
        assert reply is None or reply.status_code < 500, reply.text

    def assess(self):
        rng = self.rng
        case = {"case_id": rng.choice(CASE_IDS), "counselor": rng.choice(["k1", "K1", "k2", None])}
        return self.track_assessment(
            self.api.post("/assessments", case | {"features": make_features(rng.random())})
        )

    def assign(self):
        body = {"counselor": self.rng.choice(["k1", "k2"])}
        return self.track_assessment(
            self.api.post(f"/cases/{self.rng.choice(CASE_IDS)}/assignment", body)
        )

    def track_assessment(self, reply):
        if reply.is_success:
            self.assessments.append(reply.json())
        return reply

    def decide(self):
        if not self.assessments:
            return None
        assessment, role = self.rng.choice(self.assessments[-3:]), self.pick_role()
        text_fields = {"note": "why"} | ({"correction": "why"} if self.rng.random() < 0.6 else {})
        reply = self.api.decide(assessment, self.rng.choice(LEVELS), role, **text_fields)
        if reply.status_code == 422 or ("correction" in text_fields and reply.status_code == 409):
            reply = self.api.decide(assessment, self.rng.choice(LEVELS), role, note="why")
        return self.track_assessment(reply)

    def withdraw(self):
        if not self.assessments:
            return None
        path = f"/assessments/{self.rng.choice(self.assessments[-3:])['id']}/withdrawal"
        return self.api.post(path, {"note": "why"})

    def open_appeal(self):
        case_id = self.rng.choice(CASE_IDS)
        reply = self.api.post(f"/cases/{case_id}/appeal", {"grounds": "why"})
        self.appealed += [case_id] if reply.is_success else []
        return reply

    def rule_on_appeal(self):
        if not self.appealed:
            return None
        ruling = {"level": self.rng.choice(LEVELS), "note": "why"}
        supervisor = f"supervisor:judge{self.rng.randrange(3)}"
        return self.api.post(f"/cases/{self.appealed.pop()}/appeal/ruling", ruling, supervisor)

    def pick_role(self):
        return self.rng.choice(["frontend", "frontend", "supervisor:s1", "supervisor:s2"])

    def record_outcome(self):
        item = {
            "case_id": self.rng.choice(CASE_IDS),
            "outcome": self.rng.choice([True, False, None]),
        }
        return self.api.post("/outcomes", {"items": [item]})

    def import_rows(self):
        choices = {
            "case_id": CASE_IDS,
            "counselor": ["k1", "k3", ""],
            "arm": ["shown", "control"],
            "model_level": LEVELS,
            "final_level": LEVELS,
            "decided_at": ["2025-01-01", "2025-02-01", "2025-03-01", ""],
            "outcome": ["0", "1", ""],
        }
        rows = [list(choices), *(map(self.rng.choice, choices.values()) for _ in range(3))]
        self.file.write_text("\n".join(map(",".join, rows)))
        self.import_depth += 1
        with suppress(InvalidTable, ImportInterrupted):
            context, program = self.api.service.decisions, self.api.program
            report = import_log(
                context, program, self.file, actor="test", progress=self.interleave_requests
            )
            self.imports += [report.id] if report.id else []
        self.import_depth -= 1

    def interleave_requests(self, *_):
        """Run other requests between an import's rows and its closing entry, or abort the
        import.
        """
        for _ in range(self.rng.choice([0, 0, 3]) if self.import_depth < 3 else 0):
            self.send_random_request()
        if self.rng.random() < 0.5:
            check_cached_rows(self.api)
        if self.rng.random() < 0.2:
            raise ImportInterrupted

    def retract(self):
        if self.imports:
            import_id = self.imports.pop(self.rng.randrange(len(self.imports)))
            retract_import(self.api.service.decisions, self.api.program, import_id, actor="test")

    def erase(self):
        return self.api.call("DELETE", f"/cases/{self.rng.choice(CASE_IDS)}", "admin")


def derive_with_fold(service, name, as_of):
    """Return each case's decision in force according to `fold_case`, and coverage counts by
    situation.
    """
    program, decisions, coverage = service.registry.load_state(name).program, {}, Counter()
    with service.ledger.open_repository(name) as repository:
        lifecycles = [
            entry
            for entry in repository.list_by_kinds(IMPORT_LIFECYCLE_KINDS)
            if entry.position <= as_of
        ]
        opening = repository.list_by_kinds([EntryKind.ASSESSMENT, EntryKind.IMPORTED])
        histories = repository.get_histories({entry.case_ref for entry in opening})
    for ref, history in histories.items():
        case = fold_case(
            service.registry.load_state(history[0].program),
            history,
            find_inactive_imports(lifecycles),
            as_of,
        )
        erased = any(
            entry.kind == EntryKind.ERASURE and entry.position <= as_of for entry in history
        )
        coverage.update(erased=erased, mixed=bool(case.decided_assessment and case.imported_rows))
        coverage.update(entry.kind for entry in history if entry.position <= as_of)
        # A ruling whose imported decision was retracted has nothing to learn from.
        if erased or not (case.decided_assessment or case.imported_rows):
            continue
        decision = case.decision
        is_observable = program.outcome.observed in (
            "always",
            "granted" if decision.grant else "denied",
        )
        ruled = decision.entry.kind == EntryKind.RULING
        decisions[ref] = (
            # Rows that are imported after a ruling may lend it their features.
            None if ruled and not case.decided_assessment else decision.source.position,
            decision.level,
            decision.grant,
            ruled,
            decision.role == "supervisor",
            decision.decided_at,
            case.outcome.read_body()["outcome"] if case.outcome and is_observable else None,
        )
        coverage.update(ruled_import=ruled and not case.decided_assessment)
    return decisions, coverage + Counter(
        retracted=sum(entry.kind == EntryKind.RETRACTION for entry in lifecycles),
        unfinished=len(find_unfinished_imports(lifecycles)),
    )


def derive_with_polars(service, name, as_of):
    rows = (
        service.datasets.refresh_projection(name)
        .derive_cases(as_of, service.ledger.clock())
        .collect()
    )
    refs = read_at_positions(service.ledger, name, rows["position"], "case_ref")["case_ref"]
    return {
        ref: (
            None if row["ruled"] and row["imported"] else row["position"],
            LEVELS[row["final_level"]],
            row["granted_by"] is not None,
            row["ruled"],
            row["ruled"] or row["by_supervisor"],
            row["decided_at"] and to_micros(row["decided_at"]),
            row["outcome"],
        )
        for ref, row in zip(refs, rows.iter_rows(named=True), strict=True)
    }


def check_sql_filters(api):
    """Assert that each SQL-filtered list equals the same filter applied to the folded cases.

    Return coverage counts of the filters that matched something.
    """
    service = api.service
    with service.ledger.open_repository(api.program) as repository:
        entries = repository.list_by_kinds(CASE_OPENING_KINDS)
        histories = repository.get_histories({entry.case_ref for entry in entries})
        cases = fold_cases(service.registry, repository, histories).values()
    assessments = [
        assessment
        for case in cases
        for assessment in case.assessments.values()
        if not assessment.entry.erased
    ]
    assessments.sort(key=lambda assessment: assessment.entry.position)
    coverage = Counter()
    for name, (query, matches) in ASSESSMENT_FILTERS.items():
        items = api.get("/assessments", advice=False, limit=1000, **query).json()["items"]
        expected_ids = [assessment.id for assessment in assessments if matches(assessment)]
        assert [item["id"] for item in items] == expected_ids, name
        coverage[name] += len(expected_ids)

    supervisor = Caller("s1", Role.SUPERVISOR)
    dissents = list_open_dissents(service.decisions, supervisor, api.program)
    waiting_cases = [case for case in cases if case.pending_dissents and case.case_id]
    waiting_cases.sort(key=lambda case: case.pending_dissents[0].position)
    assert [view.case_id for view in dissents] == [case.case_id for case in waiting_cases]
    appealed_ids = [
        case.case_id for case in cases if case.open_appeal and not case.open_appeal.entry.erased
    ]
    items = api.get("/appeals").json()["items"]
    assert sorted(item["case_id"] for item in items) == sorted(appealed_ids)
    return coverage + Counter(open_appeals=len(appealed_ids))


def check_cached_rows(api):
    """Assert that incrementally updated rows, in memory or on disk, equal freshly derived rows."""
    service, head = api.service, api.position
    uncached_projection = build_uncached_projection(service, api.program)
    for reader in (DatasetReader(service.ledger, service.registry), service.datasets):
        cached_projection = reader.refresh_projection(api.program)
        assert_frame_equal(cached_projection.events, uncached_projection.events)
        assert_frame_equal(
            cached_projection.get_rows(head)[0], uncached_projection.get_rows(head)[0]
        )
    assert find_invalid_cache_files(service.ledger, api.program) == []


def check_feedback(api, counselor):
    """Assert that feedback shows the case's outcome or none, and none for another counselor's
    case.
    """
    service = api.service
    items = api.get(f"/counselors/{counselor}/feedback").json()["items"]
    with service.ledger.open_transaction(api.program) as transaction:
        for item in items:
            if item["case_id"] and item["outcome"] is not None:
                case = load_case(
                    service.registry, transaction, transaction.get_case_ref(item["case_id"])
                )
                assert case.belongs_to(counselor)
                assert item["outcome"] == case.outcome.read_body()["outcome"]


@pytest.mark.parametrize("program_count", [6, pytest.param(60, marks=pytest.mark.long)])
def test_python_polars_and_sql_derive_the_same_status_for_any_history(
    api, program_count, tmp_path, monkeypatch
):
    service, coverage = api.service, Counter()
    # Small enough for these short histories to be saved often, and derived in parts.
    monkeypatch.setattr(row_updates, "_EVENTS_PER_PARTITION", 60)
    monkeypatch.setattr(row_updates, "_POSITIONS_PER_BLOCK", 20)
    for seed in range(program_count):
        monkeypatch.setattr(cached_frame, "_MIN_UNSAVED_COUNT", [10, 1000][seed % 2])
        rng = random.Random(seed)
        name = api.install(**generate_program(rng, f"p{seed}")).program
        history = RandomHistory(api, rng, tmp_path / "log.csv")
        for _ in range(3):
            for _ in range(25):
                history.send_random_request()
            for as_of in (api.position, rng.randint(1, api.position)):
                expected, situations = derive_with_fold(service, name, as_of)
                assert derive_with_polars(service, name, as_of) == expected, (
                    f"seed {seed} at {as_of}"
                )
                coverage += situations
            check_cached_rows(api)
            coverage += check_sql_filters(api)
            for counselor in ("k1", "k2"):
                check_feedback(api, counselor)
    required = {"erased", "mixed", "retracted", "unfinished", "ruled_import", *PROJECTED_KINDS}
    required |= {"open_appeals", *ASSESSMENT_FILTERS}
    assert coverage.keys() >= required - KINDS_NOT_GENERATED
