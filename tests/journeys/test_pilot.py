"""Run the pilot guide, from the plan to the report."""

from pathlib import Path

import pytest

from finalsay.app.service import open_service
from finalsay.experiments.planning import plan
from tests.audits.planted.beliefs import FEATURES, THRESHOLDS, Agency
from tests.experiments.trial_runner import record_trial_decisions
from tests.support.manual import read_code_blocks, read_commands

GUIDE = "docs/pilot.md"
PROGRAM = f"""
name = "support"
levels = ["low", "medium", "high"]
thresholds = {THRESHOLDS}
grants = ["high"]
outcome = {{ observed = "always" }}
policy = {{ overrides = "any" }}
model = {{ source = "caller" }}
[features]
""" + "".join(f'{name} = {{ type = "number" }}\n' for name in FEATURES)


@pytest.fixture
def support(terminal, monkeypatch):
    monkeypatch.setattr(plan, "TRIAL_COUNT", 100)
    monkeypatch.setattr(plan, "_CURVE_TRIAL_COUNT", 20)
    Path("support.toml").write_text(
        PROGRAM + read_code_blocks(GUIDE, "toml", "Describe the arms")[0]
    )
    terminal.run_section(GUIDE, "Describe the arms")


def test_a_pilot_goes_from_its_plan_to_its_report(terminal, support):
    overlap, grants = terminal.run_section(GUIDE, "Plan its size")
    assert "With 12 offices and 3,000 cases" in overlap and "assumed" in overlap
    assert "Reaching 80 in 100 takes" in grants
    assert "More offices, with 250 cases each" in Path("power.svg").read_text()

    Path("offices.csv").write_text(*read_code_blocks(GUIDE, "csv", "Draw the arms"))
    drawn, listing = terminal.run_section(GUIDE, "Draw the arms")
    assert "Drew 12 offices." in drawn and listing.count("explained") == 6
    assert terminal.run_json(*read_commands(GUIDE, "Draw the arms")[0][1:])["kept"] == 12

    staff = "".join(f"{index},{25 + index * 7 % 40}\n" for index in range(48))
    Path("staff.csv").write_text(f"counselor,age\n{staff}")
    terminal.run_section(GUIDE, "Describe the staff")
    Path("support.toml").write_text(PROGRAM + "\n".join(read_code_blocks(GUIDE, "toml")))
    assert "version 2" in terminal.run_section(GUIDE, "Ask the counselors")[0]

    offices = [assignment["member"] for assignment in terminal.run_json("arms", "list")]
    with open_service() as service:
        agency = Agency(0, 1500, offices=12)
        record_trial_decisions(
            service,
            "support",
            agency,
            lambda cases: cases.build_log(0.3 * cases.overlap, with_initial=True),
            offices,
        )
    answers = "".join(f"{index},0.8,0.25\n" for index in range(48))
    Path("answers.csv").write_text(f"counselor,own_accuracy,changed\n{answers}")
    terminal.run_section(GUIDE, "Run the trial")
    terminal.run_section(GUIDE, "Read the result")
    assert terminal.run_json("audit", "support", "perception")["n"] == 48
    assert '"age"' in terminal.run("audit", "support", "arms", "--json")
    overall = terminal.run_json("audit", "support", "confidence-by-overlap")["overall"]
    planned = terminal.run_json("plan", "support", "--units", 12, "--cases", 1500, "--effect", 0)
    assert overall["verdict"] == "overlap_matters"
    assert overall["smallest_p"] == planned["smallest_p"] == 1 / 6**3
    assert {assumption["source"] for assumption in planned["basis"].values()} == {"history"}
    assert "the stratum that it was drawn in" in Path("pilot.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cases 100 --effect 0.2", "--units is required"),
        ("--units 1 --cases 100 --effect 0.2", "--units must be from 2"),
        ("--units 6 --cases 5 --effect 0.2", "counts the whole trial"),
        ("--units 6 --cases 100000000 --effect 0.2", "10,000,000"),
        ("--units 6 --cases 100 --effect nan", "points of confidence"),
        ("--units 6 --cases 100 --effect 5 --measure grant_rate", "such as 0.05"),
        ("--units 6 --cases 100 --effect 0.6 --measure grant_rate", "cannot change by 0.6"),
        ("--units 6 --cases 100 --effect 0.2 --strata 4", "from 1 to 3"),
        ("--units 6 --cases 100 --effect 0.2 --spread -1", "--spread"),
        ("--units 6 --cases 100 --effect 0.2 --chart support.toml", "must end in"),
    ],
)
def test_invalid_plan_options_are_rejected(terminal, support, options, message):
    result = terminal.run_unchecked("plan", "support", *options.split())
    assert result.returncode == 1 and message in result.stderr
