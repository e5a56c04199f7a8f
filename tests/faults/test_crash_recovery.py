"""Recovery from killed servers, database outages and a full disk, under write load."""

import contextlib
import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest

from finalsay.settings import Settings
from tests.faults.load import LoadGenerator, assert_writes_stored_exactly_once, prepare_service
from tests.support.postgres import Postgres, find_free_port
from tests.support.prerequisites import skip_missing
from tests.support.processes import ServerProcess


def build_quick_and_long_params(quick, long):
    return [quick, pytest.param(long, marks=pytest.mark.long)]


@pytest.mark.parametrize("kill_count", build_quick_and_long_params(3, 50))
def test_every_acknowledged_write_survives_kill_9_exactly_once(settings, kill_count):
    key, port, rng = prepare_service(settings), find_free_port(), random.Random(0)
    with (
        contextlib.ExitStack() as last_server,
        LoadGenerator(f"http://127.0.0.1:{port}", key) as load,
    ):
        for _ in range(kill_count):
            with ServerProcess(settings, port=port) as server:
                load.wait_for_decisions(rng.randint(10, 80))
                server.process.kill()
        last_server.enter_context(ServerProcess(settings, port=port))
        load.wait_for_decisions(10)
    assert_writes_stored_exactly_once(settings, load)


@pytest.mark.parametrize("outage_count", build_quick_and_long_params(2, 10))
def test_a_postgresql_outage_gives_503_and_recovery_needs_no_restart(tmp_path, outage_count):
    with Postgres(durable=True) as postgres:
        settings = Settings(home=tmp_path, database_url=postgres.build_url())
        key = prepare_service(settings)
        with ServerProcess(settings) as server, LoadGenerator(server.url, key) as load:
            for outage in range(outage_count):
                load.wait_for_decisions(30)
                postgres.stop("immediate" if outage % 2 else "fast")
                load.wait_for_refusals(20)
                assert server.client.get("/health/ready").status_code == 503
                assert server.client.get("/health/live").status_code == 200
                postgres.start()
            load.wait_for_decisions(30)
            assert server.client.get("/health/ready").status_code == 200
        assert_writes_stored_exactly_once(settings, load)


@pytest.fixture
def small_disk():
    """A 200 MB tmpfs, mounted in a directory that the PostgreSQL user can access."""
    with tempfile.TemporaryDirectory(prefix="finalsay-disk-") as directory:
        mount = ["mount", "-t", "tmpfs", "-o", "size=200m,mode=1777", "tmpfs", directory]
        if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
            skip_missing("the right to mount a small file system")
        yield Path(directory)
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_full_disk_gives_503_and_recovery_needs_no_restart(small_disk, database):
    with contextlib.ExitStack() as stack:
        url = None
        if database == "postgresql":
            url = stack.enter_context(Postgres(durable=True, parent=small_disk)).build_url()
        settings = Settings(home=small_disk / "home", database_url=url)
        key = prepare_service(settings)
        with ServerProcess(settings) as server, LoadGenerator(server.url, key) as load:
            load.wait_for_decisions(20)
            fill_disk(small_disk)
            load.wait_for_refusals(30)
            (small_disk / "filler").unlink()
            load.wait_for_decisions(30)
        assert_writes_stored_exactly_once(settings, load)
