import csv
import io

import polars as pl
import pytest

from finalsay.client import Client
from finalsay.retraining.feed import read_full_export
from finalsay.retraining.feed_formats import write_export
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.training import TrainingPage, TrainingQuery
from finalsay.tabular.decision_logs import read_outcomes
from finalsay.tabular.formula_escaping import encode_safe_csv
from finalsay.tabular.labelled import read_labelled
from tests.support.casework import decide_cases, read_entry_bodies
from tests.support.processes import run_cli, run_cli_json
from tests.support.toy import FEATURES, HIGH, LOW, make_features, make_toy_table


def request_feed(site, accept="*/*", **query):
    headers = site.get_headers("retrainer") | {"Accept": accept}
    url = f"/v1/programs/{site.program}/training-data"
    return site.client.get(url, headers=headers, params=query)


def record_outcome(site, case_id, outcome=True):
    assert site.post("/outcomes", {"items": [{"case_id": case_id, "outcome": outcome}]}).is_success


def populate_cases(site, rows=12, **changes):
    table, outcome = make_toy_table(rows, seed=1)
    decide_cases(site.install(**changes).service, "toy", table, outcome)
    return table, outcome


def test_a_row_has_the_features_of_the_decision_in_force_not_of_a_later_scoring(site):
    site.install()
    site.decide(site.assess(LOW, case_id="A-17"), "low")
    site.decide(site.assess(HIGH, case_id="A-17"), "low", correction="New details.")
    site.assess(0.5, case_id="A-17")
    record_outcome(site, "A-17")
    (row,) = TrainingPage.model_validate_json(request_feed(site).content).items
    assert row.features == make_features(HIGH)
    assert (row.model_level, row.final_level, row.direction) == ("high", "low", "down")
    assert (row.granted_by, row.confidence, row.label_probability) == ("override", 4, 1)
    assert "A-17" not in row.row_id


def test_an_outcome_is_withheld_until_due_and_then_reaches_a_cursor_that_passed_it(site, clock):
    site.install(outcome={"observed": "always", "horizon_days": 30})
    site.decide(site.assess(LOW, case_id="a"), "low")
    record_outcome(site, "a")
    early = request_feed(site).json()
    assert early["items"] == []
    assert [row["outcome"] for row in request_feed(site, labelled=False).json()["items"]] == [None]
    assert request_feed(site, after=early["next"]).json() == early
    clock.advance(30)
    assert [row["outcome"] for row in request_feed(site, after=early["next"]).json()["items"]] == [
        True
    ]


def test_a_case_erased_between_pages_is_returned_without_personal_data(site):
    populate_cases(site, 3)
    first = request_feed(site, limit=1).json()
    site.call("DELETE", "/cases/c1", "admin")
    second = request_feed(site, limit=1, after=first["next"])
    assert second.json()["items"][0]["deleted"]
    assert '"c1"' not in second.text and "risk" not in second.text


def test_the_three_formats_hold_the_same_rows_and_cursor(site):
    table, outcome = populate_cases(site)
    page = request_feed(site, limit=10).json()
    for accept, read in {
        "text/csv": pl.read_csv,
        "application/vnd.apache.parquet": pl.read_parquet,
    }.items():
        reply = request_feed(site, f"application/json;q=0.5, {accept}", limit=10)
        rows = read(reply.content)
        assert reply.headers["content-type"].startswith(accept)
        assert (reply.headers["x-next-cursor"], reply.headers["x-has-more"]) == (
            page["next"],
            "true",
        )
        assert rows["row_id"].to_list() == [row["row_id"] for row in page["items"]]
        assert rows["x0"].to_list() == table["x0"][:10].to_list()
        assert rows["outcome"].to_list() == outcome[:10].tolist()
        assert read(
            request_feed(site, accept, after=request_feed(site).json()["next"]).content
        ).shape == (
            0,
            rows.width,
        )


def test_formulas_stay_text_and_negative_numbers_stay_numbers():
    texts = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "'=1"]
    table = pl.DataFrame({"=name": [*texts, "-2", "a=b"], "number": [-1.5] * 9})
    header, *rows = csv.reader(io.StringIO(encode_safe_csv(table).decode()))
    assert header == ["'=name", "number"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{text}" for text in texts), "-2", "a=b"]]


def test_an_export_is_logged_when_it_gives_rows(site):
    populate_cases(site)
    request_feed(site, after=request_feed(site).json()["next"])
    (logged,) = read_entry_bodies(site.service, "toy", EntryKind.EXPORT)
    assert (logged["by"], logged["rows"]) == ("retrainer", 12)
    assert site.get("/training-data", "auditor").status_code == 403


def test_a_cursor_is_valid_only_for_its_program_and_filters(site):
    populate_cases(site)
    cursor = request_feed(site).json()["next"]
    refused = [
        request_feed(site, after=cursor, labelled=False),
        request_feed(site, after="17"),
        request_feed(site, after="é"),
        request_feed(site, after=cursor[:-4] + "AAAA"),
        request_feed(site.install(name="other"), after=cursor),
    ]
    assert {(reply.status_code, reply.json()["field"]) for reply in refused} == {(422, "after")}
    assert (
        request_feed(site, limit=0).status_code
        == request_feed(site, labeled=False).status_code
        == 422
    )


def test_the_client_pages_through_the_feed(site):
    populate_cases(site)
    key = site.get_headers("retrainer")["Authorization"].split()[1]
    rows = Client("http://testserver", key, http=site.client).program("toy").training_data(limit=5)
    assert [row.case_id for row in rows] == [f"c{index}" for index in range(12)]
    assert list(rows) == []


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize(
    "outcome",
    [
        {},
        {"column": "result", "positive": "fail"},
        {"column": "passed", "positive": "0"},
        {"positive": "no"},
        {"positive": "bad"},
        {"positive": "2"},
    ],
)
def test_an_exported_file_round_trips_as_a_training_table(site, tmp_path, file_format, outcome):
    colliding_features = FEATURES | {"confidence": {"type": "number", "required": False}}
    table, adverse = populate_cases(
        site, outcome={"observed": "always", **outcome}, features=colliding_features
    )
    projection, file = (
        site.service.datasets.refresh_projection("toy"),
        tmp_path / f"rows.{file_format}",
    )
    rows = read_full_export(site.service.ledger, projection, TrainingQuery(limit=5))
    write_export(rows, projection.state, file_format, file, lambda done, total: None)
    read = read_labelled(file, projection.state.program)
    assert read.outcome.tolist() == adverse.tolist()
    assert read.features.drop("confidence").equals(table)
    assert read.features["confidence"].count() == 0
    assert (
        read_outcomes(file, projection.state.program).rows["outcome"].to_list() == adverse.tolist()
    )


def test_the_command_writes_a_private_file_and_then_only_changes(site, tmp_path):
    _, outcome = populate_cases(site)
    settings, file = site.service.settings, tmp_path / "rows.json"
    cursor = request_feed(site, limit=9).json()["next"]
    record_outcome(site, "c0", not outcome[0])
    site.call("DELETE", "/cases/c10", "admin")
    result = run_cli_json(settings, "export", "toy", "--out", file, "--after", cursor)
    page = TrainingPage.model_validate_json(file.read_bytes())
    assert [row.case_id for row in page.items] == ["c9", "c11", "c0", None]
    assert (result["rows"], result["next"], file.stat().st_mode & 0o777) == (4, page.next, 0o600)
    assert read_entry_bodies(site.service, "toy", EntryKind.EXPORT)[-1]["rows"] == 4
    assert ".csv" in run_cli(settings, "export", "toy", "--out", "a.txt", check=False).stderr
