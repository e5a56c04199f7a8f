"""The whole report on random agencies, and the faults that combined hazards expose."""

from itertools import count, islice

import numpy as np
import pytest
from scipy.stats import binom

from tests.audits.planted.agency import Agency
from tests.audits.planted.harness import MAX_FALSE_RATE, MAX_MISS_RATE
from tests.audits.planted.random_agency import EFFECTS, RandomAgency
from tests.audits.planted.whole_report import evaluate_report
from tests.support.datasets import compute_audit


def find_seeds(effect, seed_count):
    """Return the first `seed_count` seeds whose agency has `effect`."""
    return islice((seed for seed in count() if RandomAgency(seed).effect == effect), seed_count)


def build_agency(effect, *hazards):
    """Return an agency with `effect` whose log has `hazards`, among others."""
    agencies = map(RandomAgency, find_seeds(effect, 1000))
    return next(agency for agency in agencies if agency.hazards >= set(hazards))


@pytest.mark.parametrize("per_effect", [1, pytest.param(20, marks=pytest.mark.long)])
def test_whole_report_meets_the_standard(per_effect):
    seeds = [*find_seeds(None, len(EFFECTS) * per_effect)]
    seeds += [seed for effect in EFFECTS for seed in find_seeds(effect, per_effect)]
    evaluations = list(map(evaluate_report, seeds))
    details = "\n".join(evaluation.describe_errors() for evaluation in evaluations)
    false_count = sum(bool(evaluation.false_verdicts) for evaluation in evaluations)
    missed_count = sum(bool(evaluation.missed_verdicts) for evaluation in evaluations)
    assert false_count <= binom.ppf(0.95, len(seeds), MAX_FALSE_RATE), details
    assert missed_count <= binom.ppf(0.9, len(EFFECTS) * per_effect, MAX_MISS_RATE), details


def test_missing_scores_do_not_make_a_model_input_a_driver():
    report = compute_audit("drivers", build_agency(None, "missing_scores").build_log())
    assert report.status != "attention"


def test_biased_model_is_found_among_its_grants_where_denials_hide_outcomes():
    log = build_agency("biased_model", "hidden_outcomes").build_log()
    report = compute_audit("fairness", log, by="group", reference="a")
    assert "understates the risk of people with group “b”" in report.summary


@pytest.mark.parametrize("audit", ["overrides", "reliance"])
@pytest.mark.parametrize("query", [{}, {"office": "0"}])
def test_office_that_almost_always_follows_needs_attention(audit, query):
    agency = Agency(0, 8000)
    office = agency.counselor % 6
    follow_rate = np.where(office == 0, 0.9, 0.5)
    agency.add_initial_judgements(follow_rate, follow_rate).record_outcomes(0, 0)
    report = compute_audit(audit, agency.set_columns(office=office).build_log(), **query)
    assert report.status == "attention"
    assert ("in the rest of the program" if query else "in office 0") in report.summary
