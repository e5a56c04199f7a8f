"""Tests of the program files that `finalsay init` drafts."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.cli.commands import init as init_command
from finalsay.errors import Conflict, InvalidInput, InvalidTable
from finalsay.program import read_program
from finalsay.tabular.decision_logs import read_decisions
from finalsay.tabular.labelled import read_labelled
from tests.support.prerequisites import get_shared_path

REQUIRED_OPTIONS = ("--grants", "low", "--observed", "granted")


@pytest.fixture
def init(tmp_path):
    def run_init(data, outcome, *options, answers=REQUIRED_OPTIONS, stdin=None):
        out = tmp_path / "draft.toml"
        command = ["init", str(data), "--outcome", outcome, "--out", str(out), "--json"]
        result = CliRunner().invoke(
            app, [*command, *answers, *options], input=stdin, catch_exceptions=False
        )
        return read_program(out), json.loads(result.stdout[result.stdout.index("{") :])

    return run_init


@pytest.fixture
def cases(tmp_path):
    rng = np.random.default_rng(0)
    income = rng.normal(30_000, 9_000, 600).round()
    bad = rng.random(600) < 1 / (1 + np.exp((income - 22_000) / 9_000))
    frame = pl.DataFrame(
        {
            "Customer no": rng.permutation(600) + 1000,
            "token": [f"t{value:x}" for value in rng.integers(2**40, size=600)],
            'net "pay"\n(€)': income,
            "zip": rng.choice(["0123", "4567"], 600),
            "children": rng.choice(["0", "1", "2", "3 or more"], 600, p=[0.5, 0.3, 0.15, 0.05]),
            "Gender": rng.choice(["f", "m"], 600),
            "owner": rng.choice(["yes", "No"], 600),
            "opened": "2025-01-31",
            "status": np.where(bad, "written off", rng.choice(["open", "paid"], 600)),
            "collection_fee": np.where(bad & (rng.random(600) < 0.5), 40, 0),
            "bad": bad,
        }
    )
    frame.write_csv(tmp_path / "cases.csv")
    return tmp_path / "cases.csv"


def test_id_and_leaking_columns_are_excluded_and_reported(init, cases):
    program, output = init(cases, "bad")
    assert {name: feature.type for name, feature in program.features.items()} == {
        'net "pay"\n(€)': "number",
        "zip": "category",
        "children": "category",
        "Gender": "category",
        "owner": "boolean",
    }
    assert [name for name, reason in output["left_out"].items() if "leak" in reason] == [
        "status",
        "collection_fee",
    ]
    assert "id" in output["left_out"]["Customer no"] and "id" in output["left_out"]["token"]
    assert program.groups == ["Gender"] and "Gender" not in program.inputs
    assert (
        program.thresholds[0] < read_labelled(cases, program).outcome.mean() < program.thresholds[1]
    )
    assert not program.import_map.columns


def test_non_interactive_init_requires_grants_and_observed(init, cases):
    with pytest.raises(InvalidInput, match=r"(?s)--grants.*--observed"):
        init(cases, "bad", answers=())


def test_interactive_init_prompts_until_answers_are_valid(init, cases, monkeypatch):
    monkeypatch.setattr(init_command, "is_interactive", lambda: True)
    program, _ = init(cases, "bad", answers=(), stdin="top\nHigh\nalways\n")
    assert (program.grants, program.outcome.observed) == (["high"], "always")


def test_overwriting_a_different_file_requires_force(init, cases):
    assert init(cases, "bad") == init(cases, "bad")
    with pytest.raises(Conflict, match="--force"):
        init(cases, "bad", "--positive", "false")
    assert init(cases, "bad", "--force", "--positive", "false")[0].outcome.positive == "false"


def test_non_binary_outcome_is_rejected(init, cases):
    with pytest.raises(InvalidTable, match="two values"):
        init(cases, "status")


def test_column_option_maps_log_columns(init, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("akte,ampel,urteil,y\na,Low,Low,0\nb,High,Medium,1\nc,High,High,0\n")
    pairs = ["case_id=akte", "model_level=ampel", "final_level=urteil"]
    program, _ = init(log, "y", *(f"--column={pair}" for pair in pairs))
    assert program.levels == ["Low", "Medium", "High"]
    assert read_decisions(log, program).rows["final_level"].to_list() == program.levels


def test_log_columns_are_inferred_from_values(init, tmp_path):
    rng = np.random.default_rng(0)
    risk = rng.random(400).round(3)
    belief = (risk + rng.normal(0, 0.2, 400)).clip(0, 1).round(2)

    def classify_risk(values):
        return np.array(["grün", "gelb", "rot"])[np.digitize(values, [0.3, 0.7])]

    columns = {
        "quote": rng.random(400),
        "urteil": classify_risk(belief),
        "wert": risk,
        "ampel": classify_risk(risk),
        "y": rng.random(400) < risk,
    }
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    program, output = init(tmp_path / "log.csv", "y")
    expected = {"model_level": "ampel", "model_probability": "wert", "final_level": "urteil"}
    assert output["import"] == expected
    assert (program.levels, program.thresholds) == (["grün", "gelb", "rot"], [0.3, 0.7])
    assert "case_id" in output["notes"][-2] and "Could not guess counselor" in output["notes"][-1]


@pytest.mark.parametrize(("low", "high"), [("yes go", "deny"), ("approve", "refuse"), ("1", "0")])
@pytest.mark.parametrize("observed", ["granted", "denied", "always"])
@pytest.mark.parametrize("grants", ["low", "high"])
def test_levels_are_sorted_by_risk_regardless_of_codes(init, tmp_path, low, high, observed, grants):
    rng = np.random.default_rng(0)
    risky = rng.random(400) < 0.4
    is_observed = (risky == (grants == "high")) == (observed == "granted")
    adverse = pl.Series(rng.random(400) < np.where(risky, 0.6, 0.2))
    level = np.where(risky, high, low)
    outcome = adverse if observed == "always" else adverse.set(pl.Series(~is_observed), None)
    log = {"case_id": range(400), "model_level": level, "final_level": level, "outcome": outcome}
    pl.DataFrame(log).write_csv(path := tmp_path / "log.csv")
    program, _ = init(path, "outcome", answers=("--grants", grants, "--observed", observed))
    decision_log = read_decisions(path, program)
    assert (decision_log.rows["model_level"] == program.levels[-1]).to_list() == risky.tolist()
    assert not decision_log.notes


def test_reversed_level_mapping_produces_notes(init, tmp_path):
    risk = np.linspace(0, 1, 100)
    approved = (risk < 0.5).astype(int)
    outcome = [number % 2 if value else None for number, value in enumerate(approved)]
    log = {"model_probability": risk, "model_level": approved, "final_level": approved}
    path = tmp_path / "log.csv"
    pl.DataFrame({"case_id": range(100), **log, "outcome": outcome}).write_csv(path)
    program, _ = init(path, "outcome")
    assert not read_decisions(path, program).notes
    program.import_map.levels.update({"0": "low", "1": "high"})
    falling, hidden = read_decisions(path, program).notes
    assert "falls" in falling and 'observed = "granted"' in hidden


def test_out_of_range_probability_error_suggests_scale(init, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("case_id,model_probability,final_level,y\na,12,low,0\nb,80,high,1\n")
    with pytest.raises(InvalidTable, match="`scale`"):
        read_decisions(path, init(path, "y")[0])


def test_placeholders_keep_a_column_numeric_and_serial_numbers_are_ids(init, tmp_path):
    rng = np.random.default_rng(0)
    ages, unknown = rng.integers(18, 90, 300).astype(str), rng.random(300) < 0.3
    columns = {
        "age": np.where(unknown, "?", ages),
        "months": np.where(unknown, "unknown", ages),
        "account": rng.integers(10**11, 10**12, 300),
        "__index_level_0__": rng.permutation(3000)[:300],
        "repaid": rng.random(300) < 0.8,
    }
    pl.DataFrame(columns).write_csv(tmp_path / "cases.csv")
    program, output = init(tmp_path / "cases.csv", "repaid")
    assert [value.type for value in program.features.values()] == ["number", "number"]
    assert output["left_out"].keys() == {"account", "__index_level_0__"}
    direction, cell_errors, *_ = output["notes"]
    assert "--positive" in direction and "'unknown' is not a number" in cell_errors


@pytest.mark.parametrize("content", [b'{"items":[]}', gzip.compress(b"a,y\n1,0\n", mtime=0)])
def test_json_and_compressed_files_are_rejected(init, tmp_path, content):
    (tmp_path / "cases").write_bytes(content)
    with pytest.raises(InvalidTable, match="compressed, or JSON"):
        init(tmp_path / "cases", "y")


def test_boolean_and_ratio_columns_do_not_imply_a_decision_log(init, tmp_path):
    rng = np.random.default_rng(0)
    used = rng.random(400)
    columns = {"used": used, "mostly_used": used > 0.8, "late": rng.random(400) < used / 2}
    pl.DataFrame({**columns, "y": rng.random(400) < used}).write_csv(tmp_path / "cases.csv")
    program, output = init(tmp_path / "cases.csv", "y")
    assert program.features.keys() == columns.keys()
    assert "--column model_level=NAME" in output["notes"][-1]


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("credit", "default_payment_next_month"),
        ("parole", "recidivism_within_3years"),
        ("admission", "bar1"),
    ],
)
def test_real_table_drafts_match_reference_programs(init, name, outcome):
    data, reference = (
        get_shared_path(f"data/{name}.csv"),
        read_program(get_shared_path(f"data/{name}.toml")),
    )
    program, _ = init(data, outcome)
    assert (program.features.keys(), set(program.groups)) == (
        reference.features.keys(),
        set(reference.groups),
    )
    assert (read_labelled(data, program).outcome == read_labelled(data, reference).outcome).all()


@pytest.mark.parametrize(
    ("file", "outcome", "stated"),
    [
        ("rearrest.csv", "outcome", []),
        ("pilot.parquet", "outcome", []),
        ("bail.csv", "Y_NCA", ["model_level=DMF", "final_level=D", "arm=Z"]),
    ],
)
def test_real_log_drafts_parse_like_reference_programs(init, file, outcome, stated):
    data = get_shared_path(f"data/{file}")
    reference = read_program(data.with_suffix(".toml"))
    program, _ = init(data, outcome, *(f"--column={pair}" for pair in stated))
    assert read_decisions(data, program).rows.equals(read_decisions(data, reference).rows)
    assert program.experiment.unit == reference.experiment.unit
    assert program.thresholds == (reference.thresholds or [0.5])


def test_only_special_codes_are_reported(init, tmp_path):
    rng = np.random.default_rng(0)

    def insert_code(values, code):
        return np.where(rng.random(600) < 0.2, code, values)

    frame = pl.DataFrame(
        {
            "months_since_late": insert_code(rng.integers(0, 80, 600), -7),
            "years_employed": insert_code(rng.integers(0, 45, 600), 99),
            "balance": insert_code(rng.normal(0, 50, 600).round(), -9999),
            "percentile": rng.integers(0, 100, 600),
            "mood": rng.integers(-2, 3, 600),
            "change": rng.normal(0, 9, 600).round(),
            "missed_payment": rng.random(600) < 0.3,
        }
    )
    frame.write_csv(tmp_path / "coded.csv")
    program, output = init(tmp_path / "coded.csv", "missed_payment")
    codes = {"months_since_late": [-7], "years_employed": [99], "balance": [-9999]}
    assert output["likely_codes"] == codes
    assert "special = [-7]" in (tmp_path / "draft.toml").read_text()
    assert not any(feature.special for feature in program.features.values())
    assert (program.wording.risk, program.wording.benefit) == ("missed payment", "approval")


def test_generic_outcome_header_keeps_default_risk_wording(init, cases):
    assert init(cases, "bad")[0].wording.risk == "the adverse outcome"


def test_common_headers_and_spelling_variants_are_mapped(init, tmp_path):
    rng = np.random.default_rng(0)
    advice = rng.choice(["low", "high"], 300)
    final = np.where(rng.random(300) < 0.2, "low", advice).astype(object)
    advice = np.where(np.arange(300) == np.argmax(advice == "high"), "high.", advice)
    log = {
        "caseid": np.arange(300),
        "userid": rng.integers(100, 130, 300),
        "reviewed_by_officer": rng.choice(["a", "b"], 300),
        "time_created": 1_700_000_000 + rng.integers(10**6, size=300),
        "born": "1980-01-31",
        "foreign": rng.integers(2, size=300),
        "cat_7": rng.choice(["Male", "Female"], 300),
        "model_advice": advice,
        "beforeDecision": np.where(rng.random(300) < 0.3, "high", final),
        "beforeConfidence": rng.integers(1, 6, 300),
        "postDecision": final,
        "postConfidence": rng.integers(1, 6, 300),
        "status": rng.choice(["Paid", "Paid late", "Lost", "Lost (fraud)"], 300),
    }
    pl.DataFrame(
        {name: np.broadcast_to(value, 300).tolist() for name, value in log.items()}
    ).write_csv(path := tmp_path / "log.csv")
    program, output = init(path, "status", "--positive", "Lost", "--positive", "Lost (fraud)")
    assert output["import"] == {
        "case_id": "caseid",
        "counselor": "userid",
        "model_level": "model_advice",
        "initial_level": "beforeDecision",
        "final_level": "postDecision",
        "confidence": "postConfidence",
        "decided_at": "time_created",
    }
    assert (program.levels, program.groups) == (["low", "high"], ["foreign"])
    for suffix in ("input = false: cat_7.", "]: reviewed_by_officer.", "]: born."):
        assert any(note.endswith(suffix) for note in output["notes"]), suffix
    rows = read_decisions(path, program).rows
    assert rows["outcome"].to_list() == [value.startswith("Lost") for value in log["status"]]
