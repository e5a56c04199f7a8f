"""The `drivers` audit."""

import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from tests.support.datasets import compute_audit, make_dataset, make_program


def test_extra_high_risk_is_least_squares_within_counselor_and_advice():
    rng, row_count = np.random.default_rng(0), 2000
    counselor_ids, advice = rng.integers(12, size=row_count), rng.random(row_count) < 0.4
    debt = rng.random(row_count) < counselor_ids / 15
    final = rng.random(row_count) < 0.1 + 0.5 * advice + 0.2 * debt + counselor_ids / 80
    program = make_program(
        features={"debt": {"type": "boolean", "label": "Has a debt"}}, wording={"benefit": "a loan"}
    )
    log = make_dataset(
        program,
        features={"debt": debt},
        counselor=counselor_ids,
        model_level=advice,
        final_level=final,
    )
    report = compute_audit("drivers", log)
    reference_slope = (
        OLS(final, np.column_stack([debt, advice, np.eye(12)[counselor_ids]])).fit().params[0]
    )
    assert report.overall.drivers[0].extra_high_risk.value == pytest.approx(
        reference_slope, abs=1e-6
    )
    assert (
        f"a loan in {reference_slope * 100:.0f} fewer cases in 100 when “has a debt”"
        in report.summary
    )


def test_groups_are_compared_in_the_same_steps():
    row = np.arange(400)
    office = row % 2
    features = {"town": np.where((row % 5 == 0) == office, "a", "b"), "age": row * (1 + office)}
    program = make_program(features={"town": {"type": "category"}, "age": {"type": "number"}})
    log = make_dataset(program, features=features, office=office, model_level=0, final_level=0)
    report = compute_audit("drivers", log, by="office")
    steps = {tuple(driver.term for driver in figures.drivers) for figures in report.groups.values()}
    assert steps == {tuple(driver.term for driver in report.overall.drivers)}
