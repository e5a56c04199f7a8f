"""Tests that audits recover the parameters of the demo's simulation."""

import re
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from finalsay.app.service import open_service
from finalsay.bundled import get_bundled_directory
from finalsay.demo.building import build, train_example_model
from finalsay.demo.counselors import RUBBER_STAMP
from finalsay.demo.examples import EXAMPLES, JOBSEEKERS
from finalsay.settings import Settings
from tests.support.datasets import compute_audit
from tests.support.processes import run_cli_json


@contextmanager
def simulate_dataset(settings, cases, **staffing):
    example = replace(JOBSEEKERS, cases=cases, staffing=replace(JOBSEEKERS.staffing, **staffing))
    build(settings, [example], days=5)
    with open_service(settings) as service:
        yield service.datasets.read(example.name)


def test_injected_bias_is_detected_under_denials_only(sqlite_settings):
    with simulate_dataset(sqlite_settings, 4000, confirmation_bias=0.25) as log:
        causes = compute_audit("strong-causes", log, target="adjustment").overall.causes
        report = compute_audit("confidence-by-overlap", log)
    assert log.program.policy.overrides == "denials_only"
    assert {cause.feature for cause in causes} == {
        belief.feature for belief in JOBSEEKERS.staffing.common
    }
    assert (report.overall.p_value, report.control) == (0.05, ["control"])
    assert report.overall.effect.is_above(0)
    assert report.excluded["no_factors"] == 0


def test_no_bias_is_detected_when_none_is_injected(sqlite_settings):
    with simulate_dataset(sqlite_settings, 2000, confirmation_bias=0) as log:
        assert "cannot tell" in compute_audit("confidence-by-overlap", log).summary


def test_full_reliance_never_overrides(sqlite_settings):
    with simulate_dataset(sqlite_settings, 300, habits=(RUBBER_STAMP,)) as log:
        # The demo's scripted corrections are not a counselor's habit.
        uncorrected = replace(log, rows=log.rows.filter(~log.rows["correction"]), memo={})
        assert compute_audit("overrides", uncorrected).overall.override_rate.value == 0


def test_customized_example_can_be_audited(tmp_path):
    staffing = replace(JOBSEEKERS.staffing, confirmation_bias=0.1)
    home = Settings(home=tmp_path / "trial", database_url=None)
    build(home, [replace(JOBSEEKERS, staffing=staffing, cases=2000)], days=20, seed=7)
    assert run_cli_json(home, "audit", "jobseekers", "confidence-by-overlap")["n"] > 1000


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_generated_cases_pass_feature_validation(example):
    program = example.load_program()
    table = example.population(np.random.default_rng(2), np.linspace(0, 1, 20_000)).table
    assert set(table.columns) == {*program.features, *program.groups}
    for case in table.select(list(program.features)).to_dicts():
        assert program.check_features(case) == case


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_documented_auc_matches_the_trained_model(example):
    card = (get_bundled_directory("models") / f"{example.name}.md").read_text(encoding="utf-8")
    documented_auc = float(re.search(r"\| all \| [\d,]+ \| ([\d.]+)", card)[1])
    assert train_example_model(example).card.overall.auc == pytest.approx(documented_auc, abs=0.015)
