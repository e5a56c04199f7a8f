"""The rules that apply to every audit, and edge cases."""

import json
from datetime import timedelta

import numpy as np
import pytest

from finalsay.audits.core.flatten import flatten_report
from finalsay.errors import InvalidInput
from finalsay.schemas.estimates import Estimate
from tests.support.datasets import NOW, compute_audit, make_dataset, make_program, simulate_columns

AUDIT_NAMES = "overrides reliance performance consistency timing fairness arms drivers".split()  # noqa: SIM905
PROGRAM_KEYS = {
    "groups": ["sex"],
    "features": {"age": {"type": "number"}, "town": {"type": "category"}},
    "experiment": {"unit": "counselor", "arms": {"a": {}, "b": {}}},
}
DEGENERATE_LOGS = {
    "empty": lambda columns: {name: values[:0] for name, values in columns.items()},
    "one row": lambda columns: {name: values[:1] for name, values in columns.items()},
    "no disagreements": lambda columns: (
        columns | dict.fromkeys(["initial_level", "final_level"], columns["model_level"])
    ),
    "one counselor": lambda columns: columns | {"counselor": "k"},
    "no counselor": lambda columns: columns | {"counselor": None},
    "one case": lambda columns: columns | {"case": 0},
    "one outcome class": lambda columns: columns | {"outcome": False},
    "no outcomes": lambda columns: columns | {"outcome": None},
    "constant scores": lambda columns: (
        columns | {"model_probability": 1.0, "final_probability": 0.0}
    ),
    "no model": lambda columns: columns | {"model_level": None, "model_probability": None},
    "levels alone": lambda columns: {
        name: columns[name] for name in ("model_level", "final_level")
    },
    "undecided": lambda columns: columns | {"final_level": None, "dissent": columns["outcome"]},
    "erased": lambda columns: columns | {"erased": columns["outcome"]},
}


def make_degenerate_log(kind, observed):
    program = make_program(observed, **PROGRAM_KEYS)
    columns = simulate_columns(program, 0, 4, 60, lottery=0.3)
    columns["arm"] = np.where(columns["counselor"].is_in(["0", "1"]).to_numpy(), "a", "b")
    columns = DEGENERATE_LOGS[kind](columns)
    row = np.arange(max(len(values) for values in columns.values() if hasattr(values, "shape")))
    sex = np.where(row % 10 == 0, None, np.where(row % 3, "f", "m"))
    features = {"age": np.where(row % 7, row, np.nan), "town": row % 4}
    return make_dataset(program, groups={"sex": sex}, features=features, **columns)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("observed", ["always", "granted"])
@pytest.mark.parametrize("kind", DEGENERATE_LOGS)
def test_degenerate_logs_give_nulls_with_reasons_and_consistent_counts(kind, observed):
    log = make_degenerate_log(kind, observed)
    other = ["counselor", "month", "experience", "advice"][list(DEGENERATE_LOGS).index(kind) % 4]
    for name in AUDIT_NAMES:
        for by in ("sex", other):
            report = compute_audit(name, log, by=by)
            json.dumps(report.model_dump(), allow_nan=False)
            assert report.summary.count(". ") <= 4
            assert report.n + sum(report.excluded.values()) == log.rows.height
            assert sum(group.n for group in report.groups.values()) == report.n
            for content in (line.content for line in flatten_report(report)):
                if isinstance(content, Estimate) and None in (content.value, content.low):
                    assert content.reason
                elif isinstance(content, Estimate):
                    assert content.n
                    assert content.low <= content.value <= content.high


def test_a_missing_value_is_a_group_and_a_small_one_is_withheld():
    sex = ["f"] * 40 + ["x"] * 9 + [None] * 11
    log = make_dataset(
        make_program(**PROGRAM_KEYS),
        groups={"sex": sex},
        model_level=1,
        final_level=0,
        outcome=True,
    )
    for name in ("overrides", "fairness", "performance"):
        report = compute_audit(name, log, by="sex")
        assert {key: group.n for key, group in report.groups.items()} == {
            "f": 40,
            "x": 9,
            "(missing)": 11,
        }
        for line in flatten_report(report):
            if line.group == "x" and line.figure not in ("n", "suppressed"):
                assert getattr(line.content, "value", line.content) is None


@pytest.mark.parametrize(
    ("small", "suppressed"), [("x" * 9, "mx"), ("xxxyyy", "mxy"), ("xxxxxyyyyy", "xy"), ("", "")]
)
def test_complementary_suppression_prevents_disclosure_by_subtraction(small, suppressed):
    sex = ["f"] * 30 + ["m"] * 20 + list(small)
    columns = {"model_level": 1, "final_level": 0, "final_probability": 0.2, "outcome": True}
    log = make_dataset(make_program(**PROGRAM_KEYS), groups={"sex": sex}, **columns)
    for name in set(AUDIT_NAMES) - {"arms", "fairness"}:
        groups = compute_audit(name, log, by="sex").groups
        assert "".join(key for key, group in groups.items() if group.suppressed) == suppressed, name


@pytest.mark.parametrize("grants", ["low", "high"])
@pytest.mark.parametrize("affected", [True, False])
def test_a_note_says_that_the_decision_may_change_the_outcome(grants, affected):
    outcome = {"observed": "always", "affected_by_decision": affected}
    program = make_program(grants=[grants], outcome=outcome, **PROGRAM_KEYS)
    columns = simulate_columns(program)
    arm = np.where(columns["counselor"].cast(int).to_numpy() % 2, "a", "b")
    log = make_dataset(program, groups={"sex": columns["case"] % 2}, arm=arm, **columns)
    for name in ("reliance", "performance", "fairness", "arms", "timing"):
        assert (
            sum("own effect" in note for note in compute_audit(name, log, by="sex").notes)
            == affected
        )


def test_influence_needs_probabilities_and_no_initial_level():
    probabilities = {
        "model_probability": [0.8],
        "initial_probability": 0.4,
        "final_probability": 0.5,
    }
    actual = compute_audit(
        "reliance", make_dataset(model_level=1, final_level=0, **probabilities)
    ).overall
    assert (actual.influence.value, actual.rair.value) == (pytest.approx(0.25), None)


def test_an_outcome_not_yet_due_is_left_out_even_if_it_has_arrived():
    decided = [NOW - timedelta(days=days) for days in (30, 29)] + [None]
    log = make_dataset(
        make_program(horizon_days=30),
        decided_at=decided,
        model_level=0,
        final_level=0,
        outcome=[False, True, False],
    )
    report = compute_audit("performance", log)
    assert (report.n, report.excluded["outcome_not_due"]) == (2, 1)
    assert report.overall.final.accuracy.value == 1


def test_filters_select_rows_and_count_exclusions():
    decided = [NOW - timedelta(days=days) for days in (40, 5, 4, 0)] + [None]
    log = make_dataset(decided_at=decided, seconds=[9, 9, 1, 9, 9], model_level=0, final_level=0)
    report = compute_audit("overrides", log, since="2025-12-01", until="2026-01-01", min_seconds=2)
    assert (report.n, report.excluded["undated"], report.excluded["too_fast"]) == (1, 1, 1)
    assert list(compute_audit("overrides", log, by="month").groups) == [
        "2025-11",
        "2025-12",
        "2026-01",
        "(missing)",
    ]


def test_a_dissent_counts_while_its_case_is_undecided():
    log = make_dataset(model_level=0, final_level=[0, 0, 0, None, None], dissent=[0, 0, 1, 1, 0])
    report = compute_audit("overrides", log)
    assert (report.n, report.excluded["undecided"]) == (3, 2)
    assert report.overall.dissent_rate.value == 0.5


def test_fewer_than_twenty_lottery_labels_or_a_denial_without_a_lottery_keep_bounds():
    def estimate_final_accuracy(winner_count, no_lottery_count):
        row = np.arange(400)
        log = make_dataset(
            make_program("granted"),
            model_level=1,
            final_level=1,
            outcome=row % 2 == 0,
            lottery_won=row < winner_count,
            lottery_rate=np.where(row < 400 - no_lottery_count, 0.05, 0),
        )
        return compute_audit("performance", log).overall.final.accuracy

    assert estimate_final_accuracy(19, 0).bounds == pytest.approx((10 / 400, 391 / 400))
    assert (estimate_final_accuracy(20, 0).value, estimate_final_accuracy(20, 0).bounds) == (
        pytest.approx(0.5),
        None,
    )
    assert estimate_final_accuracy(20, 100).bounds == pytest.approx((0.4, 0.6))


def test_whether_overrides_helped_is_known_when_they_only_grant():
    hidden_program, observed_program = (
        make_program(observed, "denials_only", thresholds=[0.3])
        for observed in ("granted", "always")
    )
    columns = simulate_columns(hidden_program)
    actual, truth = (
        compute_audit("performance", make_dataset(program, **columns)).overall
        for program in (hidden_program, observed_program)
    )
    assert actual.loss_difference.value == pytest.approx(
        truth.final.loss.value - truth.model.loss.value
    )


def test_planted_bias_is_detected_by_overrides_fairness_and_drivers():
    rng, row_count = np.random.default_rng(0), 6000
    age, favoured = rng.normal(size=row_count), rng.random(row_count) < 0.5
    advice = age + rng.normal(size=row_count) > 0
    final = np.where(rng.random(row_count) < np.where(advice & favoured, 0.4, 0.1), ~advice, advice)
    log = make_dataset(
        make_program(**PROGRAM_KEYS),
        groups={"sex": np.where(favoured, "m", "f")},
        features={"age": age},
        model_level=advice,
        final_level=final,
    )
    overrides = compute_audit("overrides", log).overall
    assert overrides.override_auc.is_above(0.6)
    assert [driver.feature for driver in overrides.override_features] == ["sex"]
    gaps = compute_audit("fairness", log, by="sex").groups["m"]
    assert (gaps.down_gap.is_above(0.1), gaps.up_gap.significant) == (True, False)
    drivers = compute_audit("drivers", log, features="age,sex").overall.drivers
    assert [driver.model.significant for driver in drivers] == [True, False]
    assert [driver.beyond_model.significant for driver in drivers] == [False, True]


def test_only_counselors_who_both_rush_and_never_override_are_named():
    log = make_dataset(
        counselor=np.repeat(["stamp", "quick", "slow"], 12),
        seconds=np.repeat([2, 2, 60], 12),
        model_level=0,
        final_level=np.arange(36) == 13,
    )
    assert [
        entry.counselor for entry in compute_audit("timing", log).overall.rushing_counselors
    ] == ["stamp"]


def test_an_arm_with_one_unit_gives_no_contrast():
    counselor = np.arange(90) % 3
    arm = np.where(counselor, "a", "b")
    log = make_dataset(
        make_program(**PROGRAM_KEYS),
        counselor=counselor,
        arm=arm,
        model_level=0,
        final_level=counselor == 0,
    )
    contrast = compute_audit("arms", log).groups["b"].agreement_final
    assert (contrast.value, contrast.reason) == (None, "needs two units in each arm")


@pytest.mark.parametrize(
    ("name", "parameters", "field"),
    [
        ("fairness", {}, "by"),
        ("fairness", {"by": "sex", "reference": "z"}, "reference"),
        ("reliance", {"by": "sx"}, "by"),
        ("reliance", {"k": 3}, "k"),
        ("timing", {"min_seconds": "nan"}, "min_seconds"),
        ("arms", {"baseline": "c"}, "baseline"),
        ("drivers", {"features": "age,height"}, "features"),
    ],
)
def test_error_names_the_invalid_parameter(name, parameters, field):
    with pytest.raises(InvalidInput) as raised:
        compute_audit(name, make_degenerate_log("one counselor", "always"), **parameters)
    assert raised.value.field == field
