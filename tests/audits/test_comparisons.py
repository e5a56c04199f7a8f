"""A split's summary says how its groups differ."""

import numpy as np
import pytest

from tests.support.datasets import compute_audit, make_dataset


def make_office_log(seed, o3_rate, row_count=3000):
    """Return a log where counselors override 15% of denials, and `o3_rate` in office o3."""
    rng = np.random.default_rng(seed)
    counselor, model = rng.integers(40, size=row_count), rng.random(row_count) < 0.5
    office = counselor % 4
    final = model & (rng.random(row_count) > np.where(office == 3, o3_rate, 0.15))
    return make_dataset(
        counselor=counselor,
        office=np.char.add("o", office.astype(str)),
        model_level=model,
        initial_level=0,
        final_level=final,
        outcome=model,
    )


@pytest.mark.parametrize("name", ["overrides", "reliance", "performance"])
def test_summary_starts_with_a_group_that_clearly_differs(name):
    log = make_office_log(0, o3_rate=0.6)
    summary = compute_audit(name, log, by="office").summary
    assert "office o3" in summary.partition(". ")[0]
    assert summary.endswith(compute_audit(name, log).summary)


def test_chance_differences_between_groups_are_not_reported():
    for seed in range(10):
        summary = compute_audit(
            "performance", make_office_log(seed, o3_rate=0.15), by="counselor"
        ).summary
        assert "By counselor, there is no clear difference" in summary
