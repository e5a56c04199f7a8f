"""Audits treat feature and group names as data, and do not disclose small groups."""

import numpy as np
import polars as pl
import pytest

from finalsay.app.service import open_service
from finalsay.audits.catalog import AUDITS
from finalsay.imports.decision_logs import import_log
from finalsay.registry.programs import apply_program
from tests.support.datasets import compute_audit, make_dataset, make_program

NUMBER, CATEGORY = {"type": "number"}, {"type": "category", "values": ["a", "b", "c"]}


@pytest.fixture
def service(sqlite_settings):
    with open_service(sqlite_settings, create=True) as opened:
        yield opened


def import_random_log(service, directory, features, groups):
    """Import a log whose final level depends on the first feature."""
    rng, row_count = np.random.default_rng(0), 200
    columns = {name: rng.choice(["a", "b"], row_count) for name in groups} | {
        name: rng.normal(size=row_count)
        if feature is NUMBER
        else rng.choice(feature["values"], row_count)
        for name, feature in features.items()
    }
    columns |= {
        "case_id": np.arange(row_count),
        "model_level": rng.choice(["low", "high"], row_count),
        "final_level": np.where(columns[next(iter(features))] > 0, "high", "low"),
    }
    pl.DataFrame(columns).write_csv(directory / "log.csv")
    apply_program(service.registry, make_program(features=features, groups=groups), actor="test")
    import_log(service.decisions, "test", directory / "log.csv", actor="test")


def get_first_cause(log):
    return compute_audit("strong-causes", log).overall.causes[0].feature


def test_names_that_resemble_regexes_or_built_in_columns_are_literal(service, tmp_path):
    features = {"a.*": NUMBER, "ab": NUMBER, "^c": CATEGORY, "position": NUMBER}
    groups = ["^g.*$", "g", "case"]
    import_random_log(service, tmp_path, features, groups)
    log = service.datasets.read("test")
    for name in AUDITS:
        compute_audit(name, log, by=groups[0])
    assert list(compute_audit("overrides", log, by=groups[0]).groups) == ["a", "b"]
    assert get_first_cause(log) == compute_audit("drivers", log).features[0] == "a.*"


def test_as_of_fits_the_features_of_its_own_version(service, tmp_path):
    import_random_log(service, tmp_path, {"old": NUMBER, "kept": NUMBER}, [])
    position = service.datasets.read("test").as_of
    apply_program(service.registry, make_program(features={"kept": NUMBER}), actor="test")
    assert get_first_cause(service.datasets.read("test")) == "kept"
    assert get_first_cause(service.datasets.read("test", position)) == "old"


@pytest.mark.parametrize(("groups", "named"), [([], True), (["origin"], False)])
def test_no_cause_identifies_a_small_demographic_group(groups, named):
    origin = ["c"] * 5 + ["a", "b"] * 50
    log = make_dataset(
        make_program(features={"origin": CATEGORY}, groups=groups),
        features={"origin": origin},
        final_level=[1] * 7 + [0] * 98,
    )
    assert ("origin=c" in compute_audit("strong-causes", log).model_dump_json()) == named
