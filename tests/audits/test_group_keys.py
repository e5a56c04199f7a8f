"""Groups of two attributes keep each attribute's value, even if it contains a comma."""

import copy
import pickle
from datetime import UTC, datetime

import numpy as np
import pytest

from finalsay.audits.catalog import AUDITS
from finalsay.audits.presentation.audit_run import AuditRun
from finalsay.audits.presentation.layout import iter_chart_specs
from finalsay.reporting.figures import build_finding_view, prepare_figure
from finalsay.schemas.audits.groups import GroupKey
from tests.support.datasets import compute_audit, make_dataset, make_program, simulate_columns

OFFICE = "Vienna, North"


@pytest.fixture(scope="module")
def dataset():
    experiment = {"unit": "counselor", "arms": {"a": {}, "b": {}}}
    program = make_program(groups=["sex"], thresholds=[0.5], experiment=experiment)
    columns = simulate_columns(program)
    row_numbers = np.arange(len(columns["case"]))
    columns |= {
        "office": np.where(row_numbers % 2, OFFICE, "Graz"),
        "arm": np.where(columns["counselor"].cast(int).to_numpy() % 2, "a", "b"),
        "decided_at": [datetime(2025, 1 + row % 3, 15, tzinfo=UTC) for row in row_numbers],
    }
    return make_dataset(program, groups={"sex": np.where(row_numbers % 5, "f", "m")}, **columns)


def test_json_joins_the_values_and_the_page_labels_each(dataset):
    run = AuditRun("overrides", dataset, {"by": "office,month"})
    assert '"Vienna, North, 2025-01":' in run.report.model_dump_json()
    table = next(iter_chart_specs(run)).build_table()
    assert "Vienna, North, January 2025" in [row[0].text for row in table.rows]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [*((name, {}) for name in AUDITS), ("fairness", {"reference": f"{OFFICE}, 2025-02"})],
)
def test_every_page_renders_for_an_office_name_with_a_comma(dataset, name, parameters):
    run = AuditRun(name, dataset, {"by": "office,month", **parameters})
    figures = [prepare_figure(spec)[0] for spec in iter_chart_specs(run)]
    assert build_finding_view(run, figures, include_full_report=True).summary == run.report.summary


def test_groups_with_the_same_joined_name_stay_separate():
    dataset = make_dataset(
        make_program(groups=["area"]),
        office=["a, b"] * 10 + ["a"] * 20,
        groups={"area": ["c"] * 10 + ["b, c"] * 20},
        model_level=0,
        final_level=0,
    )
    groups = compute_audit("overrides", dataset, by="office,area").groups
    assert [(key, key.values, figures.n) for key, figures in groups.items()] == [
        ("a, b, c", ("a", "b, c"), 20),
        ("a, b, c*", ("a, b", "c"), 10),
    ]


def test_key_survives_copying_and_pickling():
    key = GroupKey((OFFICE, "f"))
    for duplicate in (copy.deepcopy(key), pickle.loads(pickle.dumps(key))):
        assert (duplicate, duplicate.values) == ("Vienna, North, f", (OFFICE, "f"))
