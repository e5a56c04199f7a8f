"""A program without a model, and CSV logs to import into it."""

from finalsay.cases.erasure import erase_case_refs
from finalsay.imports import decision_logs
from finalsay.imports.outcomes import import_outcomes
from finalsay.program import parse_program
from finalsay.registry.programs import apply_program

PROGRAM = """
name = "past"
levels = ["low", "medium", "high"]
thresholds = [0.3, 0.6]
grants = ["low"]
groups = ["sex"]
[outcome]
observed = "always"
[features]
age = { type = "number" }
[import]
overrides = "denials_only"
counselor = "worker"
model_probability = { column = "score", scale = 0.1 }
[import.levels]
"0" = "low"
"""
HEADER = "case_id,worker,score,final_level,decided_at,outcome,sex,age,factors\n"
ROWS = [
    "007,01,3,0,2026-03-25 10:00:31,1,f,30,age\n",
    "007,02,3,high,2026-03-25 11:00:00,1,f,30,age\n",
    "008,01,1.23456,medium,2026-03-26 09:30:00,,m,NA,\n",
    "009,01,9,high,2026-03-27 09:30:00,0,m,51,\n",
]


class ImportHarness:
    def __init__(self, service, directory):
        self.service, self.file = service, directory / "log.csv"
        apply_program(service.registry, parse_program(PROGRAM), actor="test")

    def import_rows(self, rows, header=HEADER, **options):
        self.file.write_text(header + "".join(rows))
        return decision_logs.import_log(
            self.service.decisions, "past", self.file, actor="test", **options
        )

    def import_outcomes(self, text, **options):
        self.file.write_text(text)
        return import_outcomes(self.service.decisions, "past", self.file, actor="test", **options)

    def retract_import(self, import_id):
        return decision_logs.retract_import(self.service.decisions, "past", import_id, actor="test")

    def erase_cases(self, *case_ids):
        with self.service.ledger.open_transaction("past") as transaction:
            case_refs = [transaction.get_case_ref(case_id) for case_id in case_ids]
            erase_case_refs(transaction, case_refs, "test")

    def read_case_entries(self, case_id):
        with self.service.ledger.open_transaction("past") as transaction:
            return transaction.get_history(transaction.get_case_ref(case_id))

    @property
    def rows(self):
        return self.service.datasets.read("past").rows

    @property
    def head(self):
        return self.service.ledger.read_head("past")
