"""Random programs and call sequences, checked against the rules as a caller observes them."""

import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from polars.testing import assert_frame_equal

from finalsay.integrity.verification import verify_ledger
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.analytics import read_uncached_rows
from tests.support.toy import make_features

OFFICES = {"k1": "o0", "k2": "o1", "k3": "o0"}
COUNSELORS = [f"counselor:{name}:{office}" for name, office in OFFICES.items()]
SUPERVISORS = ["supervisor:s1", "supervisor:s2:o0", "admin"]
DECIDERS = ["frontend", "frontend", *COUNSELORS, *SUPERVISORS]
SUPERVISOR_NAMES = ("s1", "s2", "admin")
ADVICE_MARKERS = ('"contribution"', '"model":"')
ACTIVE_CASE_COUNT = 3


def generate_program(rng, name):
    levels = [f"level{index}" for index in range(rng.randint(2, 5))]
    granted = rng.randint(1, len(levels) - 1)
    return {
        "name": name,
        "levels": levels,
        "thresholds": [(index + 1) / len(levels) for index in range(len(levels) - 1)],
        "grants": rng.choice([levels[:granted], levels[-granted:]]),
        "policy": {
            "overrides": rng.choice(["denials_only", "denials_only", "any", "none"]),
            "supervisor_exceptions": rng.random() < 0.5,
            "exploration_rate": rng.choice([0, 0.3]),
        },
        "experiment": {
            "unit": rng.choice(["office", "counselor", "case"]),
            "arms": {
                f"arm{index}": {
                    "advice": rng.random() < 0.75,
                    "explain": rng.random() < 0.5,
                    "blind_first": rng.random() < 0.5,
                }
                for index in range(rng.randint(1, 3))
            },
        },
    }


class RandomWalk:
    """Sends random requests and tracks the expected state from the replies alone, never from
    `CaseState`.
    """

    def __init__(self, api, rng, program):
        self.api, self.rng, self.program = api, rng, program
        self.assessments, self.sent_requests, self.unexplained_ids = {}, [], set()
        self.holders_by_case = defaultdict(set)
        self.grant_seen_at, self.withdrawn_case_ids = {}, set()
        self.counts = Counter()
        self.request_count = 0

    def send_random_request(self):
        moves = [*[self.assess] * 4, self.assess_batch]
        if self.sent_requests:
            moves += [
                self.judge_initially,
                self.read,
                self.replay,
                self.assign,
                self.withdraw,
                self.decide_concurrently,
            ]
            moves += [
                self.rescore,
                self.rescore,
                self.open_appeal,
                self.open_appeal,
                self.rule_on_appeal,
                self.rule_on_appeal,
                *[self.decide] * 5,
            ]
        self.rng.choice(moves)()

    def observe(self, role, reply, replayed=False):
        assert reply.status_code < 500, reply.text
        if reply.status_code >= 400:
            assert not any(word in reply.text for word in ADVICE_MARKERS)
            self.counts[reply.json()["code"]] += 1
        for assessment in collect_assessments(reply.json()):
            self.check_hidden_advice(assessment, role)
            self.assessments[assessment["id"]] = assessment
            if assessment["withdrawal"]:
                self.withdrawn_case_ids.add(assessment["case_id"])
            if role != "auditor" and (assessment["advice"] or {}).get("grant"):
                self.grant_seen_at.setdefault(assessment["case_id"], self.api.position)
            if role in COUNSELORS and not replayed:
                self.check_counselor_access(assessment, *role.split(":")[1:])
            if role == "supervisor:s2:o0" and "history" not in reply.json():
                assert assessment["office"] == "o0"
        return reply

    def pick_case_id(self):
        """Return an id from a sliding window, so that undecided cases remain available."""
        return f"c{self.request_count // 12 + self.rng.randrange(ACTIVE_CASE_COUNT)}"

    def pick_counselor(self):
        name = self.rng.choice(list(OFFICES))
        return {"counselor": self.rng.choice([name, name.upper()]), "office": OFFICES[name]}

    def generate_case(self):
        rng = self.rng
        case = {
            "case_id": self.pick_case_id() + rng.choice(["", "", " "]),
            "features": make_features(rng.random()),
            "explain": rng.choice([None, True, False]),
        }
        if rng.random() < 0.2:
            return case | {"office": rng.choice([None, "o0", "O1"])}
        initial = {"initial": {"level": self.pick_level()}} if rng.random() < 0.4 else {}
        return case | self.pick_counselor() | initial

    def pick_level(self):
        return self.rng.choice(self.program["levels"])

    def send(self, path, body, role):
        self.request_count += 1
        position, retry = self.api.position, f"retry-{self.request_count}"
        reply = self.api.post(path, body, role, retry)
        if self.api.position > position and reply.status_code in (200, 201, 409):
            self.sent_requests.append((path, body, role, retry, reply.json()))
        return reply

    def track_holders(self, role, reply, handover=False):
        """Track who holds each case.

        A counselor gets one only if it is new, unassigned or assigned to them.
        """
        for assessment in collect_assessments(reply.json()):
            case_id, name = assessment["case_id"], (assessment["counselor"] or "").lower()
            holders = self.holders_by_case[case_id]
            if (
                role in COUNSELORS
                and holders
                and name not in holders
                and case_id not in self.withdrawn_case_ids
            ):
                assert holders & {("", None), ("", OFFICES[name])}
            if handover:
                holders.clear()
            holders -= {holder for holder in holders if isinstance(holder, tuple)}
            holders.add(name or ("", assessment["office"] and assessment["office"].lower()))
        self.observe(role, reply)

    def assess(self):
        case, role = self.generate_case(), self.rng.choice(["frontend", "admin", *COUNSELORS])
        if role in COUNSELORS:
            case |= {"counselor": None, "office": None}
        reply = self.send("/assessments", case, role)
        if reply.status_code == 201 and case["explain"] is False:
            self.unexplained_ids.add(reply.json()["id"])
        self.track_holders(role, reply)

    def assess_batch(self):
        items = [self.generate_case() for _ in range(3)]
        self.track_holders(
            "frontend", self.send("/assessments/batch", {"items": items}, "frontend")
        )

    def assign(self):
        role = self.rng.choice(DECIDERS)
        body = {} if role in COUNSELORS else self.pick_counselor()
        reply = self.send(f"/cases/{self.pick_case_id()}/assignment", body, role)
        self.track_holders(role, reply, handover=reply.json().get("id") not in self.assessments)
        self.counts["assigned"] += reply.is_success

    def pick_target(self):
        """Return the path of an assessment that is probably open, and a role that can probably
        access it.
        """
        newest = {candidate["case_id"]: candidate for candidate in self.assessments.values()}
        pending = [
            candidate for candidate in newest.values() if candidate["status"].startswith("awaiting")
        ]
        pool = (
            pending
            if pending and self.rng.random() < 0.75
            else list(self.assessments.values())[-6:]
        )
        assessment = self.rng.choice(pool)
        name = (assessment["counselor"] or "k1").lower()
        own = f"counselor:{name}:{OFFICES[name]}"
        roles = [own, own, "frontend", "supervisor:s1", "admin", self.rng.choice(DECIDERS)]
        return f"/assessments/{assessment['id']}", self.rng.choice(roles)

    def send_and_observe(self, path, body, role):
        return self.observe(role, self.send(path, body, role))

    def judge_initially(self):
        path, role = self.pick_target()
        self.send_and_observe(f"{path}/initial", {"level": self.pick_level()}, role)

    def withdraw(self):
        path, role = self.pick_target()
        self.counts["withdrew"] += self.send_and_observe(
            f"{path}/withdrawal", {"note": "why"}, role
        ).is_success

    def generate_decision(self):
        return {
            "level": self.pick_level(),
            "confidence": 3,
            "note": self.rng.choice(["why", "why", None]),
            "correction": self.rng.choice(["why", "why", None]),
            "direction": self.rng.choice([*[None] * 7, "up"]),
        }

    def decide(self):
        (path, role), body = self.pick_target(), self.generate_decision()
        before = self.observe(role, self.api.get(path, role)).json()
        if before.get("status") == "awaiting_initial" and self.rng.random() < 0.8:
            self.send_and_observe(f"{path}/initial", {"level": self.pick_level()}, "frontend")
            before = self.observe(role, self.api.get(path, role)).json()
        reply = self.send_and_observe(f"{path}/decision", body, role)
        if before.get("status") == "awaiting_decision":
            refused = reply.json().get("code") in ("override_not_allowed", "supervisor_required")
            advertised_levels = before[
                "supervisor_levels" if role in SUPERVISORS else "allowed_levels"
            ]
            if refused or reply.is_success:
                assert refused == (body["level"] not in advertised_levels)

    def rescore(self):
        """Rescore a case that was advised a grant with features that yield a denial, and try to
        deny it.
        """
        levels = self.program["levels"]
        risk, level = (1, levels[-1]) if levels[0] in self.program["grants"] else (0, levels[0])
        case_id = list(self.grant_seen_at)[-1] if self.grant_seen_at else self.pick_case_id()
        case = {"case_id": case_id, "features": make_features(risk), "initial": {"level": level}}
        reply = self.send("/assessments", case | self.pick_counselor(), "frontend")
        self.track_holders("frontend", reply)
        path, role = f"/assessments/{reply.json()['id']}/decision", ["frontend", "supervisor:s1"]
        self.send_and_observe(
            path, self.generate_decision() | {"level": level}, self.rng.choice(role)
        )

    def decide_concurrently(self):
        """Send concurrent decisions. `check_policy` validates whichever order was committed."""
        calls = [(*self.pick_target(), self.generate_decision()) for _ in range(3)]
        for _, role, _ in calls:
            self.api.get_headers(role)
        with ThreadPoolExecutor(len(calls)) as threads:
            posts = [
                (role, threads.submit(self.api.post, f"{path}/decision", body, role))
                for path, role, body in calls
            ]
        for role, post in posts:
            self.observe(role, post.result())

    def open_appeal(self):
        decided = [item for item in self.assessments.values() if item["decision"]]
        denied = [item["case_id"] for item in decided if not item["decision"]["grant"]]
        path = f"/cases/{self.rng.choice([*denied[-3:], self.pick_case_id()])}/appeal"
        self.send_and_observe(path, {"grounds": "why"}, self.rng.choice(["frontend", *DECIDERS]))

    def rule_on_appeal(self):
        pending = [item["case_id"] for item in self.api.get("/appeals").json()["items"]]
        path = f"/cases/{self.rng.choice(pending or [self.pick_case_id()])}/appeal/ruling"
        role = self.rng.choice([*SUPERVISORS, "frontend"])
        self.send_and_observe(path, {"level": self.pick_level(), "note": "why"}, role)

    def read(self):
        path, role = self.pick_target()
        role = self.rng.choice([role, role, "auditor"])
        paths = [
            path,
            "/assessments",
            "/assessments?status=unassigned",
            f"/cases/{self.pick_case_id()}",
        ]
        self.observe(role, self.api.call("GET", self.rng.choice(paths), role))

    def replay(self):
        path, body, role, retry, first = self.rng.choice(self.sent_requests)
        position = self.api.position
        reply = self.api.post(path, body, role, retry)
        assert (reply.json(), self.api.position) == (first, position)
        self.observe(role, reply, replayed=True)

    def check_counselor_access(self, assessment, name, office):
        if assessment["counselor"] is None:
            assert assessment["status"] == "unassigned"
            assert (assessment["office"] or office).lower() == office
        else:
            assert assessment["counselor"].lower() == name
        if name not in self.holders_by_case[assessment["case_id"]]:
            case_state_fields = [
                assessment[key] for key in ("in_force", "protected", "changes", "under_appeal")
            ]
            assert case_state_fields == [None, None, None, False]

    def check_hidden_advice(self, assessment, role):
        advice, decision = assessment["advice"], assessment["decision"]
        if assessment["counselor"] is None:
            assert role == "auditor" or (advice, assessment["allowed_levels"]) == (None, None)
            return
        arm = self.program["experiment"]["arms"][assessment["arm"]]
        if arm["advice"] and arm["blind_first"] and assessment["initial"] is None:
            hidden = ("advice", "allowed_levels", "supervisor_levels", "protected", "decision")
            assert [assessment[key] for key in hidden] == [None] * len(hidden)
        if role == "auditor":
            return
        if not arm["advice"]:
            assert advice is None
        if not (arm["advice"] or assessment["in_force"] or self.was_advised(assessment)):
            assert assessment["allowed_levels"] in (None, self.program["levels"])
        if not arm["advice"] and decision:
            assert (decision["direction"], decision["override"]) == (None, None)
            assert decision["granted_by"] in (None, "counselor", "lottery")
        if advice and (not arm["explain"] or assessment["id"] in self.unexplained_ids):
            assert advice["factors"] is None

    def was_advised(self, assessment):
        """Return whether the case has been in an arm with advice, and so may be protected."""
        arms = self.program["experiment"]["arms"]
        earlier = [
            candidate
            for candidate in self.assessments.values()
            if candidate["case_id"] == assessment["case_id"]
        ]
        return any(candidate["arm"] and arms[candidate["arm"]]["advice"] for candidate in earlier)

    def check_policy(self):
        """Check the stored decisions and rulings in ledger order."""
        with self.api.service.ledger.open_repository(self.api.program) as stored:
            assessments = {
                entry.position: entry for entry in stored.list_by_kinds([EntryKind.ASSESSMENT])
            }
            decisions = stored.list_by_kinds([EntryKind.DECISION, EntryKind.RULING])
        by_case = defaultdict(list)
        for entry in decisions:
            source = assessments[entry.parent]
            arm = self.program["experiment"]["arms"][source.read_body()["arm"]]
            decision = entry.read_body() | entry.read_details()
            decision |= {"ruling": entry.kind == EntryKind.RULING, "position": entry.position}
            decision["advice"] = source.read_body()["level"] if arm["advice"] else None
            self.check_decision(source.case_id, decision, by_case[source.case_id])
            by_case[source.case_id].append(decision)
        for case_id, decisions in by_case.items():
            in_force = self.api.get(f"/cases/{case_id}", "auditor").json()["decision"]
            last = decisions[-1]
            assert (in_force["level"], in_force["granted_by"]) == (
                last["level"],
                last["granted_by"],
            )

    def check_decision(self, case_id, decision, previous_decisions):
        policy, grants = self.program["policy"], self.program["grants"]
        by_supervisor, denial = decision["by"] in SUPERVISOR_NAMES, decision["level"] not in grants
        if decision["ruling"]:
            assert by_supervisor and decision["note"]
            assert (
                decision["by"] != previous_decisions[-1]["by"]
                and previous_decisions[-1]["granted_by"] is None
            )
            assert decision["granted_by"] == (None if denial else "appeal")
            self.counts["rulings"] += 1
            return
        self.counts["decisions"] += 1
        if previous_decisions:
            assert decision["correction"]
            assert by_supervisor or not any(
                previous["ruling"] or previous["exception"] for previous in previous_decisions
            )
            self.counts["corrections"] += 1
        advised = decision["advice"] is not None
        granted = any(
            previous["granted_by"] and (advised or previous["ruling"] or previous["advice"])
            for previous in previous_decisions
        )
        was_grant_shown = (
            self.grant_seen_at.get(case_id, decision["position"]) < decision["position"]
        )
        protected = policy["overrides"] != "any" and (
            granted or was_grant_shown or decision["advice"] in grants
        )
        if protected and denial:
            assert by_supervisor and decision["note"] and decision["granted_by"] is None
            assert decision["exception"] or decision["advice"] not in grants
            self.counts["protected denials"] += 1
        if decision["exception"]:
            assert by_supervisor and decision["note"] and policy["supervisor_exceptions"]
            assert policy["overrides"] != "any" and decision["lottery_rate"] == 0
        elif policy["overrides"] == "none" and advised and decision["level"] != decision["advice"]:
            # The one move that such a program allows is to keep a protected grant.
            assert not denial and decision["advice"] not in grants
            assert granted or case_id in self.grant_seen_at


def collect_assessments(value):
    """Return every assessment nested in a JSON value."""
    if isinstance(value, list):
        return [assessment for item in value for assessment in collect_assessments(item)]
    if isinstance(value, dict):
        return [value] if "allowed_levels" in value else collect_assessments(list(value.values()))
    return []


@pytest.mark.parametrize("program_count", [8, pytest.param(300, marks=pytest.mark.long)])
def test_no_call_sequence_violates_the_policy_or_leaks_a_case_or_hidden_advice(api, program_count):
    service, counts = api.service, Counter()
    for seed in range(program_count):
        rng = random.Random(seed)
        program = generate_program(rng, f"p{seed}")
        walk = RandomWalk(api.install(**program), rng, program)
        for step in range(100):
            walk.send_random_request()
            if step % 50 == 25:
                service.datasets.read(api.program)
        walk.check_policy()
        counts += walk.counts
        expected_rows = read_uncached_rows(service, api.program)
        assert_frame_equal(service.datasets.read(api.program).rows, expected_rows)
    assert counts["decisions"] > 4 * program_count
    required_situations = (
        "corrections",
        "assigned",
        "withdrew",
        "case_taken",
        "override_not_allowed",
    )
    assert all(counts[name] for name in (*required_situations, "rulings", "protected denials")), (
        counts
    )
    assert not any(verdict.fault for verdict in verify_ledger(service.ledger.database))
