"""`finalsay serve` in real processes: workers, metrics, logs and shutdown."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from finalsay.app.service import open_service
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.settings import Settings
from tests.support.postgres import Postgres
from tests.support.processes import ServerProcess, run_cli
from tests.support.toy import Api, create_test_client, install_toy_program

STARTUP_MESSAGE = "Application startup complete."


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def scrape_metrics(api):
    response = api.client.get("/metrics", headers=api.get_headers("monitor")).raise_for_status()
    return [
        sample
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    ]


def sum_samples(samples, name, **labels):
    return sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def is_port_closed(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("home"))
    with open_service(settings, create=True) as service:
        install_toy_program(service)
        with ServerProcess(
            settings, "--workers", "2", FINALSAY_FAILED_SIGN_INS_PER_MINUTE="999"
        ) as server:
            wait_until(lambda: server.output.count(STARTUP_MESSAGE) == 2)
            # Use a new connection for each request, so that both workers receive some.
            server.client.headers["Connection"] = "close"
            yield server, Api(service, server.client)


def call_concurrently(function, count=60):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(lambda _: function(), range(count)))


def test_every_worker_reports_the_sum_of_all_by_route_template(two_workers):
    _, api = two_workers
    api.get_headers("frontend"), api.get_headers("monitor")
    call_concurrently(lambda: api.decide(api.assess(), "high"))
    api.get("/cases/case-1"), api.get("/case-1")
    route = "/v1/programs/{program}/assessments/{id}/decision"
    for samples in call_concurrently(lambda: scrape_metrics(api), 12):
        assert sum_samples(samples, "finalsay_http_requests_total", route=route, status="201") == 60
        assert (
            sum_samples(samples, "finalsay_http_request_duration_seconds_count", route=route) == 60
        )
        assert sum_samples(samples, "finalsay_ledger_entries", program="toy") == api.position
        assert "case-1" not in str(samples)


def test_a_revoked_key_is_refused_by_every_worker_within_a_second(two_workers):
    _, api = two_workers
    api.get_headers("auditor:leaver")
    assert set(call_concurrently(lambda: api.get("", "auditor:leaver").status_code)) == {200}
    api.service.keys.revoke_key("leaver", actor="test")
    time.sleep(1)
    assert set(call_concurrently(lambda: api.get("", "auditor:leaver").status_code)) == {401}


def test_log_is_json_without_case_ids_counselors_or_keys(two_workers):
    server, api = two_workers
    assessment = api.assess(case_id="private-case", counselor="private-counselor")
    api.decide(assessment, "high", note="private-note")
    api.get("/cases/private-case"), api.get("/private-case")
    api.get("/assessments", case_id="private-case")
    api.post("/assessments", {"private-field": "private-value"})
    api.client.get("/v1/programs/private-program", headers=api.get_headers("admin:private-name"))
    api.client.get("/v1/programs", headers={"Authorization": "Bearer private-key"})
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"private nonsense\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    last_request_id = api.get("/cases/private-unknown").headers["x-request-id"]
    wait_until(lambda: last_request_id in server.output)
    time.sleep(0.2)
    output = server.output
    assert not [text for text in ("private", "fs_", assessment["id"]) if text in output]
    lines = {line.get("request_id"): line for line in map(json.loads, output.splitlines())}
    assert (
        lines[last_request_id].items()
        >= {"status": 404, "code": "not_found", "role": "frontend"}.items()
    )
    assert lines[last_request_id]["route"] == "/v1/programs/{program}/cases/{case_id:path}"


def test_oversized_headers_are_rejected(two_workers):
    with socket.create_connection(("127.0.0.1", two_workers[0].port), timeout=30) as connection:
        connection.sendall(b"GET /health/live HTTP/1.1\r\nCookie: ".ljust(65_537, b"x"))
        assert b"headers are over 65,536 bytes" in connection.recv(1000)


def test_port_in_use_prints_a_one_line_error(two_workers, sqlite_settings):
    port = two_workers[0].port
    process = run_cli(sqlite_settings, "serve", "--port", port, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith(f"Error: Cannot use port {port}")
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_under_load_completes_accepted_requests(sqlite_settings, workers):
    acknowledged = []

    def assess_until_disconnected(api):
        for _ in range(20_000):
            try:
                acknowledged.append(api.assess()["case_id"])
            except httpx.TransportError:
                return

    with open_service(sqlite_settings, create=True) as service:
        install_toy_program(service)
        with (
            ServerProcess(sqlite_settings, "--workers", workers) as server,
            ThreadPoolExecutor(6) as pool,
        ):
            api = Api(service, server.client)
            api.get_headers("frontend")
            wait_until(lambda: server.output.count(STARTUP_MESSAGE) == int(workers))
            clients = [pool.submit(assess_until_disconnected, api) for _ in range(6)]
            wait_until(lambda: len(acknowledged) > 50)
            # Holding the ledger's lock keeps each client's request in flight during the signal.
            with service.ledger.open_transaction("toy"):
                time.sleep(1)
                count_before = len(acknowledged)
                server.process.terminate()
                wait_until(lambda: is_port_closed(server))
            assert server.process.wait(60) == 0
            assert [client.result() for client in clients] == [None] * 6
            assert len(acknowledged) >= count_before + 6
            assert server.output.count('"status":201') == len(acknowledged)
        with service.ledger.open_repository("toy") as repository:
            recorded = [entry.case_id for entry in repository.list_by_kinds([EntryKind.ASSESSMENT])]
    assert sorted(recorded) == sorted(acknowledged)


def test_workers_do_not_outlive_a_killed_supervisor(sqlite_settings, tmp_path):
    with ServerProcess(sqlite_settings, "--workers", "2", TMPDIR=str(tmp_path)) as server:
        server.process.kill()
        wait_until(lambda: is_port_closed(server))
        assert "Shutting down" in server.output


def test_models_are_loaded_before_the_first_request(sqlite_settings):
    with open_service(sqlite_settings, create=True) as service:
        install_toy_program(service)
    with open_service(sqlite_settings) as service, create_test_client(service) as client:
        assert service.registry._caches().load_scorer.cache_info().currsize == 1
        assert Api(service, client).assess()["advice"]


def test_readiness_follows_the_database_and_liveness_does_not():
    with Postgres() as postgres:
        settings = Settings(database_url=postgres.build_url())
        with open_service(settings) as service, create_test_client(service) as client:

            def get_probe_statuses():
                return [client.get(f"/health/{name}").status_code for name in ("live", "ready")]

            assert get_probe_statuses() == [200, 200]
            postgres.stop()
            assert get_probe_statuses() == [200, 503]
            postgres.start()
            assert get_probe_statuses() == [200, 200]
