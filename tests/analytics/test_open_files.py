"""The number of open files does not grow with the number of programs."""

import os

import polars as pl

from finalsay.app.service import open_service
from finalsay.audits import reader
from tests.support.casework import decide_cases
from tests.support.toy import install_toy_program, make_features


def test_evicted_projections_close_their_files_and_load_again(sqlite_settings, monkeypatch):
    monkeypatch.setattr(reader, "MAX_PROJECTION_COUNT", 2)
    names, descriptor_counts = [f"toy{index}" for index in range(5)], []
    with open_service(sqlite_settings, create=True) as service:
        for name in names:
            install_toy_program(service, name=name)
            decide_cases(service, name, pl.DataFrame([make_features()] * 3))
        for name in names * 2:
            dataset = service.datasets.read(name)
            assert dataset.features(dataset.rows["position"], ["risk"]).height == 3
            descriptor_counts.append(len(os.listdir("/dev/fd")))  # noqa: PTH208
    assert max(descriptor_counts) <= descriptor_counts[2], descriptor_counts
