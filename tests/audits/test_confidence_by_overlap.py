"""The `confidence-by-overlap` audit."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from statsmodels.regression.linear_model import OLS

from finalsay.errors import InvalidInput
from tests.audits.simulated_trials import BELIEVED, FEATURES, make_trial_program, simulate_trial
from tests.support.datasets import compute_audit, load_shared_dataset, make_dataset, make_program
from tests.support.prerequisites import get_shared_path

CAUSES = ",".join(BELIEVED)


def run_audit(log, **parameters):
    report = compute_audit("confidence-by-overlap", log, **parameters)
    json.dumps(report.model_dump(mode="json"), allow_nan=False)
    return report


@pytest.fixture(scope="module")
def pilot():
    return load_shared_dataset("pilot"), json.loads(
        get_shared_path("reference/pilot.json").read_text()
    )


def assert_regression(regression, expected):
    for name, coefficient in regression:
        assert coefficient.value == pytest.approx(expected[name]["value"], abs=1e-6)
        assert coefficient.independent_se == pytest.approx(
            expected[name]["independent_se"], abs=1e-6
        )


@pytest.mark.parametrize("partition", range(3))
def test_the_pilot_gives_the_reference_values(pilot, partition):
    log, reference = pilot
    expected = reference["partitions"][partition]
    figures = run_audit(log, k=expected["k"], l=expected["l"]).overall
    assert figures.effect.value == pytest.approx(expected["effect"], abs=1e-6)
    assert (figures.effect.n, figures.p_value) == (expected["n"], expected["p_value"])
    assert figures.unadjusted_p_value == expected["p_value"]
    assert figures.effect_at_low.value == pytest.approx(
        expected["regression"]["treatment"]["value"], abs=1e-6
    )
    assert figures.effect_at_high.value - figures.effect_at_low.value == pytest.approx(
        figures.effect.value
    )
    assert dict(figures.row_level) == pytest.approx(expected["row_level"], rel=0.05, abs=0.002)
    assert_regression(figures.regression, expected["regression"])
    assert_regression(figures.continuous, reference["continuous"])


def test_defaults_select_causes_and_cutoffs_and_report_the_min_p_value(pilot):
    log, reference = pilot
    report = run_audit(log)
    assert sorted(report.overall.causes) == reference["causes"]
    assert (report.overall.k, report.overall.l, report.overall.smallest_p) == (4, 2, 0.05)
    for count, rows in reference["overlap_counts"].items():
        assert sum(cell.n for cell in report.overall.table if cell.overlap == int(count)) == rows
    assert (report.target, report.overall.verdict) == ("adjustment", "overlap_matters")
    assert "matching ones raise it" in report.summary
    assert any("With 6 offices" in note and "1 time in 20" in note for note in report.notes)


def test_false_positive_rate_is_controlled_when_offices_differ():
    runs = [
        run_audit(simulate_trial(seed, rows=3000, office_slopes=0.1)).overall for seed in range(200)
    ]
    assert np.mean([run.p_value <= 0.05 for run in runs]) <= 0.08
    assert np.mean([run.effect.low <= 0 <= run.effect.high for run in runs]) >= 0.93
    assert np.mean([run.verdict != "inconclusive" for run in runs]) <= 0.05
    assert (
        np.mean([run.adjusted_effect.low <= 0 <= run.adjusted_effect.high for run in runs]) >= 0.93
    )
    assert np.mean([run.row_level.p_value <= 0.05 for run in runs]) > 0.12


@pytest.mark.parametrize(("unit", "offices"), [("office", 8), ("office", 40), ("case", 6)])
def test_a_planted_bias_is_found_whatever_the_unit(unit, offices):
    log = simulate_trial(offices=offices, rows=4000, bias=0.3, program=make_trial_program(unit))
    figures = run_audit(log).overall
    assert figures.p_value < 0.02
    assert figures.effect.is_above(0)
    assert figures.exact == (offices == 8)


def test_the_adjusted_effect_is_least_squares_within_model_and_level():
    model = np.repeat(["v1", "v2"], 900)
    log = simulate_trial(
        bias=0.2, program=make_trial_program("case"), model=model, counselor=None, office=None
    )
    figures = run_audit(log, causes=CAUSES, k=4, l=2).overall
    count = pl.col("factors").cast(pl.List(pl.String)).list.set_intersection(BELIEVED).list.len()
    table = log.rows.filter(count != 3).with_columns(high=count > 3)
    strata = table.select(pl.format("{} {}", "model", "model_level")).to_dummies().to_numpy()
    shown, high = (table[name].to_numpy()[:, None] for name in ("explains", "high"))
    design = np.hstack([shown & high, strata, strata * shown, strata * high]).astype(float)
    reference_fit = OLS(table["confidence"].to_numpy(), design).fit(cov_type="HC1")
    assert figures.adjusted_effect.value == pytest.approx(reference_fit.params[0])
    assert figures.adjusted_effect.se == pytest.approx(reference_fit.bse[0], rel=0.01)
    assert figures.adjusted_effect.p_value == figures.p_value


@pytest.mark.parametrize(
    ("share", "blind", "target"),
    [(0.6, True, "initial"), (0.4, True, "adjustment"), (1, False, "adjustment")],
)
def test_causes_come_from_first_judgements_where_most_rows_have_a_blind_one(share, blind, target):
    levels = simulate_trial().rows["final_level"].to_numpy()
    log = simulate_trial(
        initial_level=np.where(np.arange(1800) < share * 1800, levels, np.nan), blind=blind
    )
    assert run_audit(log).target == target
    assert run_audit(log, target="final").target == "final"
    assert run_audit(log, direction="up").target == "adjustment"


def test_arms_that_never_shared_a_model_have_no_adjusted_effect():
    figures = run_audit(simulate_trial(bias=0.5, model=simulate_trial().rows["arm"])).overall
    assert figures.effect.is_above(0)
    assert (figures.adjusted_effect.value, figures.verdict) == (None, "inconclusive")


@pytest.mark.parametrize("causes", [None, CAUSES])
def test_a_log_of_grants_alone_gives_no_causes_and_no_verdict(causes):
    log = simulate_trial(bias=0.5, program=make_trial_program(observed="granted"), truncated=True)
    report, fitted = run_audit(log, causes=causes), compute_audit("strong-causes", log)
    assert (report.overall.verdict, report.overall.effect.value) == ("inconclusive", None)
    assert fitted.overall.causes == []
    assert all("holds only grants" in audit_report.summary for audit_report in (report, fitted))


def test_cutoffs_are_independent_of_confidence():
    cutoffs = {
        (figures.k, figures.l)
        for figures in (run_audit(simulate_trial(bias=bias)).overall for bias in (-1, 0, 1))
    }
    assert cutoffs == {(4, 2)}


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
@pytest.mark.parametrize("causes", [None, CAUSES])
def test_with_a_direction_a_factor_counts_only_on_its_causes_side(direction, sign, causes):
    log = simulate_trial(rows=6000)
    values = log.features(log.rows["position"], BELIEVED)
    table = log.rows.with_columns(
        overlap=pl.sum_horizontal(
            pl.col("factors").cast(pl.List(pl.String)).list.contains(column.name)
            & (sign * (column - column.mean()) > 0)
            for column in values
        )
    ).filter((pl.col("final_level") - pl.col("model_level")).sign() == sign)
    design = table.select(1, "explains", "overlap", both=pl.col("explains") * pl.col("overlap"))
    reference_fit = OLS(table["confidence"].to_numpy(), design.cast(pl.Float64).to_numpy())
    report = run_audit(log, direction=direction, causes=causes)
    assert report.n == table.height == 6000 - report.excluded["other_direction"]
    coefficients = [coefficient.value for _, coefficient in report.overall.continuous]
    assert coefficients == pytest.approx(list(reference_fit.fit().params))


def test_without_a_control_arm_there_is_a_table_and_no_effect():
    report = run_audit(simulate_trial(program=make_trial_program(experiment=None), arm="default"))
    assert [cell.overlap for cell in report.overall.table] == list(range(7))
    assert (report.overall.effect.value, report.overall.p_value) == (None, None)
    assert "cannot tell" in report.summary
    assert "no control arm" in report.summary


def test_an_arm_without_advice_is_a_control_only_when_named():
    arms = simulate_trial().rows["arm"].replace("control", "unaided")
    assert run_audit(simulate_trial(arm=arms)).overall.effect.value is None
    assert run_audit(simulate_trial(arm=arms), control="unaided").overall.effect.value is not None


def test_swapping_the_arms_negates_the_effect():
    log = simulate_trial(bias=0.3)
    swapped = run_audit(log, treated="control", control="explained")
    assert swapped.overall.effect.value == pytest.approx(-run_audit(log).overall.effect.value)
    assert swapped.overall.p_value == 1
    assert "less confidence" in swapped.summary


@pytest.mark.parametrize(("offices", "smallest"), [(2, 1 / 2), (4, 1 / 6)])
def test_too_few_offices_are_inconclusive_for_any_effect_size(offices, smallest):
    report = run_audit(simulate_trial(offices=offices, bias=0.6))
    assert report.overall.smallest_p == pytest.approx(smallest)
    assert (report.overall.effect.low is None) == (offices == 2)
    assert "too few offices" in report.summary


def test_offices_in_both_arms_or_not_on_record_give_no_p_value():
    mixed = run_audit(simulate_trial(arm=["control", "explained"] * 900)).overall
    unnamed = run_audit(simulate_trial(office=None)).overall
    assert (mixed.p_value, unnamed.p_value) == (None, None)
    assert "both arms" in mixed.reason
    assert "names its office" in unnamed.reason


def test_rows_left_out_are_counted():
    all_rows = simulate_trial().rows
    log = simulate_trial(
        confidence=all_rows["confidence"].clone().scatter(range(5), None),
        factors=[
            None if 5 <= row < 12 else factors
            for row, factors in enumerate(all_rows["factors"].to_list())
        ],
        erased=np.arange(1800) == 20,
    )
    report = run_audit(log)
    exclusion_counts = {cause: count for cause, count in report.excluded.items() if count}
    assert exclusion_counts == {"no_confidence": 5, "no_factors": 7, "erased": 1}
    assert report.n == sum(cell.n for cell in report.overall.table) == 1787


@pytest.mark.parametrize("causes", [None, CAUSES])
@pytest.mark.parametrize("direction", [None, "up"])
@pytest.mark.parametrize("rows", [0, 1, 4, 12, 40])
def test_very_few_rows_give_a_reason_and_no_verdict(rows, direction, causes):
    log = simulate_trial(rows=rows) if rows else make_dataset(make_trial_program())
    report = run_audit(log, direction=direction, causes=causes, by="office")
    assert report.overall.p_value is not None or report.overall.reason
    assert report.overall.verdict == "inconclusive"


def test_constant_confidence_gives_a_p_value_of_one():
    figures = run_audit(simulate_trial(confidence=4)).overall
    assert (figures.p_value, figures.row_level.p_value) == (1, 1)


def test_groups_share_the_causes_and_small_ones_are_withheld():
    sexes = ["x", "y"] * 5 + ["f", "m"] * 900
    log = simulate_trial(
        rows=1810, bias=0.5, program=make_trial_program(groups=["sex"]), groups={"sex": sexes}
    )
    report = run_audit(log, by="sex")
    assert report.groups["f"].causes == report.overall.causes
    assert report.groups["f"].p_value == pytest.approx(0.1)
    assert report.groups["x"].suppressed
    assert report.groups["x"].table == []


def test_given_causes_need_no_features():
    log = simulate_trial(program=make_trial_program(features={}))
    assert run_audit(log, causes=CAUSES).overall.effect.value is not None
    assert "causes=" in run_audit(log).remedy


def test_a_fit_is_made_once_for_both_audits():
    log = simulate_trial()
    fitted = compute_audit("strong-causes", log, target="adjustment").overall.causes
    causes = [cause.feature for cause in fitted]
    unreadable = replace(log, features=None)
    assert run_audit(unreadable).overall.causes == causes


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"causes": "x1,xx2"}, "Did you mean 'x2'"),
        ({"causes": " , "}, "must name"),
        ({"k": 2, "l": 2}, "l must be below k"),
        ({"k": 7}, "^k must"),
        ({"treated": "explain"}, "Did you mean 'explained'"),
        ({"treated": "control", "control": "control"}, "different arms"),
        ({"causes": FEATURES[0], "lambda": 0.1}, "either"),
        ({"direction": "up", "target": "final"}, "must be adjustment"),
        ({"lambda": "nan"}, "^lambda must"),
    ],
)
def test_invalid_parameter_is_named_in_the_error(parameters, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        run_audit(simulate_trial(), **parameters)


def test_decision_effect_recovers_planted_following():
    rng, count = np.random.default_rng(0), 12_000
    office, is_high = rng.integers(12, size=count), rng.random(count) < 0.5
    is_explained = office % 2 == 0
    follows = rng.random(count) < 0.6 + 0.1 * is_high + 0.2 * is_high * is_explained
    arms = {"control": {"explain": False}, "explained": {}}
    dataset = make_dataset(
        make_program(experiment={"unit": "office", "arms": arms}),
        office=office.astype(str),
        arm=np.where(is_explained, "explained", "control"),
        factors=pl.Series([["other"], ["believed"]]).gather(is_high.astype(int)),
        model_level=1,
        final_level=follows.astype(int),
        confidence=rng.integers(1, 6, count),
    )
    effect = run_audit(dataset, causes="believed").overall.decision_effect
    assert effect.value == pytest.approx(0.2, abs=0.04)
    assert effect.is_above(0)
