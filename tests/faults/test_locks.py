"""Behaviour of readers and other writers while one writer holds a program's lock."""

import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from finalsay.app.service import open_service
from finalsay.db import postgresql
from finalsay.errors import StoreUnavailable
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.group_commit import GroupCommit
from finalsay.ledger.store import Write
from finalsay.registry.models import set_suspended
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.settings import Settings
from tests.support.postgres import wait_until
from tests.support.processes import build_environment
from tests.support.toy import Api, create_test_client

on_postgresql = pytest.mark.parametrize("settings", ["postgresql"], indirect=True)

FROZEN_REPLICA_SCRIPT = """
import os, signal, sys
from finalsay.app.service import open_service

def freeze():
    print("frozen", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)

with open_service() as service, service.ledger.open_transaction("toy") as transaction:
    transaction.append_record("export", {"by": "frozen"})
    driver = transaction.repository.connection.connection.driver_connection
    if sys.argv[1] == "copying":
        with driver.cursor().copy("COPY entries FROM STDIN"):
            freeze()
    else:
        freeze()
"""


def override_settings(settings, **changes):
    return Settings(**{**settings.model_dump(), **changes})


@on_postgresql
@pytest.mark.parametrize("freeze_point", ["idle", "copying"])
def test_a_frozen_replica_loses_its_lock_and_commits_nothing(api, settings, freeze_point):
    command = [sys.executable, "-c", FROZEN_REPLICA_SCRIPT, freeze_point]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=build_environment(settings), **pipes) as replica:
        try:
            assert replica.stdout.readline() == "frozen\n"
            set_suspended(api.service.registry, "toy", True, actor="test")
        finally:
            replica.send_signal(signal.SIGCONT)
        assert replica.wait(60)
    with api.service.ledger.open_repository("toy") as repository:
        assert repository.list_by_kinds([EntryKind.EXPORT]) == []
    assert not any(result.fault for result in verify_ledger(api.service.ledger.database))


@on_postgresql
def test_a_writer_that_is_busy_between_statements_keeps_its_lock(api, settings):
    lock_timeout = postgresql._HEARTBEAT_TIMEOUT_SECONDS + 3
    with (
        open_service(override_settings(settings, lock_timeout_seconds=lock_timeout)) as other,
        api.service.ledger.open_transaction("toy") as transaction,
    ):
        with pytest.raises(StoreUnavailable, match="locked"):
            set_suspended(other.registry, "toy", True, actor="test")
        entry = transaction.append_record(EntryKind.EXPORT, {"by": "test"})
    assert api.position == entry.position


def test_reads_and_probes_are_answered_while_many_writes_wait(service, settings):
    long_timeout_settings = override_settings(settings, lock_timeout_seconds=600)
    with open_service(long_timeout_settings) as served, create_test_client(served) as client:
        api = Api(served, client).install()
        assessment = api.assess()
        api.get_headers("admin")
        started_writes, open_transaction = [], served.ledger.database.open_transaction
        served.ledger.database.open_transaction = lambda *arguments: (
            started_writes.append(1) or open_transaction(*arguments)
        )
        with ThreadPoolExecutor(41) as executor, service.ledger.open_transaction("toy"):
            suspend_request = ("PUT", "/suspension", "admin")
            writes = [
                executor.submit(api.call, *suspend_request, json={"suspended": True})
                for _ in range(40)
            ]
            wait_until(lambda: len(started_writes) == 40)
            assert client.get("/health/ready").status_code == 200
            assert api.get(f"/assessments/{assessment['id']}").status_code == 200
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {200}


def test_lock_timeout_includes_time_queued_in_process(service, settings):
    """If the timeouts ran one after another, they would exceed the timeout of `wait`."""
    with open_service(override_settings(settings, lock_timeout_seconds=1)) as short_timeout_service:

        def open_empty_transaction():
            with short_timeout_service.ledger.open_transaction("_service"):
                pass

        with ThreadPoolExecutor(100) as executor, service.ledger.open_transaction("_service"):
            done, not_done = wait(
                [executor.submit(open_empty_transaction) for _ in range(100)], timeout=60
            )
        assert not not_done and {type(future.exception()) for future in done} == {StoreUnavailable}


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_sqlite_lock_is_held_through_the_post_commit_checkpoint(service, settings):
    database = service.ledger.database
    with open_service(override_settings(settings, lock_timeout_seconds=0.1)) as other:
        with database.open_transaction() as connection:
            # SQLite's own lock is free from here on, as it is during that checkpoint.
            connection.commit()
            with (
                pytest.raises(StoreUnavailable, match="locked"),
                other.ledger.database.open_transaction(),
            ):
                pass
            assert not other.ledger.database.purge_stale_pages()
            assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
        assert other.ledger.database.purge_stale_pages()


def test_writes_queued_behind_a_blocked_commit_keep_their_own_deadline(api):
    ledger, wait_starts = api.service.ledger, []
    write_batch = ledger.write_batch

    def record_wait_start(writes, waiting_since):
        wait_starts.append(waiting_since)
        return write_batch(writes, waiting_since)

    async def run_two_commits():
        group_commit, write = GroupCommit(ledger), Write("toy", lambda _: None)
        with ledger.open_transaction("toy"):
            first = asyncio.create_task(group_commit.write(write))
            await asyncio.to_thread(wait_until, lambda: wait_starts)
            second = asyncio.create_task(group_commit.write(write))
            await asyncio.sleep(0)
            released_at = time.monotonic()
        await asyncio.gather(first, second)
        await group_commit.close()
        return released_at

    ledger.write_batch = record_wait_start
    released_at = asyncio.run(run_two_commits())
    assert wait_starts[0] < wait_starts[1] < released_at
    with ledger.open_transaction("toy"), pytest.raises(StoreUnavailable, match="locked"):
        write_batch([Write("toy", lambda _: None)], time.monotonic() - ledger.database.lock_timeout)
