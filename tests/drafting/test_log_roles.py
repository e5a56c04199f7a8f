"""Tests of drafts from logs with right-or-wrong flags, two codings or unusual names."""

import numpy as np
import polars as pl
import pytest

from finalsay.drafting.draft import draft_program
from finalsay.drafting.rendering import render_program
from finalsay.errors import InvalidTable
from finalsay.program import parse_program
from finalsay.tabular.decision_logs import read_decisions
from finalsay.tabular.options import ReadOptions

TRUTH, MODEL, FINAL = np.random.default_rng(0).random((3, 60)) < 0.45


def draft_log(path, **columns):
    pl.DataFrame(columns).write_csv(path)
    draft = draft_program(path, "truth", ReadOptions())
    return draft, render_program(draft, "low", "always")


@pytest.mark.parametrize("sign", [1, -1])
def test_correctness_flag_gives_the_level_with_the_outcome(tmp_path, sign):
    draft, text = draft_log(
        path := tmp_path / "log.csv",
        finalDecision=np.where(FINAL, sign, -sign),
        AICorrect=MODEL == TRUTH,
        finalCorrect=FINAL == TRUTH,
        truth=np.where(TRUTH, sign, -sign),
    )
    assert {role: column.name for role, column in draft.roles.items()} == {
        "model_correct": "AICorrect",
        "final_level": "finalDecision",
    }
    assert not draft.features
    rows = read_decisions(path, parse_program(text)).rows
    for name, judgement in (("model_level", MODEL), ("final_level", FINAL)):
        assert ((rows[name] == "high") == rows["outcome"]).to_list() == list(judgement == TRUTH)


def test_levels_in_two_codings_are_left_to_the_user(tmp_path):
    draft, text = draft_log(
        path := tmp_path / "log.csv",
        ai_advice=MODEL,
        initial_decision=np.where(FINAL, "other", "same"),
        final_decision=np.where(FINAL, "same", "other"),
        truth=TRUTH,
    )
    assert draft.roles["initial_level"].name == "initial_decision"
    assert any("write their levels differently" in note for note in draft.notes)
    with pytest.raises(InvalidTable, match=r"\[import.levels\]"):
        read_decisions(path, parse_program(text))
    text = text.replace('# "same" = "?"', '"same" = "high"').replace(
        '# "other" = "?"', '"other" = "low"'
    )
    assert (
        read_decisions(path, parse_program(text)).rows["final_level"] == "high"
    ).to_list() == list(FINAL)


def test_author_is_a_person_and_the_only_timestamp_is_the_decision_time(tmp_path):
    authors = {"enteredBy": ["k1", "k2", "k3"] * 20, "updated_by": ["k1", "k2"] * 30}
    draft, _ = draft_log(
        tmp_path / "log.csv",
        model_level=MODEL,
        final_level=FINAL,
        saved=["2026-03-10 09:00", "2026-03-11 09:00"] * 30,
        truth=TRUTH,
        **authors,
    )
    assert (draft.roles["counselor"].name, draft.roles["decided_at"].name) == ("enteredBy", "saved")
    assert not draft.features
    training_draft, _ = draft_log(tmp_path / "table.csv", truth=TRUTH, **authors)
    assert not training_draft.features
