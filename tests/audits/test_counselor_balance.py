"""Balance of counselors' traits between arms."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from tests.support.datasets import compute_audit, make_dataset, make_program
from tests.support.staff import attach_staff_records, subtract_days_from_now


def simulate_trial(traits, treated, unit="counselor", cases_per_counselor=2, **columns):
    """Return a log with staff. `traits` and `columns` have one value for each counselor."""
    counselor_ids = np.repeat(np.arange(len(treated)), cases_per_counselor)
    program = make_program(experiment={"unit": unit, "arms": {"a": {}, "b": {}}})
    columns = {name: np.asarray(column)[counselor_ids] for name, column in columns.items()}
    defaults = {
        "model_level": 1,
        "final_level": counselor_ids % 2,
        "decided_at": subtract_days_from_now(counselor_ids % 7),
    }
    log = make_dataset(
        program,
        counselor=counselor_ids,
        arm=np.where(treated, "b", "a")[counselor_ids],
        **defaults | columns,
    )
    values = {name: np.asarray(column).tolist() for name, column in traits.items()}
    return attach_staff_records(
        log,
        {
            counselor_id: {name: column[counselor_id] for name, column in values.items()}
            for counselor_id in set(counselor_ids)
        },
    )


def get_balance_by_trait(log, **query):
    rows = compute_audit("arms", log, **query).groups["b"].counselor_balance
    return {(row.trait, row.category) if row.category else row.trait: row for row in rows}


def test_each_trait_and_the_caseload_are_compared_and_a_clear_difference_is_noted():
    treated = np.arange(60) >= 30
    age = np.random.default_rng(0).normal(40, 8, 60) + 12 * treated
    log = simulate_trial({"age": age}, treated, cases_per_counselor=np.where(treated, 4, 2))
    balances = get_balance_by_trait(log)
    treated_ages, control_ages = age[treated], age[~treated]
    pooled_sd = np.sqrt((treated_ages.var(ddof=1) + control_ages.var(ddof=1)) / 2)
    assert balances["age"].difference.value == pytest.approx(
        (treated_ages.mean() - control_ages.mean()) / pooled_sd
    )
    assert balances["age"].p_value == pytest.approx(mannwhitneyu(treated_ages, control_ages).pvalue)
    assert balances["monthly_caseload"].by_arm == {"a": 2, "b": 4}
    assert any(
        "differ in monthly caseload and age" in note for note in compute_audit("arms", log).notes
    )


def test_where_offices_were_assigned_it_is_offices_that_are_ranked():
    office = np.repeat(np.arange(6), 10)
    log = simulate_trial({"age": 30.0 + 5 * office}, office >= 3, "office", office=office)
    assert get_balance_by_trait(log)["age"].p_value == pytest.approx(2 / 20)


def test_rank_test_permutes_counselors_within_strata():
    pair, treated = np.repeat(np.arange(10), 2), np.tile([False, True], 10)
    traits = {"age": 25.0 + 4 * pair + treated}
    assert get_balance_by_trait(simulate_trial(traits, treated))["age"].p_value > 0.5
    assert get_balance_by_trait(simulate_trial(traits, treated, stratum=pair))[
        "age"
    ].p_value == pytest.approx(2 / 2**10)


def test_no_filter_rare_value_or_small_arm_shows_a_counselors_trait():
    treated = np.arange(40) % 2 == 1
    traits = {
        "age": np.arange(40.0),
        "degree": ["doctorate"] + ["none"] * 24 + ["bachelor"] * 15,
        "mail": [f"k{index}@example.org" for index in range(40)],
        "union": np.where(treated, "yes", "no"),
    }
    log = simulate_trial(traits, treated, office=np.arange(40) // 4)
    balances = get_balance_by_trait(log)
    assert get_balance_by_trait(log, office="3") == balances
    assert balances["degree", "none"].by_arm == {"a": 0.6, "b": 0.6}
    answer = compute_audit("arms", log).model_dump_json()
    assert not [word for word in ("doctorate", "bachelor", "example.org") if word in answer]
    assert balances["union", "no"].p_value < 0.001 and not any(
        balances["union", "no"].by_arm.values()
    )
    small_arm_balance = get_balance_by_trait(simulate_trial(traits, np.arange(40) < 9))["age"]
    assert (
        small_arm_balance.by_arm,
        small_arm_balance.difference.value,
        small_arm_balance.p_value,
    ) == ({"a": None, "b": None}, None, None)
