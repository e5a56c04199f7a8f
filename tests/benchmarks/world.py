"""A simulated program, cases and model of any size, for the benchmarks."""

import numpy as np
import polars as pl
import xgboost

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.program import Program
from finalsay.registry.models import register_model
from finalsay.registry.programs import apply_program
from finalsay.scoring.upload.import_model import import_model

MODEL_SIZES = {
    "large": {"numbers": 25, "booleans": 70, "trees": 300, "depth": 6},
    "small": {"numbers": 8, "booleans": 4, "trees": 60, "depth": 3},
}


def generate_cases(size, row_count, seed=0):
    """Return random feature values for the model of `size`."""
    rng, shape = np.random.default_rng(seed), MODEL_SIZES[size]
    return pl.DataFrame(
        {f"n{index}": rng.normal(size=row_count).round(4) for index in range(shape["numbers"])}
        | {f"b{index}": rng.random(row_count) < 0.3 for index in range(shape["booleans"])}
    )


def build_program(size, name="bench"):
    """Return a three-level program with the features of the model of `size`."""
    features = {
        column: {"type": "boolean" if column[0] == "b" else "number"}
        for column in generate_cases(size, 1).columns
    }
    return Program.model_validate(
        {
            "name": name,
            "levels": ["low", "medium", "high"],
            "thresholds": [0.33, 0.6],
            "grants": ["high"],
            "groups": ["region"],
            "outcome": {"observed": "always"},
            "features": features,
            "experiment": {"unit": "office", "arms": {"control": {"explain": False}, "shown": {}}},
        }
    )


def train_model_file(size):
    """Train an XGBoost model of `size` and return its JSON bytes."""
    table, rng = generate_cases(size, 20_000), np.random.default_rng(1)
    values = table.to_numpy().astype(np.float32)
    margin = values @ rng.normal(scale=0.25, size=table.width) + values[:, 0] * values[:, 1]
    outcome = rng.logistic(size=table.height) < margin - margin.mean()
    settings = {
        "objective": "binary:logistic",
        "max_depth": MODEL_SIZES[size]["depth"],
        "eta": 0.05,
    }
    matrix = xgboost.DMatrix(values, outcome, feature_names=table.columns)
    return bytes(xgboost.train(settings, matrix, MODEL_SIZES[size]["trees"]).save_raw("json"))


def install_program(settings, size, model):
    """Apply the program, register `model`, and return an admin's key."""
    with open_service(settings, create=True) as service:
        apply_program(service.registry, build_program(size), actor="bench")
        candidate = import_model(build_program(size), model)
        register_model(
            service.registry, "bench", candidate, actor="bench", force_reason="A benchmark."
        )
        return service.keys.create_key("bench", Role.ADMIN, actor="bench")
