"""Model-based test: polling the feed must reproduce a simple reference model's export."""

import json
import random
from datetime import datetime, timedelta

import polars as pl
import pytest

from finalsay.app.service import open_service
from finalsay.cases.assessments import assess_case
from finalsay.cases.decisions import decide_case
from finalsay.cases.outcomes import record_outcomes
from finalsay.imports.decision_logs import import_log, retract_import
from finalsay.retention import erase_case
from finalsay.schemas.assessments import AssessmentRequest, DecisionRequest
from finalsay.schemas.cases import OutcomeItem
from finalsay.schemas.training import TrainingQuery
from finalsay.workers.retraining import render_training_page
from tests.support.casework import FRONTEND, Clock
from tests.support.toy import install_toy_program, make_features

LEVELS = ["low", "medium", "high"]


class Scenario:
    """Applies random operations to the service and records their expected effects."""

    def __init__(self, service, clock, directory, seed):
        self.service, self.clock, self.directory = service, clock, directory
        self.random = random.Random(seed)
        self.observed = self.random.choice(["granted", "denied", "always"])
        self.facts, self.imports = {}, []
        self.change_program()

    def change_program(self):
        self.horizon = self.random.choice([0, 3, 10])
        outcome = {"observed": self.observed, "horizon_days": self.horizon}
        policy = {"overrides": "any", "exploration_rate": 0.3}
        install_toy_program(self.service, outcome=outcome, policy=policy)

    def record_fact(self, case, **fact):
        self.facts.setdefault(case, []).append(fact)

    def decide(self):
        case_id, risk = f"c{self.random.randrange(10)}-0", self.random.random()
        level, write = self.random.choice(LEVELS), self.service.ledger.write
        decided = any("final" in fact for fact in self.facts.get(case_id, []))
        case = AssessmentRequest(case_id=case_id, counselor="k1", features=make_features(risk))
        choice = DecisionRequest(level=level, confidence=3, correction="why" if decided else None)
        context = self.service.decisions
        scored = write(assess_case(context, FRONTEND, "toy", case))
        assessment = write(decide_case(context, FRONTEND, "toy", scored.id, choice))
        self.record_fact(
            assessment.case_id,
            live=True,
            at=assessment.decision.decided_at,
            horizon=self.horizon,
            risk=risk,
            model=assessment.advice.level,
            final=level,
            granted_by=assessment.decision.granted_by,
        )

    def import_rows(self):
        rows = [
            {
                "case_id": f"c{number}-0",
                "model_level": self.random.choice(LEVELS),
                "final_level": self.random.choice(LEVELS),
                "decided_at": self.clock.now - timedelta(seconds=self.random.randrange(500_000)),
                "outcome": self.random.choice([True, False, None]),
                "risk": self.random.random(),
            }
            for number in self.random.sample(range(14), 3)
        ]
        for row in rows:
            row["counselor"] = f"k{self.random.random()}"
        pl.DataFrame(rows).write_parquet(file := self.directory / "log.parquet")
        self.imports.append(import_log(self.service.decisions, "toy", file, actor="test").id)
        for row in rows:
            granted_by = "model" if row["model_level"] == "low" else "override"
            self.record_fact(
                row["case_id"],
                source=self.imports[-1],
                live=False,
                at=row["decided_at"],
                horizon=self.horizon,
                risk=row["risk"],
                model=row["model_level"],
                final=row["final_level"],
                granted_by=granted_by if row["final_level"] == "low" else None,
                outcome=row["outcome"],
            )

    def retract(self):
        if self.imports:
            import_id = self.imports.pop(self.random.randrange(len(self.imports)))
            retract_import(self.service.decisions, "toy", import_id, actor="test")
            for facts in self.facts.values():
                facts[:] = [fact for fact in facts if fact.get("source") != import_id]

    def record_outcome(self):
        if self.facts:
            case = self.random.choice(sorted(self.facts))
            outcome = self.random.choice([True, False, True, False, None])
            item = OutcomeItem(case_id=case, outcome=outcome)
            self.service.ledger.write(record_outcomes("toy", [item], actor="test"))
            self.record_fact(case, outcome=outcome, withdrawn=outcome is None)

    def erase(self):
        if self.facts:
            case = self.random.choice(sorted(self.facts))
            erase_case(self.service.ledger, "toy", case, actor="test")
            del self.facts[case]

    def advance_clock(self):
        self.clock.advance(self.random.choice([1, 2, 3, 7, -1]))

    def compute_expected_rows(self, overrides_only, labelled):
        rows = {}
        for case, facts in self.facts.items():
            live = [fact for fact in facts if fact.get("live")]
            imported = sorted(
                (fact for fact in facts if "source" in fact), key=lambda fact: fact["at"]
            )
            if not (last := (live or imported or [None])[-1]):
                continue
            outcome_facts = (
                fact for fact in facts if fact.get("outcome") is not None or fact.get("withdrawn")
            )
            outcome = [None, *(fact["outcome"] for fact in outcome_facts)][-1]
            hidden = self.observed == ("denied" if last["granted_by"] else "granted")
            early = last["horizon"] and self.clock.now < last["at"] + timedelta(last["horizon"])
            outcome = None if hidden or early else outcome
            if (labelled and outcome is None) or (
                overrides_only and last["model"] == last["final"]
            ):
                continue
            label_probability = 0.3 if last["granted_by"] == "lottery" else 1
            keys = ("at", "risk", "model", "final", "granted_by")
            rows[case] = (*(last[key] for key in keys), outcome, label_probability)
        return rows


class Poller:
    """A feed consumer that checks its rows whenever it has caught up."""

    def __init__(self, scenario, limit, **filters):
        self.scenario, self.limit, self.filters = scenario, limit, filters
        self.rows, self.cursor = {}, None

    def poll(self):
        query = TrainingQuery(after=self.cursor, limit=self.limit, **self.filters)
        page = json.loads(render_training_page(self.scenario.service, "toy", query, "json").content)
        assert len(page["items"]) <= self.limit
        for row in page["items"]:
            if row["deleted"]:
                assert {key for key in row if row[key] is not None} == {"row_id", "deleted"}
                self.rows.pop(row["row_id"], None)
            else:
                self.rows[row["row_id"]] = row
        self.cursor = page["next"]
        if not page["has_more"]:
            assert self.summarize_rows() == self.scenario.compute_expected_rows(**self.filters)
        return page["has_more"]

    def poll_until_current(self):
        while self.poll():
            pass
        return self.rows

    def summarize_rows(self):
        keys = ("model_level", "final_level", "granted_by", "outcome", "label_probability")
        assert len({row["case_id"] for row in self.rows.values()}) == len(self.rows)
        return {
            row["case_id"]: (
                datetime.fromisoformat(row["decided_at"]),
                row["features"]["risk"],
                *(row[key] for key in keys),
            )
            for row in self.rows.values()
        }


def run_random_history(settings, directory, seed):
    clock = Clock()
    with open_service(settings, create=True, clock=clock) as service:
        scenario = Scenario(service, clock, directory, seed)
        pollers = [
            Poller(scenario, limit, overrides_only=overrides_only, labelled=labelled)
            for limit, overrides_only, labelled in [
                (1, False, True),
                (2, True, True),
                (2, False, False),
            ]
        ]
        steps = {
            scenario.decide: 6,
            scenario.record_outcome: 6,
            scenario.advance_clock: 3,
            scenario.import_rows: 1.5,
            scenario.retract: 1,
            scenario.erase: 1,
            scenario.change_program: 0.4,
            **{poller.poll: 4 for poller in pollers},
        }
        for step in scenario.random.choices(list(steps), list(steps.values()), k=120):
            step()
        for poller in pollers:
            assert (
                poller.poll_until_current()
                == Poller(scenario, 1000, **poller.filters).poll_until_current()
            )


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_events_leaves_the_poller_with_the_full_export(settings, tmp_path, seed):
    run_random_history(settings, tmp_path, seed + 50 * bool(settings.database_url))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 130))
def test_polling_reproduces_the_full_export_over_many_histories(sqlite_settings, tmp_path, seed):
    run_random_history(sqlite_settings, tmp_path, seed)
