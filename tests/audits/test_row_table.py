"""The row export has every column in three formats, and suffices to recompute figures."""

import io
import re
import tempfile
import zipfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from finalsay.app.service import open_service
from finalsay.audits import row_table
from finalsay.auth.access_log import list_access_records
from finalsay.client import Client
from finalsay.errors import InvalidInput
from finalsay.registry.programs import apply_program
from finalsay.schemas.rows import MEDIA_TYPES
from finalsay.tabular import writers
from finalsay.workers import downloads
from tests.console.helpers import ConsoleClient, get_api_key, import_simulated_log
from tests.support.casework import Clock
from tests.support.manual import read_code_blocks, read_page
from tests.support.processes import ServerProcess, run_cli
from tests.support.toy import HIGH, LOW, Api, create_test_client, make_toy_program

BLIND = {"unit": "case", "arms": {"blind": {"blind_first": True}}}


def fetch_rows(api, **query):
    reply = api.get("/rows", "auditor", format="parquet", **query)
    return pl.read_parquet(reply.raise_for_status().content)


def simulate_decisions(api, case_count):
    """Decide cases blind-first, following the advice half the time. Dissents stay undecided."""
    rng = np.random.default_rng(1)
    outcomes = []
    for index in range(case_count):
        risk, initial_level = rng.random(), str(rng.choice(["low", "high"]))
        sex = {"sex": str(rng.choice(["female", "male"]))}
        assessment = api.assess(
            risk, counselor=f"k{index % 8}", groups=sex, initial={"level": initial_level}
        )
        reply = api.decide(
            assessment, assessment["advice"]["level"] if rng.random() < 0.5 else initial_level
        )
        if reply.is_success:
            outcomes.append(
                {"case_id": assessment["case_id"], "outcome": bool(rng.random() < risk)}
            )
    api.post("/outcomes", {"items": outcomes}).raise_for_status()


def test_manual_example_recomputes_audit_figures_from_the_rows(
    sqlite_settings, tmp_path, monkeypatch
):
    """With a lottery, hidden outcomes on record, outcomes not yet due, and open dissents."""
    clock = Clock()
    opened = open_service(sqlite_settings, create=True, clock=clock)
    with opened as service, create_test_client(service) as http:
        api = Api(service, http).install(
            outcome={"observed": "granted", "horizon_days": 30},
            policy={"exploration_rate": 0.4},
            experiment=BLIND,
        )
        simulate_decisions(api, 400)
        clock.advance(days=40)
        simulate_decisions(api, 40)
        program = Client("http://testserver", get_api_key(api, "auditor"), http=http).program("toy")
        (tmp_path / "rows.csv").write_bytes(program.rows())
        overrides, reliance = (program.audit(name)["overall"] for name in ("overrides", "reliance"))
        women = program.audit("fairness", by="sex", reference="male")["groups"]["female"]
    monkeypatch.chdir(tmp_path)
    exec(read_code_blocks("docs/rows.md", "python")[0], computed := {})
    rows = computed["rows"]
    assert not (rows.decided.all() or rows.due.all())
    assert (rows.hidden & rows.outcome.notna()).any()
    assert set(computed["right"].lottery_weight) == {1, 2.5}
    assert computed["override_rate"] == pytest.approx(overrides["override_rate"]["value"])
    assert computed["rair"] == pytest.approx(reliance["rair"]["value"])
    assert computed["grant_rate_gap"] == pytest.approx(women["final"]["grant_rate_gap"]["value"])


def test_row_has_advice_and_decision_and_erased_row_has_no_personal_data(api):
    kept = api.assess(HIGH, office="north", groups={"sex": "female"})
    api.decide(kept, "low", seconds=12)
    erased = api.assess(LOW, groups={"sex": "male"})
    api.decide(erased, "low")
    before = api.position
    api.call("DELETE", f"/cases/{erased['case_id']}", "admin").raise_for_status()
    first, second = fetch_rows(api, as_of=before).to_dicts()
    expected = {
        "case_id": kept["case_id"],
        "counselor": "k1",
        "office": "north",
        "arm": "default",
        "model_level": "high",
        "model_probability": kept["advice"]["probability"],
        "factors": "|".join(factor["feature"] for factor in kept["advice"]["factors"]),
        "final_level": "low",
        "override": True,
        "forced": False,
        "seconds": 12,
        "sex": "female",
        "risk": HIGH,
        "employed": True,
    }
    assert {name: first[name] for name in expected} == expected
    assert (second["erased"], second["forced"], second["final_level"]) == (True, True, "low")
    personal = ("case_id", "factors", "sex", "sex_group", "region", "region_group", "risk")
    assert {second[name] for name in personal} == {None}
    assert fetch_rows(api, office="north").height == 1


def test_the_manual_describes_every_column_and_a_program_without_decisions_has_them(api_with):
    api = api_with()
    documented = re.findall(
        r"^\| (`.*?) \|", read_page("docs/rows.md", "The columns"), re.MULTILINE
    )
    program = api.service.registry.load_state("toy").program
    program_columns = {*program.features, "sex", "sex_group", "region_group"}
    assert set(fetch_rows(api).columns) - program_columns == set(
        re.findall(r"`(\w+)`", " ".join(documented))
    )
    assert pl.read_csv(api.get("/rows", "auditor").content).is_empty()
    assert api.get("/rows", "auditor", format="xlsx").is_success


@pytest.fixture
def imported_api(api_with, tmp_path):
    api = api_with()
    api.program = import_simulated_log(api.service, tmp_path, rows=90)
    return api


def test_formats_agree_for_any_batch_size(imported_api, monkeypatch):
    expected = fetch_rows(imported_api, since="2024-02-01")
    monkeypatch.setattr(row_table, "_CELLS_PER_BATCH", 1000)
    assert_frame_equal(fetch_rows(imported_api, since="2024-02-01"), expected)

    def fetch(file_format):
        headers = imported_api.get_headers("auditor") | {"Accept": MEDIA_TYPES[file_format]}
        reply = imported_api.client.get("/v1/programs/past/rows?since=2024-02-01", headers=headers)
        assert (reply.headers["X-Rows"], reply.headers["X-As-Of"]) == (
            "75",
            str(imported_api.position),
        )
        return reply.content

    escaped = expected.with_columns(office="'" + pl.col("office"))
    assert_frame_equal(pl.read_csv(fetch("csv"), schema=expected.schema), escaped)
    filled = [column.name for column in expected if column.count()]
    naive = expected.select(filled).with_columns(pl.col("decided_at").dt.replace_time_zone(None))
    assert_frame_equal(pl.read_excel(fetch("xlsx")).select(filled), naive, check_dtypes=False)


def test_no_text_becomes_a_formula_a_link_or_markup_in_a_workbook(tmp_path):
    texts = ["=1+1", "{=1+1}", "https://example.org", "<r><t>a</t></r>", "<r></c></r>", "007"]
    writers.write_table([pl.DataFrame({"=name": texts})], "xlsx", path := tmp_path / "a.xlsx")
    assert pl.read_excel(path).to_dict(as_series=False) == {"=name": texts}
    with zipfile.ZipFile(path) as book:
        assert not re.search("<f[ >]|<hyperlink", book.read("xl/worksheets/sheet1.xml").decode())


def test_feature_column_survives_banding_and_name_collisions(api_with):
    api = api_with()
    features = {"due": {"type": "number"}, "age": {"type": "number"}}
    program = make_toy_program(
        name="own", model={"source": "caller"}, features=features, groups=["age"]
    )
    apply_program(api.service.registry, program, actor="test")
    api.program, advice = "own", {"model": "theirs", "level": "high"}
    for age in range(20, 70):
        api.decide(api.assess(features={"due": 7, "age": age}, advice=advice), "high")
    rows = fetch_rows(api)
    assert rows.select("due", "program_due", "age").row(0) == (True, 7, 20)
    bands = api.get("/audits/overrides", "auditor", by="age").json()["groups"]
    assert dict(rows["age_group"].value_counts().rows()) == {
        name: group["n"] for name, group in bands.items()
    }


def test_oversized_export_is_refused_without_log_entry_or_temporary_file(
    imported_api, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(directory := tmp_path / "tmp"))
    directory.mkdir()
    assert imported_api.get("/rows", "auditor").is_success
    monkeypatch.setattr(writers, "MAX_EXCEL_ROWS", 89)
    refused = imported_api.get("/rows", "auditor", format="xlsx")
    assert refused.status_code == 422
    assert "90 rows, and an Excel sheet holds 89" in refused.json()["detail"]
    monkeypatch.setitem(downloads.MAX_CELL_COUNTS, "csv", 1000)
    assert "`finalsay rows`" in imported_api.get("/rows", "auditor").json()["detail"]
    assert (
        len(list_access_records(imported_api.service.ledger, "past")),
        list(directory.iterdir()),
    ) == (
        1,
        [],
    )


def test_the_overview_links_to_the_report_and_the_rows_that_it_shows(imported_api):
    visitor = ConsoleClient(imported_api, "auditor")
    page = visitor.get("/audits", since="2024-06-01").text.replace("&amp;", "&")
    report, *files = map(visitor.get, re.findall(r'href="([^"]*/(?:report|rows)\?[^"]*)"', page))
    assert [response.headers["X-Rows"] for response in files] == ["15"] * 3
    assert "15 decisions" in report.text
    assert all(
        "attachment" in response.headers["Content-Disposition"] for response in (report, *files)
    )
    assert ConsoleClient(imported_api, "supervisor").get("/rows").status_code == 403


def test_a_server_and_the_command_give_the_same_file(imported_api, tmp_path):
    settings, out = imported_api.service.settings, tmp_path / "rows.xlsx"
    with (
        ServerProcess(settings) as server,
        Client(server.url, get_api_key(imported_api, "auditor")) as client,
    ):
        served = client.program("past").rows("xlsx", min_seconds=30)
        with pytest.raises(InvalidInput, match="no office 'nowhere'"):
            client.program("past").report(office="nowhere")
    out.write_bytes(served)
    run_cli(settings, "rows", "past", "--out", out, "--min-seconds", 30)
    assert_frame_equal(pl.read_excel(out), pl.read_excel(io.BytesIO(served)))
    log = tmp_path / "past.csv"
    refused = run_cli(settings, "rows", "past", "--out", log, check=False)
    assert "is not an earlier file of rows" in refused.stderr
