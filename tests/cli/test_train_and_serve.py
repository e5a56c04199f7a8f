"""End-to-end tests of training and serving on real data, through subprocesses."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from finalsay.client import Client
from finalsay.errors import OverrideNotAllowed
from finalsay.program import read_program
from finalsay.tabular.labelled import read_labelled
from tests.support.prerequisites import get_shared_path
from tests.support.processes import ServerProcess, run_cli, run_cli_json


def train_program(settings, name, training_row_count, directory):
    """Train on the leading rows, and return an API key and the held-out features and outcomes."""
    file, table = get_shared_path(f"data/{name}.toml"), get_shared_path(f"data/{name}.csv")
    pl.read_csv(table, infer_schema=False).head(training_row_count).write_csv(
        directory / "first.csv"
    )
    run_cli(settings, "apply", file)
    assert run_cli_json(settings, "train", name, directory / "first.csv")["status"] == "active"
    key = run_cli(settings, "keys", "create", "desk", "--role", "frontend").stdout
    labelled = read_labelled(table, read_program(file))
    return (
        key,
        labelled.features[training_row_count:].to_dicts(),
        labelled.outcome[training_row_count:],
    )


def assess_rows(program, rows):
    for start in range(0, len(rows), 1000):
        program.assess_batch(
            {"case_id": f"c{start + offset}", "counselor": "k1", "features": features}
            for offset, features in enumerate(rows[start : start + 1000])
        )
    return list(program.assessments())


def test_credit_assessments_and_overrides_persist_across_restart(settings, tmp_path):
    key, rows, outcome = train_program(settings, "credit", 24_000, tmp_path)
    with ServerProcess(settings) as server, Client(server.url, key) as client:
        credit = client.program("credit")
        scored = assess_rows(credit, rows)
        assert len(scored) == 6000
        assert (
            roc_auc_score(outcome, [assessment.advice.probability for assessment in scored]) >= 0.77
        )
        assert credit.assess("alone", rows[0], counselor="k1").advice == scored[0].advice
        denial = next(assessment for assessment in scored if not assessment.advice.grant)
        grant = next(assessment for assessment in scored if assessment.advice.grant)
        overridden = credit.decide(denial, "low", 4)
        assert overridden.decision.granted_by == "override"
        with pytest.raises(OverrideNotAllowed):
            credit.decide(grant, "high", 4)
    with ServerProcess(settings) as server, Client(server.url, key) as client:
        credit = client.program("credit")
        assert credit.assessment(denial) == overridden
        assert [event.kind for event in credit.case(grant.case_id).history][-1] == "dissent"
    assert run_cli_json(settings, "verify")["ok"]


@pytest.mark.parametrize(("name", "rows"), [("parole", 21_000), ("admission", 21_000)])
def test_the_other_real_tables_train_and_serve(sqlite_settings, tmp_path, name, rows):
    key, rows, outcome = train_program(sqlite_settings, name, rows, tmp_path)
    with ServerProcess(sqlite_settings) as server, Client(server.url, key) as client:
        scored = assess_rows(client.program(name), rows)
    assert roc_auc_score(outcome, [assessment.advice.probability for assessment in scored]) > 0.7
