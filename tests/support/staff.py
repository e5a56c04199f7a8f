"""Attach counselors' traits and survey answers to an in-memory dataset."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from finalsay.analytics.staff import ANSWER_SCHEMA, StaffRecords
from tests.support.datasets import NOW


def attach_staff_records(dataset, traits=None, **answers):
    """Return `dataset` with staff records. Its counselor names must be integers.

    `answers` are columns of the answer schema, and a scalar fills its column.
    """
    count = len(answers.get("who", ()))
    defaults = {"position": 1, "recorded_at": NOW, "erased": False}
    columns = dict.fromkeys(ANSWER_SCHEMA) | defaults | answers
    if "position" not in answers:
        columns["position"] = np.arange(count) - count
    table = pl.DataFrame(
        pl.Series(name, values if np.ndim(values) else [values] * count, nan_to_null=True).cast(
            ANSWER_SCHEMA[name]
        )
        for name, values in columns.items()
    )
    records = StaffRecords(dataset.rows["counselor"].cast(pl.Int64), traits or {}, table)
    return replace(dataset, staff=lambda: records)


def subtract_days_from_now(days):
    return np.datetime64(NOW.replace(tzinfo=None)) - days * np.timedelta64(timedelta(days=1))
