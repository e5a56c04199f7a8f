"""The `drift` audit: its statistical tests, the shadow comparison and empty inputs."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import roc_auc_score

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS, run_audit
from finalsay.audits.drift.bins import DriftBins
from finalsay.audits.drift.schema import ValueSet
from finalsay.audits.drift.shifts import BinnedCases
from finalsay.registry.models import promote_model, register_model, set_shadow
from tests.support.casework import Clock, decide_cases
from tests.support.datasets import make_dataset
from tests.support.toy import Api, create_test_client, make_toy_table, train_toy_model


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def api(sqlite_settings, clock):
    """The API in process on SQLite, with the toy program and a controllable clock."""
    with (
        open_service(sqlite_settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        yield Api(service, client).install()


def run_drift(api, as_of=None, **parameters):
    log = api.service.datasets.read("toy", as_of)
    return run_audit("drift", log, AUDITS["drift"].parse_query(parameters))


def test_drift_is_reported_only_in_its_month(api, clock):
    service = api.service
    decide_cases(service, "toy", make_toy_table(500, seed=1)[0], prefix="january")
    clock.advance(35)
    drifted_table = make_toy_table(500, seed=2)[0].with_columns(
        pl.col("risk").sqrt(),
        x3=pl.when(pl.col("x0") > -0.5).then("x3"),
        region=pl.lit("never_seen"),
    )
    decide_cases(service, "toy", drifted_table, prefix="february")
    report = run_drift(api)
    january, february = report.groups["2026-01"], report.groups["2026-02"]
    assert (january.drifted, january.scores.drifted) == ([], False)
    assert (set(february.drifted), february.scores.drifted) == ({"risk", "x3", "region"}, True)
    assert february.levels["high"].is_above(report.baseline.levels["high"])
    assert "February 2026" in report.summary and report.status == "attention"


def test_split_does_not_clear_a_recent_drift(api, clock):
    decide_cases(api.service, "toy", make_toy_table(900, seed=1)[0], prefix="january")
    clock.advance(35)
    drifted_table = make_toy_table(60, seed=2)[0].with_columns(pl.col("x0") + 1.2)
    decide_cases(api.service, "toy", drifted_table, prefix="february")
    report = run_drift(api, by="advice")
    assert (report.overall.drifted, report.status) == ([], "attention")
    assert "February 2026" in report.summary and report.next_step


def test_g_test_matches_scipy_without_sparse_bins():
    shares, counts = np.array([0.5, 0.3, 0.2]), np.array([1900, 1300, 800])
    bins = DriftBins(np.repeat(range(3), counts), shares, {ValueSet("first"): [0]})
    (shift,) = BinnedCases([bins], np.ones((4000, 1), bool), 5000).compute_shifts(np.arange(4000))
    expected = chi2_contingency([shares * 5000, counts], lambda_="log-likelihood")
    assert shift.p_value == pytest.approx(expected.pvalue)
    psi = np.sum((counts / 4000 - shares) * np.log(counts / 4000 / shares))
    assert shift.psi == pytest.approx(psi, rel=0.02)


@pytest.mark.parametrize(("bin_count", "case_count"), [(10, 30), (10, 100), (100, 150)])
def test_sparse_bins_do_not_inflate_false_positive_rate(bin_count, case_count):
    rng = np.random.default_rng(0)
    shares = rng.multinomial(5000, [1 / bin_count] * bin_count, size=2000) / 5000
    columns = [
        DriftBins(
            rng.integers(bin_count, size=case_count), baseline_shares, {ValueSet("first"): [0]}
        )
        for baseline_shares in shares
    ]
    shifts = BinnedCases(columns, np.ones((case_count, 2000), bool), 5000).compute_shifts(
        np.arange(case_count)
    )
    assert np.mean([shift.p_value < 0.05 for shift in shifts]) < 0.07


def test_the_upper_limit_covers_a_real_shift():
    rng = np.random.default_rng(0)
    baseline_shares = np.full(4, 0.25)
    current_shares = np.array([4, 3, 2, 1]) / 10
    columns = [
        DriftBins(rng.choice(4, 80, p=current_shares), baseline_shares, {ValueSet("first"): [0]})
        for _ in range(500)
    ]
    shifts = BinnedCases(columns, np.ones((80, 500), bool), 50_000).compute_shifts(np.arange(80))
    assert np.mean([shift.largest_possible >= 0.15 for shift in shifts]) > 0.93


def test_shadow_model_is_scored_from_logged_features_as_of_position(api):
    service = api.service
    registry, (table, outcome) = service.registry, make_toy_table(400, seed=3)
    register_model(registry, "toy", train_toy_model(seed=1), actor="test")
    decide_cases(service, "toy", table, outcome)
    api.call("DELETE", "/cases/c399", "admin")
    assert api.call("PUT", "/models/shadow", "admin", json={"version": "1"}).status_code == 409
    api.call("PUT", "/models/shadow", "admin", json={"version": "2"})
    report = run_drift(api)
    scores = registry.get_scorer("toy", "2").predict(table[:399])
    assert report.overall.shadow.grant_rate.value == pytest.approx(np.mean(scores < 0.25))
    assert report.overall.shadow.auc.value == pytest.approx(roc_auc_score(outcome[:399], scores))
    set_shadow(registry, "toy", None, actor="test")
    assert run_drift(api).overall.shadow is None
    promote_model(registry, "toy", "2", actor="test")
    assert run_drift(api, report.as_of) == report


def test_summary_explains_missing_cases_or_model(api):
    assert run_drift(api).summary == "There are no decisions to audit."
    decide_cases(api.service, "toy", make_toy_table(5)[0])
    assert "takes 30" in run_drift(api, by="region").remedy
    log = make_dataset(model_level=[0, 1], final_level=[1, 1])
    report = run_audit("drift", log, AUDITS["drift"].parse_query({}))
    assert "No model is active" in report.summary and report.overall.override_rate.value == 0.5
