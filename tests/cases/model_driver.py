"""Send each operation to the reference model and to one of two services, and compare them."""

import io
import itertools
from collections import Counter, defaultdict

import polars as pl

from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.registry.models import set_suspended
from tests.cases.reference_model import LEVELS, SYSTEM_BASES, Actor, Case, Model
from tests.support.toy import HIGH, LOW, MEDIUM, make_features

FRONTEND = Actor("frontend", "frontend")
K1, K2, K3 = (Actor("counselor", f"k{number}", f"o{number}") for number in (1, 2, 3))
S1, S2, S3 = (Actor("supervisor", f"s{number}") for number in (1, 2, 3))
S1_AS_COUNSELOR = Actor("counselor", "s1", "o1")
ARMS = {"plain": {"explain": False}, "explained": {}}
RISK_BY_LEVEL = dict(zip(LEVELS, (LOW, MEDIUM, HIGH), strict=True))
TRIGGER_FEATURES = {"deny": "x1", "refer": "x2", "require_approval": "x3"}
OPEN_STATUSES = {"unassigned": "open", "awaiting_decision": "open"}


class Driver:
    """Runs one program. Successive requests alternate between `apis`, which share a database."""

    def __init__(self, apis, program_name, directory):
        self.apis, self.name, self.directory = apis, program_name, directory
        self.model, self.cases = Model(), defaultdict(Case)
        self.counts = Counter()
        self.arm_by_office, self.imported_arms = {}, {}
        self._numbers = itertools.count(1)
        self._scored_levels, self._markers = {}, defaultdict(set)
        self._compared_states = {}
        for api in apis:
            api.program = program_name
        self.api = apis[0]
        self.apply_rules(self.model.rules)

    def switch_service(self):
        self.api = self.apis[1 - self.apis.index(self.api)]

    def apply_rules(self, rules):
        self.model.rules = rules
        self.api.install(
            name=self.name,
            grants=list(rules.grants),
            experiment={"unit": "office", "arms": ARMS},
            wording={"appeal": "Write to us."},
            automation={"levels": rules.automatic_levels, "review_rate": 0}
            if rules.automatic_levels
            else None,
            rules=[
                {
                    "name": action,
                    "when": {TRIGGER_FEATURES[action]: {"gt": 0.1}},
                    "action": action,
                    "reason": "It is a rule.",
                }
                for action in rules.rule_actions
            ],
            policy={
                "overrides": rules.overrides,
                "supervisor_exceptions": rules.exceptions,
                "exploration_rate": rules.lottery_rate,
            },
        )
        self.switch_service()

    def set_suspended(self, suspended):
        self.model.suspended = suspended
        set_suspended(self.api.service.registry, self.name, suspended, actor="test")
        self.switch_service()

    def assess(
        self, case_id, actor, counselor, level, *, office=None, is_batch=False, trigger=None
    ):
        name, office = (counselor.name, counselor.office) if counselor else (None, office)
        marker = next(self._numbers) / 1e6
        body = {"case_id": case_id, "counselor": name, "office": office}
        body["features"] = make_features(RISK_BY_LEVEL[level], x0=marker)
        if trigger:
            body["features"][TRIGGER_FEATURES[trigger]] = 0.1001
        path, body = (
            ("/assessments/batch", {"items": [body]}) if is_batch else ("/assessments", body)
        )
        # The retry must change nothing, which the comparison of the record checks.
        for _ in range(2):
            reply = self.api.post(path, body, format_role(actor), f"key {marker}")
        case = self.cases[case_id]
        accepted = self.model.assess(
            case,
            actor,
            name,
            office,
            level,
            is_batch=is_batch,
            trigger=trigger,
            drew_win='"lottery"' in reply.text,
        )
        if accepted:
            self._scored_levels[case.assessments[-1]] = level
        self._compare(case_id, "assess", reply, accepted)
        if accepted and actor.role == "counselor":
            changes = [item for item in reply.json()["changes"] if item["feature"] == "x0"]
            assert {item["before"] for item in changes} <= self._markers[case_id, name], "features"

    def assign(self, case_id, actor, counselor):
        """Assign the case without naming an office, which the counselor's key determines."""
        reply = self._post(f"/cases/{case_id}/assignment", {"counselor": counselor.name}, actor)
        case = self.cases[case_id]
        source = case.open[-1] if case.open else case.decided
        accepted = self.model.assign(case, actor, counselor, self._get_scored_level)
        if accepted:
            self._scored_levels.setdefault(case.assessments[-1], self._get_scored_level(source))
        self._compare(case_id, "assign", reply, accepted)

    def withdraw(self, case_id, actor, index=-1):
        case = self.cases[case_id]
        assessment, body = case.assessments[index], {"note": f"note {next(self._numbers)}"}
        reply = self._post(f"/assessments/{assessment.id}/withdrawal", body, actor)
        self._compare(case_id, "withdraw", reply, self.model.withdraw(case, actor, assessment))

    def decide(self, case_id, actor, level, index=-1):
        case, text = self.cases[case_id], f"note {next(self._numbers)}"
        assessment = case.assessments[index]
        body = {"level": level, "confidence": 3, "note": text, "correction": text}
        reply = self._post(f"/assessments/{assessment.id}/decision", body, actor)
        drew_win = reply.is_success and reply.json()["decision"]["granted_by"] == "lottery"
        accepted = self.model.decide(case, actor, assessment, level, drew_win=drew_win)
        if accepted:
            self.counts[case.in_force.basis] += 1
        self._compare(case_id, "decide", reply, accepted)

    def resolve_approval(self, case_id, actor, approved):
        case = self.cases[case_id]
        assessment, body = case.assessments[-1], {"approved": approved, "note": "why"}
        reply = self._post(f"/assessments/{assessment.id}/approval", body, actor)
        drew_win = reply.is_success and reply.json()["decision"]["granted_by"] == "lottery"
        accepted = self.model.resolve_approval(case, actor, assessment, approved, drew_win=drew_win)
        self._compare(case_id, "approval", reply, accepted)

    def appeal(self, case_id):
        reply = self._post(f"/cases/{case_id}/appeal", {"grounds": "why"}, FRONTEND)
        self._compare(case_id, "appeal", reply, self.model.appeal(self.cases[case_id]))

    def rule(self, case_id, actor, level):
        body = {"level": level, "note": "why"}
        reply = self._post(f"/cases/{case_id}/appeal/ruling", body, actor)
        self._compare(case_id, "rule", reply, self.model.rule(self.cases[case_id], actor, level))

    def record_outcome(self, case_id, outcome):
        case = self.cases[case_id]
        reply = self._post("/outcomes", {"items": [{"case_id": case_id, "outcome": outcome}]})
        case.outcome = outcome
        for decision in case.decisions if outcome is None else ():
            decision.hindsight = False
        self._compare(case_id, "outcome", reply, True)

    def import_row(self, case_id, counselor, level, arm):
        """Import a new case, and return the import's id."""
        path = self.directory / "log.csv"
        path.write_text(
            "case_id,counselor,office,arm,model_level,final_level\n"
            f"{case_id},{counselor.name},{counselor.office},{arm},{level},{level}\n"
        )
        import_id = import_log(self.api.service.decisions, self.name, path, actor="test").id
        self.model.import_row(self.cases[case_id], counselor.name, level)
        self.imported_arms[import_id] = counselor.office, arm
        self._compare(case_id, "import")
        return import_id

    def retract(self, case_id, import_id):
        retract_import(self.api.service.decisions, self.name, import_id, actor="test")
        self.model.retract(self.cases[case_id])
        del self.imported_arms[import_id]
        self._compared_states[case_id] = None
        self._compare(case_id, "retract")

    def erase(self, case_id):
        assert self.api.call("DELETE", f"/cases/{case_id}", "admin").is_success
        del self.cases[case_id]
        self.switch_service()
        assert self.api.get(f"/cases/{case_id}", "auditor").status_code == 404
        assert self._read_feeds(case_id) == ([], [], [])
        self.counts["erase"] += 1

    def _get_scored_level(self, assessment):
        while assessment.corrects:
            assessment = assessment.corrects
        return self._scored_levels[assessment]

    def _post(self, path, body, actor=FRONTEND):
        return self.api.post(path, body, format_role(actor))

    def _compare(self, case_id, operation, reply=None, accepted=True):
        """Compare the reply with the model's verdict, and then every view on the other service."""
        if reply is not None:
            assert reply.status_code < 500, reply.text
            assert reply.is_success == accepted, f"{operation}: {reply.text[:300]}"
        self.counts[operation if accepted else f"refused {operation}"] += 1
        self.switch_service()
        case = self.cases[case_id]
        if case.assessments or case.decisions:
            self._compare_record(case_id, case)
            self._compare_notice(case_id, case)
            self._compare_access(case_id, case)
            self._compare_feeds(case_id, case)

    def _compare_record(self, case_id, case):
        record = self.api.get(f"/cases/{case_id}", "auditor").json()
        for expected, actual in zip(case.assessments, record["assessments"], strict=True):
            expected.id = actual["id"]
            assert OPEN_STATUSES.get(actual["status"], actual["status"]) == expected.status
            assert (actual["counselor"], actual["office"]) == (expected.counselor, expected.office)
            assert actual["advice_shown"] == expected.shown
            self._compare_arm(actual["office"], actual["arm"])
            for reader in (K1, K2, K3, S1_AS_COUNSELOR):
                is_offered = not expected.counselor and expected.office in (None, reader.office)
                if is_offered or expected.counselor == reader.name:
                    self._markers[case_id, reader.name].add(actual["features"]["x0"])
        decision, expected = record["decision"], case.in_force
        assert (decision and (decision["level"], decision["grant"])) == (
            expected and (expected.level, expected.grant)
        ), "decision in force"
        assert (decision and decision["basis"]) == (expected and expected.basis)
        appeals = self.api.get("/appeals").json()["items"]
        assert (case_id in [item["case_id"] for item in appeals]) == case.under_appeal, "appeals"
        dissents = self._list_assessments(case_id, "auditor", status="open", dissent=True)
        assert bool(dissents) == bool(case.dissenters), "dissents"

    def _compare_notice(self, case_id, case):
        notice, decision = self.api.get(f"/cases/{case_id}/notice", "auditor").json(), case.in_force
        actual = tuple(notice[key] for key in ("status", "grant", "basis", "level"))
        if decision is None:
            assert actual == ("pending" if case.open else "withdrawn", None, None, None), "notice"
            return
        assert actual == ("decided", decision.grant, decision.basis, decision.level), "notice"
        text = " ".join(notice["text"].split())
        assert ("No person made" in text) == (decision.basis in SYSTEM_BASES)
        assert ("by lottery" in text) == decision.won_lottery
        assert ("waits for a supervisor's ruling" in text) == case.under_appeal

    def _compare_arm(self, office, arm):
        if office and office not in self.arm_by_office:
            imported = {item[1] for item in self.imported_arms.values() if item[0] == office}
            self.arm_by_office[office] = imported.pop() if len(imported) == 1 else arm
        assert arm == self.arm_by_office.get(office), "arm"

    def _compare_access(self, case_id, case):
        for counselor in (K1, K2, K3):
            if any(item.counselor == counselor.name for item in case.assessments):
                for view in self._list_assessments(case_id, format_role(counselor)):
                    sees_decision = bool(case.in_force) and case.belongs_to(counselor.name)
                    assert view["counselor"] == counselor.name
                    assert bool(view["in_force"]) == sees_decision, "access"

    def _list_assessments(self, case_id, role, **filters):
        reply = self.api.get("/assessments", role, case_id=case_id, advice=False, **filters)
        return reply.json()["items"]

    def _compare_feeds(self, case_id, case):
        """Compare the audit rows and both feeds, unless nothing that they show has changed."""
        state = (len(case.decisions), len(case.events), case.outcome, self.model.rules)
        if self._compared_states.get(case_id, (0, 0, None, self.model.rules)) == state:
            return
        self._compared_states[case_id] = state
        rows, training_rows, events = self._read_feeds(case_id)
        scored = {}
        decisions = [item for item in case.decisions if item.basis != "ruling"]
        is_corrected = any(
            item.decider and item.assessment and not item.hindsight for item in decisions
        )
        for decision in decisions:
            key = decision.counselor, decision.basis == "imported"
            is_late = decision.hindsight and key in scored and not scored[key].hindsight
            if not (is_late or (is_corrected and decision.basis in SYSTEM_BASES)):
                scored[key] = decision
        assert {
            (row["counselor"], row["imported"]): (
                row["final_level"],
                row["final_grant"],
                row["outcome"],
            )
            for row in rows
        } == {
            key: (item.level, item.is_grant_level, None if item.hindsight else case.outcome)
            for key, item in scored.items()
        }, "audit rows"
        is_ineligible = decisions and decisions[-1].basis == "rule" and not case.in_force.grant
        assert [(row["final_level"], bool(row["granted_by"])) for row in training_rows] == [
            (item.level, item.grant) for item in case.decisions[-1:] if not is_ineligible
        ], "training feed"
        assert [event["type"] for event in events] == case.events, "event feed"

    def _read_feeds(self, case_id):
        content = self.api.get("/rows", "auditor", format="parquet").content
        rows = pl.read_parquet(io.BytesIO(content)).filter("decided").to_dicts()
        training_rows = self.api.get("/training-data", "retrainer", labelled=False).json()["items"]
        events = self.api.get("/events", limit=1000).json()["items"]
        return tuple(
            [item for item in items if item["case_id"] == case_id]
            for items in (rows, training_rows, events)
        )


def format_role(actor):
    """Return `actor` in the form that `Api` takes."""
    return ":".join(filter(None, (actor.role, actor.name, actor.office)))
