import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from finalsay.cli import app
from finalsay.errors import InvalidInput
from tests.support.models import simulate_loans

PROGRAM = """
name = "loans"
levels = ["low", "high"]
grants = ["low"]
groups = ["sex"]
outcome = { observed = "granted" }
[features]
age = { type = "number" }
debt = { type = "number" }
region = { type = "category" }
"""


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def simulate(tmp_path):
    features, outcome, groups = simulate_loans(2500)
    features.hstack(groups.select(groups["sex"].replace("f", "<f>"))).with_columns(
        outcome=outcome
    ).write_csv(tmp_path / "loans.csv")
    (tmp_path / "loans.toml").write_text(PROGRAM)
    files = (tmp_path / "loans.toml", tmp_path / "loans.csv")
    fast_options = ("--selection-rate", 0.2, "--draws", 2, "--jobs", 1)
    return lambda *options: run_command("simulate", *files, *fast_options, *options)


def test_simulate_prints_one_json_value_with_the_documented_keys(simulate):
    result = json.loads(simulate("--json", "--sweep-override", "--sweep-selection"))
    for metric in ("auc", "auc_pr"):
        for model in ("initial", "without_error", "naive"):
            assert 0 < result[f"{metric}_{model}"] < 1
        assert list(result[f"{metric}_with_error"]) == ["low", "mode", "median", "high", "draws"]
    assert result["delong"]["without_error_vs_initial"]["value"] == pytest.approx(
        result["auc_without_error"] - result["auc_initial"]
    )
    assert [len(result[key]) for key in ("outcome_rates", "selection_sweep")] == [9, 19]
    at_three_percent = result["override_sweep"][5]
    assert at_three_percent["auc"] == result["auc_with_error"]


def test_simulate_prints_tables_and_draws_every_panel(simulate, tmp_path):
    chart = tmp_path / "study.svg"
    text = simulate("--sweep-override", "--sweep-selection", "--subgroup=sex=<f>", "--chart", chart)
    for heading in ("with error: mode", "DeLong", "by override rate", "by selection rate"):
        assert heading in text
    chart_text = " ".join(ElementTree.parse(chart).getroot().itertext())
    for expected_text in (
        "among sex=<f>",
        "AUC-PR of each",
        "By override rate",
        "By selection rate",
    ):
        assert expected_text in chart_text


@pytest.mark.parametrize(("suffix", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_chart_format_follows_the_file_suffix(simulate, tmp_path, suffix, signature):
    simulate("--draws", 1, "--chart", tmp_path / f"study.{suffix}")
    assert (tmp_path / f"study.{suffix}").read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--chart", "study.bmp"], "must end in"),
        (["--chart", "no/such/study.png"], "directory that exists"),
        (["--subgroup", "sex"], "NAME=VALUE"),
        (["--backend", "dask"], "go together"),
    ],
)
def test_bad_options_are_refused(simulate, options, message):
    with pytest.raises(InvalidInput, match=message):
        simulate(*options)


def run_tradeoff(**options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return json.loads(run_command("tradeoff", "--json", *flags))


def test_the_formula_matches_a_worked_example():
    result = run_tradeoff(
        accuracy=0.8,
        selection_rate=0.4,
        override_rate=0.1,
        grant_override_rate=0.05,
        change=0.2,
        severity=0.5,
        randomness=0.5,
        learning_scale=0.1,
    )
    # p = 0.38 + 0.06, g(0.04) = 0.003921, h(0.1) = 0.632121.
    assert result["with_overrides"] == pytest.approx(
        {
            "period_1": 0.736,
            "labelled_share": 0.44,
            "observed": 0.803921,
            "unobserved": 0.471709,
            "period_2": 0.617882,
            "global_accuracy": 1.353882,
        },
        abs=1e-6,
    )
    assert result["net_gain"] == pytest.approx(1.353882 - (0.8 + 0.4 * 0.8 + 0.6 * 0.32), abs=1e-6)


def test_grant_overrides_lower_net_gain_and_random_overrides_raise_it_most():
    assert run_tradeoff(override_rate=0, grant_override_rate=0.05)["net_gain"] < 0
    assert run_tradeoff(randomness=1)["net_gain"] > run_tradeoff(randomness=0.3)["net_gain"] > 0
    assert run_tradeoff(change=0, severity=0)["best_override_rate"] == 0


def test_tradeoff_states_its_g_and_h():
    assert "g(x) = 0.1 (1 - exp(-x)) and h(r) = 1 - exp(-r / 0.01)" in run_command("tradeoff")


@pytest.mark.parametrize("options", [{"change": 2}, {"accuracy": "nan"}, {"learning_scale": 0}])
def test_tradeoff_refuses_values_out_of_range(options):
    with pytest.raises(InvalidInput):
        run_tradeoff(**options)
