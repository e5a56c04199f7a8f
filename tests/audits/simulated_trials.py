"""Small simulated trials for the strong-causes and overlap audits."""

import numpy as np

from tests.support.datasets import make_dataset, make_program

FEATURES = [f"x{index}" for index in range(14)]
BELIEVED = FEATURES[:7]


def make_trial_program(unit="office", **program_keys):
    arms = {"control": {"explain": False}, "explained": {}, "unaided": {"advice": False}}
    defaults = {
        "levels": ["low", "medium", "high"],
        "grants": ["high"],
        "features": {name: {"type": "number"} for name in FEATURES},
        "experiment": {"unit": unit, "arms": arms},
    }
    return make_program(**defaults | program_keys)


def simulate_trial(
    seed=0, rows=1800, offices=6, bias=0.0, office_slopes=0.05, program=None, **columns
):
    """Return a log in which even offices see the factors.

    Counselors weigh the features in `BELIEVED`, and the model weighs all.
    """
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, len(FEATURES)))
    office = rng.integers(offices, size=rows)
    shown = office % 2 == 0
    factor_indices = np.argsort(-np.abs(values), axis=1)[:, :6]
    overlap = (factor_indices < len(BELIEVED)).sum(axis=1)
    model = values.sum(axis=1) / 4
    final = model + values[:, : len(BELIEVED)].sum(axis=1) / 3 + rng.normal(0, 0.4, rows)
    slope = rng.normal(0, office_slopes, offices)[office] + bias * shown
    base_confidence = rng.normal(3.2, 0.15, offices)[office]
    confidence = np.round(rng.normal(base_confidence + slope * (overlap - 3), 0.8)).clip(1, 5)
    defaults = {
        "features": dict(zip(FEATURES, values.T, strict=True)),
        "office": np.char.add("o", office.astype(str)),
        "counselor": np.char.add("k", (office * 3 + rng.integers(3, size=rows)).astype(str)),
        "arm": np.where(shown, "explained", "control"),
        "model_level": np.digitize(model, [-0.5, 0.5]),
        "final_level": np.digitize(final, [-0.5, 0.5]),
        "factors": np.array(FEATURES)[factor_indices],
        "confidence": confidence,
    }
    return make_dataset(program or make_trial_program(), **defaults | columns)
