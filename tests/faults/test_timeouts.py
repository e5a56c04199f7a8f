"""Requests and probes are answered when the database stops responding."""

import asyncio
import threading
import time
from collections import UserList
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from finalsay.app.service import open_service
from finalsay.db import engine
from finalsay.db.driver import execute_sql, insert_rows
from finalsay.errors import StoreUnavailable
from finalsay.ledger.group_commit import GroupCommit
from finalsay.ledger.store import Write
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.settings import Settings
from tests.support.postgres import Postgres, wait_until
from tests.support.toy import Api, create_test_client

on_postgresql = pytest.mark.parametrize("settings", ["postgresql"], indirect=True)


def build_settings(home, url):
    return Settings(home=home, database_url=url, database_timeout_seconds=3, lock_timeout_seconds=2)


def test_commit_with_unknown_result_fails_readiness_and_is_safe_to_retry(tmp_path):
    with (
        Postgres() as primary,
        open_service(build_settings(tmp_path, primary.build_url())) as service,
        create_test_client(service) as client,
    ):
        api = Api(service, client).install()
        headers = api.get_headers("frontend") | {"Idempotency-Key": "once"}
        body = api.make_case()

        def post_assessment():
            return client.post("/v1/programs/toy/assessments", json=body, headers=headers)

        api.assess(case_id="warm-up")
        with Postgres(primary=primary) as standby:
            standby.stop()
            primary.require_synchronous_standby()
            wait_until(lambda: primary.execute("SHOW synchronous_standby_names") == [("*",)])
            assert [post_assessment().status_code for _ in range(2)] == [503, 503]
            assert primary.has_commit_waiting_for_standby()
            wait_until(lambda: client.get("/health/ready").status_code == 503)
            assert client.get("/health/live").status_code == 200
            standby.start()
            wait_until(lambda: client.get("/health/ready").status_code == 200)
            assert post_assessment().is_success
        with service.ledger.open_repository("toy") as repository:
            assert len(repository.list_by_kinds([EntryKind.ASSESSMENT])) == 2


def test_queued_reads_of_a_frozen_server_do_not_each_wait_for_a_timeout(tmp_path):
    with (
        Postgres() as server,
        open_service(
            build_settings(tmp_path, f"{server.build_url()}?connect_timeout=2")
        ) as service,
        ThreadPoolExecutor(100) as executor,
    ):
        server.freeze()
        reads = [executor.submit(service.keys.list_keys) for _ in range(100)]
        errors = [read.exception() for read in reads]
    assert {type(error) for error in errors} == {StoreUnavailable}
    assert sum("just timed out" in error.message for error in errors) > 90


@on_postgresql
def test_timeout_applies_to_inactivity_and_is_extended_for_snapshots(service):
    database = service.ledger.database
    with database.open_snapshot() as connection:
        database.call_timeout = 0.5
        execute_sql(connection, "SELECT pg_sleep(1)")
    with database.open_connection() as connection:
        streaming_query = "SELECT repeat('x', 20000), pg_sleep(0.02) FROM generate_series(1, 50)"
        assert len(execute_sql(connection, streaming_query)) == 50
    with (
        pytest.raises(StoreUnavailable, match="FINALSAY_DATABASE_TIMEOUT_SECONDS"),
        database.open_connection() as connection,
    ):
        execute_sql(connection, "SELECT pg_sleep(10)")
    assert service.ledger.list_programs() == []


def test_running_and_queued_writes_time_out_and_queued_ones_never_run(api_with):
    ledger, may_finish, started_names = api_with().service.ledger, threading.Event(), []

    def build_write(name):
        return Write("toy", lambda _: started_names.append(name) or may_finish.wait(60))

    async def run_scenario():
        group_commit = GroupCommit(ledger)
        ledger.database.write_timeout = 0.2
        for name in ("running", "queued"):
            with pytest.raises(StoreUnavailable, match="did not finish"):
                await group_commit.write(build_write(name))
        may_finish.set()
        ledger.database.write_timeout = 60
        assert await group_commit.write(build_write("later"))
        await group_commit.close()

    asyncio.run(run_scenario())
    assert started_names == ["running", "later"]


def test_readiness_fails_during_a_stalled_commit(api, monkeypatch):
    monkeypatch.setattr(engine, "STALLED_COMMIT_SECONDS", 0)
    statuses = []
    with api.service.ledger.database.open_transaction() as connection:
        sa.event.listen(
            connection,
            "commit",
            lambda _: statuses.append(api.client.get("/health/ready").status_code),
        )
    assert (statuses, api.client.get("/health/ready").status_code) == ([503], 200)


class SlowRows(UserList):
    """Rows that take 0.1 seconds each to read, as over a slow network."""

    def __getitem__(self, index):
        time.sleep(0.1)
        return super().__getitem__(index)


@on_postgresql
def test_writer_keeps_its_lock_during_a_long_copy(service, settings):
    def wait_for_lock():
        with (
            open_service(settings) as other,
            other.ledger.database.open_transaction() as connection,
        ):
            return execute_sql(connection, "SELECT count(*) FROM blobs")

    with (
        ThreadPoolExecutor(1) as executor,
        service.ledger.database.open_transaction() as connection,
    ):
        row_counts = executor.submit(wait_for_lock)
        blobs = sa.table("blobs", sa.column("digest"), sa.column("content"))
        insert_rows(connection, blobs, SlowRows((str(index), b"") for index in range(75)))
    assert row_counts.result() == [(75,)]
