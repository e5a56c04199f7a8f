"""Host a scorecard, challenge it with LightGBM, and roll back, through a real server."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from finalsay.client import Client
from tests.journeys.tables import CREDIT_PROGRAM, generate_loans
from tests.support.families import build_lightgbm, list_cases
from tests.support.manual import read_code_blocks

GUIDE = "docs/own-model.md"
INPUTS = ["age", "debt", "sex", "region"]


def compute_scorecard_probability(frame):
    """Score `frame` by hand with the guide's scorecard."""
    total = (
        500
        + np.select([frame.age < 30, frame.age < 50], [20, 35], 50)
        + np.where(frame.debt < 2, 45, 10)
        + np.where(frame.region == "north", 10, 30)
    )
    return 1 / (1 + 4 * 2 ** ((total - 600) / 20))


def test_a_lightgbm_challenger_replaces_a_scorecard_and_is_rolled_back(terminal):
    Path("loans.toml").write_text(
        CREDIT_PROGRAM.replace('"credit"', '"loans"').replace("[0.6]", "[0.3]")
    )
    terminal.run("apply", "loans.toml")
    table = pd.DataFrame(generate_loans(1600).to_dict(as_series=False)).astype(
        {"region": "category"}
    )
    training, held_out = table[:1200], table[1200:]
    for name, language in (("scorecard.csv", "csv"), ("scale.toml", "toml")):
        Path(name).write_text(*read_code_blocks(GUIDE, language, "A scorecard"))
    scorecard_scores = compute_scorecard_probability(held_out)
    held_out.assign(probability=scorecard_scores).to_csv("sample.csv", index=False)
    (added,) = terminal.run_section(GUIDE, "A scorecard")
    assert "Model 1 is active" in added and "A scorecard on 3 features" in added

    challenger = build_lightgbm(30, num_leaves=4).fit(training[INPUTS], training.defaulted == "yes")
    challenger_scores = challenger.predict_proba(held_out[INPUTS])[:, 1]
    keys = {
        role: terminal.run("keys", "create", role, "--role", role).strip()
        for role in ("frontend", "admin")
    }
    cases = list_cases(held_out[INPUTS])
    with (
        terminal.start_server() as server,
        Client(server.url, keys["frontend"]) as frontend,
        Client(server.url, keys["admin"]) as admin,
    ):

        def assert_advice(indices, version, expected):
            for index in indices:
                program = frontend.program("loans")
                assessment = program.assess(f"A-{index}", cases[index], counselor="k1")
                advice = assessment.advice
                program.decide(assessment, advice.level, confidence=4)
                assert (advice.model, advice.contribution_unit) == (version, "log_odds")
                assert advice.probability == pytest.approx(expected[index], abs=1e-9)

        assert_advice(range(40), "1", scorecard_scores)
        file = challenger.booster_.model_to_string().encode()
        check = held_out.assign(probability=challenger_scores).to_csv(index=False).encode()
        card = admin.program("loans").upload_model(file, check=check).card
        assert card.family == "lightgbm" and card.largest_difference < 1e-9
        terminal.run("models", "shadow", "loans", "2")
        assert terminal.run_json("audit", "loans", "drift")["overall"]["shadow"]
        assert terminal.run_json("models", "compare", "loans", "2")
        assert card.comparison.candidate.auc.value > card.comparison.active.auc.value

        admin.program("loans").promote_model("2", force=True, reason="The challenger ranks better.")
        assert_advice(range(40, 50), "2", challenger_scores)
        admin.program("loans").promote_model("1")
        assert_advice(range(50, 60), "1", scorecard_scores)

    replay = terminal.run_json("replay", "loans")
    assert replay["replayed"] == 60 and not replay["mismatches"]
