"""AuditWorker with a real child process."""

import asyncio
import os
import signal

import pytest
from starlette.requests import Request

from finalsay.app.service import open_service
from finalsay.errors import InvalidInput
from finalsay.settings import Settings
from finalsay.workers import audit_worker as audit_worker_module
from finalsay.workers.audit_worker import AuditWorker, current_request
from tests.workers.jobs import build_cache_and_hang, get_process_id


@pytest.fixture
def worker(tmp_path):
    with open_service(Settings(home=tmp_path / "home"), create=True) as service:
        yield (audit_worker := AuditWorker(service, open_service))
        audit_worker.close()


def test_process_that_died_while_idle_is_replaced(worker):
    async def run_scenario():
        first_pid = await worker.run_job(get_process_id)
        os.kill(first_pid, signal.SIGKILL)
        assert await worker.run_job(get_process_id) not in (first_pid, os.getpid())

    asyncio.run(run_scenario())


def build_request(is_disconnected, method="GET"):
    async def receive():
        return {"type": "http.disconnect" if is_disconnected() else "http.request"}

    return Request({"type": "http", "method": method}, receive)


def test_running_job_is_cancelled_once_its_cache_file_is_built(worker, tmp_path, monkeypatch):
    monkeypatch.setattr(audit_worker_module, "_DISCONNECT_POLL_SECONDS", 0.05)

    async def run_scenario():
        first_pid = await worker.run_job(get_process_id)
        current_request.set(build_request((tmp_path / "started").exists))
        with pytest.raises(InvalidInput, match="cancelled"):
            await worker.run_job(build_cache_and_hang, tmp_path)
        assert (tmp_path / "built").exists()
        # The job of a POST request is not cancelled, although it outlasts many polls.
        current_request.set(build_request(iter([False, *[True] * 9999]).__next__, "POST"))
        assert await worker.run_job(get_process_id) != first_pid

    asyncio.run(run_scenario())


def test_queued_job_is_dropped_if_its_client_disconnected(worker, tmp_path):
    async def run_scenario():
        current_request.set(build_request(lambda: True))
        await worker.run_job(get_process_id, marker_path=tmp_path / "ran")

    with pytest.raises(InvalidInput, match="connection closed"):
        asyncio.run(run_scenario())
    assert not (tmp_path / "ran").exists()
