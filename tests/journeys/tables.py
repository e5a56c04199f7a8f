"""Small simulated input files for the guides."""

import numpy as np
import polars as pl

CREDIT_PROGRAM = """
name = "credit"
levels = ["low", "high"]
thresholds = [0.6]
grants = ["low"]
outcome = { column = "defaulted", observed = "granted" }

[features]
age = { type = "number" }
debt = { type = "number" }
sex = { type = "category", values = [1, 2] }
region = { type = "category" }
"""


def generate_loans(row_count=600, seed=0):
    """Return a training table of loans. `sex` is coded 1 and 2, as in many agencies' tables."""
    rng = np.random.default_rng(seed)
    table = {
        "id": [f"{index:05}" for index in range(row_count)],
        "age": rng.integers(18, 70, row_count),
        "debt": rng.gamma(2, 0.9, row_count).round(2),
        "sex": rng.integers(1, 3, row_count),
        "region": rng.choice(["north", "south", "west"], row_count),
    }
    margin = table["debt"] - table["age"] / 20 + (table["region"] == "north") - table["sex"] / 2
    defaulted = rng.logistic(size=row_count) < margin
    return pl.DataFrame({**table, "defaulted": np.where(defaulted, "yes", "no")})


def generate_decision_log(row_count=400, seed=0):
    """Return a decision log in which only grants have outcomes."""
    rng = np.random.default_rng(seed)
    risk = rng.random(row_count)
    advised = risk > 0.5
    denied = advised ^ (rng.random(row_count) < 0.15)
    return pl.DataFrame(
        {
            "case_id": [f"A-{index}" for index in range(row_count)],
            "worker": rng.choice([f"w{index}" for index in range(8)], row_count),
            "sex": rng.choice(["f", "m"], row_count),
            "model_level": np.where(advised, "high", "low"),
            "final_level": np.where(denied, "high", "low"),
            "outcome": np.where(denied, "", np.where(rng.random(row_count) < risk, "yes", "no")),
        }
    )


def save_as_spreadsheet(table, path):
    """Write CSV as European Excel does: semicolons, decimal commas, CRLF and a BOM."""
    text = table.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
