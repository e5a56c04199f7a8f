"""Interval coverage and bounds in seeded simulations with heterogeneous counselors."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from finalsay.audits.core.flatten import flatten_report
from finalsay.schemas.estimates import Estimate
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import estimate_rate
from tests.support.datasets import compute_audit, make_dataset, make_program, simulate_columns

for_each_granted_level = pytest.mark.parametrize("grants", ["low", "high"])
LONG_RUN_COUNT = 2000
for_short_and_long_runs = pytest.mark.parametrize(
    "run_count", [100, pytest.param(LONG_RUN_COUNT, marks=pytest.mark.long)]
)
OFFICE_EXPERIMENT = {"unit": "office", "arms": {"a": {}, "b": {}}}


def collect_estimates(log, *names):
    return {
        f"{name}.{line.figure}": line.content
        for name in names
        for line in flatten_report(compute_audit(name, log))
        if isinstance(line.content, Estimate) and "[" not in line.figure
    }


def assert_covered(hits, run_count):
    """Assert 93% mean coverage, and per figure too, less two standard errors in a short run."""
    coverage_by_name = {name: np.mean(figure_hits) for name, figure_hits in hits.items()}
    assert np.mean(list(coverage_by_name.values())) >= 0.93
    floor = 0.93 if run_count == LONG_RUN_COUNT else 0.93 - 2 * np.sqrt(0.93 * 0.07 / run_count)
    assert not {name: share for name, share in coverage_by_name.items() if share < floor}


def simulate_coverage(program, run_count, names, **simulation_options):
    """Return, for each figure and run, whether the interval contained the true value."""
    observed_program = make_program()
    truth = collect_estimates(
        make_dataset(observed_program, **simulate_columns(observed_program, 10**6, 40_000, 6)),
        *names,
    )
    hits = defaultdict(list)
    for seed in range(run_count):
        log = make_dataset(program, **simulate_columns(program, seed, **simulation_options))
        for name, actual in collect_estimates(log, *names).items():
            # The equalising threshold is taken as fixed, and coverage is a fact about the program.
            comparable = "equalized" not in name and "label_coverage" not in name
            if comparable and actual.low is not None and truth[name].value is not None:
                hits[name].append(actual.low <= truth[name].value <= actual.high)
    return hits


@for_short_and_long_runs
@pytest.mark.parametrize("cases", [None, 300])
def test_intervals_cover_the_truth(run_count, cases):
    names = ["reliance", "performance", "overrides", "timing", "consistency"]
    assert_covered(
        simulate_coverage(make_program(), run_count, names, counselors=30, cases=cases), run_count
    )


@pytest.mark.parametrize("rare", [True, False])
def test_intervals_cover_a_rate_that_a_few_counselors_account_for(rare):
    rng, counselor = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    clusters = Clusters.from_labels(counselor)

    def draw_rates(count):
        return expit((-3 if rare else 3) + 1.5 * rng.normal(size=count))

    truth = draw_rates(10**6).mean()
    results = [
        estimate_rate(rng.random(len(counselor)) < draw_rates(20)[counselor], clusters)
        for _ in range(LONG_RUN_COUNT)
    ]
    assert np.mean([estimate.low <= truth <= estimate.high for estimate in results]) >= 0.93


@for_short_and_long_runs
def test_lottery_weighted_intervals_cover_the_truth(run_count):
    program, names = make_program("granted"), ["reliance", "performance"]
    assert_covered(
        simulate_coverage(program, run_count, names, counselors=40, each=100, lottery=0.05),
        run_count,
    )


@for_short_and_long_runs
def test_arm_contrasts_cover_zero_with_three_offices_an_arm(run_count):
    program, hits = make_program(experiment=OFFICE_EXPERIMENT), defaultdict(list)
    for seed in range(run_count):
        follow_rates = np.random.default_rng([seed, 1]).uniform(0.2, 0.6, 6)
        columns = simulate_columns(
            program, seed, 24, follow=lambda counselor, by=follow_rates: by[counselor % 6]
        )
        office = columns["counselor"].cast(pl.Int32) % 6
        arm = (office % 2).replace_strict({0: "a", 1: "b"})
        log = make_dataset(program, office=office, arm=arm, **columns)
        for name, actual in collect_estimates(log, "arms").items():
            hits[name].append(actual.low <= 0 <= actual.high)
    assert_covered(hits, run_count)


@for_short_and_long_runs
def test_false_positive_rate_of_group_gaps_is_controlled(run_count):
    program, hits = make_program(groups=["sex"]), defaultdict(list)
    for seed in range(run_count):
        columns = simulate_columns(program, seed, cases=600)
        log = make_dataset(program, groups={"sex": columns["case"] % 2}, **columns)
        for line in flatten_report(compute_audit("fairness", log, by="sex", reference="0")):
            if line.group == "1" and line.figure.endswith(("_gap", "_bias")):
                hits[line.figure].append(not line.content.significant)
            elif line.group == "1" and line.figure.endswith("chi_squared.p_value"):
                hits[line.figure].append(line.content >= 0.05)
    assert_covered(hits, run_count)


@for_short_and_long_runs
def test_false_positive_rate_of_override_prediction_is_controlled(run_count):
    program = make_program(features={f"x{i}": {"type": "number"} for i in range(10)})
    hits = defaultdict(list)
    for seed in range(run_count):
        columns, rng = simulate_columns(program, seed), np.random.default_rng([seed, 1])
        features = {name: rng.normal(size=len(columns["case"])) for name in program.features}
        actual = compute_audit(
            "overrides", make_dataset(program, features=features, **columns)
        ).overall
        hits["auc"].append(not actual.override_auc.is_above(0.5))
        hits["features"].append(not actual.override_features)
    assert_covered(hits, run_count)


@for_each_granted_level
@pytest.mark.parametrize("observed", ["granted", "denied"])
@pytest.mark.parametrize("overrides", ["any", "denials_only"])
def test_bounds_always_contain_the_true_value(grants, observed, overrides):
    hidden_program, observed_program = (
        make_program(visibility, overrides, grants=[grants]) for visibility in (observed, "always")
    )
    for seed in range(8):
        columns = simulate_columns(hidden_program, seed, 10, 20)
        truth = collect_estimates(
            make_dataset(observed_program, **columns), "reliance", "performance"
        )
        # Outcomes that never arrive must not tilt the bounds either.
        lost = np.random.default_rng(seed).random(len(columns["case"])) < 0.2
        columns["outcome"] = np.where(lost, None, columns["outcome"])
        bounded = collect_estimates(
            make_dataset(hidden_program, **columns), "reliance", "performance"
        )
        assert bounded["performance.final.accuracy"].value is None
        for name, estimate in bounded.items():
            if estimate.bounds and truth[name].value is not None:
                assert estimate.bounds[0] - 1e-9 <= truth[name].value <= estimate.bounds[1] + 1e-9


@for_each_granted_level
@pytest.mark.parametrize("observed", ["granted", "denied"])
def test_arm_contrasts_under_hidden_outcomes_match_those_with_all_seen(grants, observed):
    def compute_contrast(observed):
        program = make_program(
            observed, grants=[grants], experiment=OFFICE_EXPERIMENT | {"unit": "case"}
        )
        columns = simulate_columns(program, 0, 100, 600)
        treated = columns["case"] % 2 == 1
        cured = treated & (np.random.default_rng(1).random(len(treated)) < 0.4)
        columns["final_level"] = np.where(cured, columns["outcome"], columns["final_level"])
        log = make_dataset(program, arm=np.where(treated, "b", "a"), **columns)
        return compute_audit("arms", log).groups["b"]

    hidden, seen = compute_contrast(observed), compute_contrast("always")
    for name in ("false_negative_share", "false_positive_share", "loss"):
        assert getattr(hidden, name).is_below(0)
        assert getattr(hidden, name).value == pytest.approx(getattr(seen, name).value, abs=0.012)
    assert hidden.accuracy.is_above(0)


@for_each_granted_level
def test_forced_agreement_moves_neither_rair_nor_rsr(grants):
    program = make_program(overrides="denials_only", grants=[grants])
    columns = simulate_columns(program)
    free = np.flatnonzero(columns["model_level"] == program.grants_low)
    all_rows_report = compute_audit("reliance", make_dataset(program, **columns))
    free_rows_report = compute_audit(
        "reliance",
        make_dataset(program, **{name: values[free] for name, values in columns.items()}),
    )
    assert all_rows_report.scope == "model_denials"
    assert all_rows_report.excluded["not_free_to_choose"] == len(columns["case"]) - len(free)
    assert all_rows_report.overall.rair.value == free_rows_report.overall.rair.value
    assert all_rows_report.overall.rsr.value == free_rows_report.overall.rsr.value


@for_each_granted_level
def test_a_three_percent_lottery_recovers_the_population_auc(grants):
    hidden_program, observed_program = (
        make_program(observed, grants=[grants]) for observed in ("granted", "always")
    )
    errors = []
    for seed in range(12):
        columns = simulate_columns(hidden_program, seed, 50, 200, lottery=0.03)
        actual, truth = (
            compute_audit("performance", make_dataset(program, **columns)).overall.model.auc
            for program in (hidden_program, observed_program)
        )
        errors.append(actual.value - truth.value)
    assert abs(np.mean(errors)) < 0.015
    assert np.mean(np.abs(errors)) < 0.03
