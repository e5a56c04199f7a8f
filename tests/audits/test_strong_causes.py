"""The `strong-causes` audit."""

import json

import numpy as np
import pytest

from finalsay.audits.core.flatten import flatten_report
from tests.audits.simulated_trials import BELIEVED, FEATURES, make_trial_program, simulate_trial
from tests.support.datasets import compute_audit, load_shared_dataset, make_dataset, make_program
from tests.support.prerequisites import get_shared_path


def run_audit(log, **parameters):
    return compute_audit("strong-causes", log, **parameters)


def list_cause_features(report):
    return sorted(cause.feature for cause in report.overall.causes)


@pytest.fixture(scope="module")
def pilot():
    return load_shared_dataset("pilot"), json.loads(
        get_shared_path("reference/pilot.json").read_text()
    )["causes"]


@pytest.mark.parametrize("target", ["final", "adjustment"])
def test_the_pilots_seven_planted_causes_are_found(pilot, target):
    log, planted = pilot
    report = run_audit(log, target=target)
    assert list_cause_features(report) == planted
    assert all(cause.beyond_chance for cause in report.overall.causes)


def test_unconditional_fit_mistakes_model_features_for_causes(pilot):
    log, planted = pilot
    assert set(list_cause_features(run_audit(log, target="adjustment", condition=False))) - set(
        planted
    )


def test_a_fixed_penalty_gives_coefficients_on_the_columns_own_scale(pilot):
    figures = run_audit(pilot[0], target="adjustment", **{"lambda": 0.02}).model_dump()["overall"]
    cause_by_feature = {cause["feature"]: cause for cause in figures["causes"]}
    assert (figures["lambda"], len(cause_by_feature)) == (0.02, 8)
    assert cause_by_feature["b17"]["coefficients"]["up"]["value"] == pytest.approx(
        1.05061, abs=1e-3
    )
    assert (cause_by_feature["b17"]["up"], cause_by_feature["b17"]["down"]) == ("true", "false")
    assert cause_by_feature["n08"]["up"].startswith("above the mean")


@pytest.mark.parametrize("grants", ["low", "high"])
def test_policy_restrictions_are_not_mistaken_for_causes(grants):
    rng = np.random.default_rng(0)
    model_feature, town = rng.normal(size=4000), rng.choice(["a", "b", "c"], 4000)
    model = (model_feature > 0).astype(int)
    granted = int(grants == "high")
    final = np.where(rng.random(4000) < np.where(town == "b", 0.5, 0.1), granted, model)
    exceptions = np.flatnonzero(model == granted)[:3]
    final[exceptions] = 1 - granted
    kinds = {"theirs": {"type": "number"}, "town": {"type": "category"}}
    log = make_dataset(
        make_program(overrides="denials_only", grants=[grants], features=kinds),
        features={"theirs": model_feature, "town": town},
        model_level=model,
        final_level=final,
    )
    report = run_audit(log, target="adjustment")
    town, model_feature = report.overall.causes
    allowed, forbidden = ("up", "down") if granted else ("down", "up")
    assert (town.column, getattr(town, allowed), getattr(town, forbidden)) == ("town=b", "b", None)
    assert town.coefficients[forbidden].value is None
    assert (town.beyond_chance, model_feature.beyond_chance) == (True, False)
    assert report.excluded["against_policy"] == 3


@pytest.mark.parametrize(
    ("up", "down", "sides", "expected_text"),
    [
        (0.3, 0.3, (None, None, "true"), "in both directions, when “has a debt” is “yes”."),
        (0.3, 0.03, ("true", "false", None), "lower the model's level more often when it is “no”."),
    ],
)
def test_one_side_is_never_given_for_both_directions(up, down, sides, expected_text):
    rng = np.random.default_rng(0)
    debt, uniform = rng.random(3000) < 0.5, rng.random(3000)
    move = (uniform < np.where(debt, up, 0.1)) * 1 - (uniform > 1 - np.where(debt, down, 0.1))
    program = make_trial_program(features={"debt": {"type": "boolean", "label": "Has a debt"}})
    log = make_dataset(program, features={"debt": debt}, model_level=1, final_level=1 + move)
    (cause,) = run_audit(log, target="adjustment").overall.causes
    assert (cause.up, cause.down, cause.either) == sides
    assert cause.reading.endswith(expected_text)


def test_first_judgements_made_after_the_advice_are_not_fitted():
    blind = np.arange(1800) < 1000
    log = simulate_trial(
        initial_level=simulate_trial().rows["final_level"], final_level=1, blind=blind
    )
    report = run_audit(log, target="initial")
    assert (report.n, report.excluded["not_blind"]) == (1000, 800)
    assert list_cause_features(report) == BELIEVED


@pytest.mark.parametrize("sharing", [0, 0.5, 1])
def test_the_fit_says_what_share_of_their_beliefs_counselors_have_in_common(sharing):
    rng, counselor_ids = np.random.default_rng(0), np.arange(12_000) % 40
    values = rng.normal(size=(len(counselor_ids), len(FEATURES)))
    own = values[np.arange(len(counselor_ids)), 1 + counselor_ids % 10] * np.where(
        counselor_ids < 20, 1, -1
    )
    view = (
        sharing**0.5 * values[:, 0]
        + (1 - sharing) ** 0.5 * own
        + rng.normal(size=len(counselor_ids))
    )
    features = dict(zip(FEATURES, values.T, strict=True))
    log = make_dataset(
        make_trial_program(), features=features, counselor=counselor_ids, final_level=view > 0
    )
    assert run_audit(log).overall.fit.shared.value == pytest.approx(sharing, abs=0.05)


def test_random_levels_give_no_significant_cause():
    log = simulate_trial(final_level=np.random.default_rng(1).integers(3, size=1800))
    assert "cannot tell" in run_audit(log).summary


def test_sparsity_counts_columns_for_the_model_all_counselors_and_each():
    names = simulate_trial().rows["counselor"].clone().scatter(range(3), "new")
    report = run_audit(simulate_trial(counselor=names), target="adjustment", sparsity=True)
    sparsity = report.overall.sparsity
    assert sparsity.model.columns == sparsity.columns_offered == 14
    assert len(BELIEVED) <= sparsity.all_counselors.columns <= 14
    assert sparsity.median_counselor <= sparsity.all_counselors.columns
    assert (sparsity.counselors["new"].columns, sparsity.counselors["new"].n) == (None, 3)
    assert "fewer rows" in report.summary


@pytest.mark.parametrize("target", ["final", "adjustment"])
@pytest.mark.parametrize(
    "log",
    [
        make_dataset(make_trial_program()),
        simulate_trial(rows=5),
        simulate_trial(rows=200, final_level=1, model_level=1),
        simulate_trial(rows=200, features={}),
        simulate_trial(rows=200, features={"x0": 1.0}),
        simulate_trial(rows=200, program=make_trial_program(features={})),
    ],
    ids=["empty", "few", "one class", "no values", "constant", "no features"],
)
def test_with_nothing_to_fit_there_is_a_reason_and_no_cause(log, target):
    report = run_audit(log, target=target, sparsity=True, by="arm")
    assert report.overall.causes == []
    assert report.overall.reason
    assert report.n + sum(report.excluded.values()) == log.rows.height


def test_tables_name_the_penalty_as_the_json_does():
    lines = flatten_report(run_audit(simulate_trial(), **{"lambda": 0.05}))
    assert {line.figure: line.content for line in lines}["lambda"] == 0.05


def test_filters_and_groups_get_fits_of_their_own():
    log = simulate_trial()
    filtered = run_audit(log, office="o1").overall
    assert run_audit(log, by="office").groups["o1"] == filtered != run_audit(log).overall
