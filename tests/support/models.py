"""A small simulated population, and XGBoost models trained on it outside finalsay."""

import json

import numpy as np
import pandas as pd
import polars as pl
import xgboost

from finalsay.program import Program
from finalsay.scoring.families.xgboost.artifact import build_artifact
from finalsay.scoring.layout import Layout, ModelColumn, ModelInput

REGIONS = ["west", "north", "south", "east"]


def make_loans_program(**changes):
    return Program.model_validate(
        {
            "name": "loans",
            "levels": ["low", "high"],
            "thresholds": [0.3],
            "grants": ["low"],
            "groups": ["sex"],
            "outcome": {"observed": "granted"},
            "features": {
                "age": {"type": "number"},
                "debt": {"type": "number"},
                "owner": {"type": "boolean"},
                "region": {"type": "category", "values": sorted([*REGIONS, "abroad"])},
            },
        }
        | changes
    )


def simulate_loans(row_count=1500, seed=0):
    """Return features, outcomes and groups.

    A blank debt raises the risk, and zero debt lowers it.
    """
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 70, row_count).astype(float)
    debt = rng.choice([0, 0, 1, 2.5, 4, np.nan], row_count)
    owner, region = rng.random(row_count) < 0.4, rng.choice([*REGIONS, None], row_count)
    margin = np.nan_to_num(debt, nan=5) / 2 - age / 25 - owner + 1.5 * (region == "north")
    features = pl.DataFrame({"age": age, "debt": debt, "owner": owner, "region": region.tolist()})
    groups = pl.DataFrame({"sex": rng.choice(["f", "m"], row_count)})
    return features.fill_nan(None), rng.logistic(size=row_count) < margin, groups


def to_pandas_frame(features, categories=REGIONS):
    frame = pd.DataFrame({column.name: column.to_numpy() for column in features})
    return frame.assign(region=pd.Categorical(frame.region, categories=categories))


def to_dmatrix(frame, outcome=None):
    return xgboost.DMatrix(frame, outcome, enable_categorical=True, nthread=1)


def train_booster(frame, outcome, trees=10, **settings):
    settings = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1} | settings
    return xgboost.train(settings, to_dmatrix(frame, outcome), trees)


def serialize_booster(booster, file_format="json"):
    return bytes(booster.save_raw(file_format))


def to_artifact(booster):
    return build_artifact(json.loads(serialize_booster(booster)))


def make_numeric_layout(columns):
    names = [f"x{index}" for index in range(columns)]
    return Layout(
        inputs=[ModelInput(feature=name, type="number") for name in names],
        columns=[ModelColumn(name=name, feature=name) for name in names],
    )


def serialize_candidate(candidate):
    """Return the blob, layout and card in the form that the ledger stores."""
    layout, card = (part.model_dump(mode="json") for part in (candidate.layout, candidate.card))
    return candidate.artifact, layout, card


def format_warnings(score):
    """Return the messages of a score's warnings, for features without labels."""
    return [warning.format_message(warning.feature) for warning in score.warnings]
