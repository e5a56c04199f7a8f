"""Webhook delivery. Requests go only to the test's own receiver; other URLs are only validated."""

import asyncio
import gzip
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import polars as pl
import pytest

from finalsay.app.service import open_service
from finalsay.db.driver import execute_sql
from finalsay.errors import Conflict, InvalidInput, NotFound
from finalsay.integrity.verification import verify_ledger
from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.settings import Settings
from finalsay.webhooks import delivery, sender
from finalsay.webhooks import repository as webhook_repository
from finalsay.webhooks.subscriptions import (
    add_webhook,
    list_webhooks,
    parse_webhook_url,
    remove_webhook,
    resume_webhook,
    rotate_secret,
)
from tests.support.casework import decide_cases as work_through
from tests.support.manual import read_code_blocks
from tests.support.postgres import find_free_port
from tests.support.prerequisites import ROOT
from tests.support.processes import ServerProcess, run_cli, run_cli_json
from tests.support.receiver import Receiver
from tests.support.toy import Api, install_toy_program, make_features


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def ledger(service):
    install_toy_program(service)
    return service.ledger


@pytest.fixture
def webhook(ledger, receiver):
    added = add_webhook(ledger, "toy", receiver.url, actor="test")
    receiver.secret = added.secret
    return added


def decide_cases(service, count, prefix="c"):
    work_through(service, "toy", pl.DataFrame([make_features()] * count), prefix=prefix)
    return [f"{prefix}{number}" for number in range(count)]


def deliver_once(ledger, webhook):
    """Deliver one batch, and return the webhook's status."""
    asyncio.run(delivery.deliver_batch(ledger, webhook.id, threading.Event()))
    return list_webhooks(ledger)[0]


def list_case_ids(events):
    return [event["case_id"] for event in events]


@pytest.fixture(autouse=True)
def _long_timeouts(monkeypatch):
    """Raise the time limits, so that a busy machine cannot end a batch early."""
    monkeypatch.setattr(delivery, "BATCH_SECONDS", 100)
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 100)
    monkeypatch.setattr(delivery, "LEASE_SECONDS", 300)


@pytest.mark.parametrize(
    "url",
    [
        "https://cases.example.org/hook?token=1",
        "HTTPS://cases.example.org:8443",
        "http://localhost:8000/",
        "http://127.0.0.1/",
        "http://[::1]:8000/",
    ],
)
def test_https_and_loopback_are_valid_addresses(url):
    assert parse_webhook_url(url).host


@pytest.mark.parametrize(
    "url",
    [
        *("", "cases.example.org", "https://", "https:///hook", "https://[::1", "https://xn--/"),
        *("http://cases.example.org/", "ftp://localhost/", "http://localhost.example.org/"),
        *("http://127.0.0.1.example.org/", "http://localhost@example.org/"),
        *("http://example.org#@localhost/", "https://user:password@example.org/"),
        *("https://example.org:0/", "https://example.org:70000/", "https://example.org:port/"),
        *("https://example.org/a b", "https://example.org/\n", "https://example.org/\udcff"),
        pytest.param("https://example.org/" + "x" * 2000, id="long"),
    ],
)
def test_any_other_address_is_refused(url):
    with pytest.raises(InvalidInput, match="address"):
        parse_webhook_url(url)


def test_failed_event_blocks_later_ones_and_delivery_appends_no_entry(
    service, ledger, webhook, receiver
):
    sent = decide_cases(service, 5)
    heads = ledger.read_head("toy"), ledger.read_head(SERVICE_CHAIN)
    unreachable_status = deliver_once(ledger, webhook)
    assert (
        unreachable_status.behind,
        unreachable_status.failures,
        unreachable_status.last_error[:17],
    ) == (5, 1, "Could not connect")
    assert (
        unreachable_status.waiting_since
        <= unreachable_status.last_error_at
        < unreachable_status.next_try_at
    )

    receiver.listen()
    receiver.respond = lambda event: (
        (503, {"Retry-After": "200"}) if event["case_id"] == "c2" else (200, {})
    )
    resume_webhook(ledger, webhook.id)
    throttled_status = deliver_once(ledger, webhook)
    assert (throttled_status.behind, throttled_status.last_error) == (
        3,
        "The receiver answered 503.",
    )
    assert (
        throttled_status.next_try_at - throttled_status.last_error_at
    ).total_seconds() == pytest.approx(200, abs=1)
    assert deliver_once(ledger, webhook) == throttled_status
    assert len(receiver.requests) == 3

    receiver.respond = lambda event: (204, {})
    resume_webhook(ledger, webhook.id)
    final_status = deliver_once(ledger, webhook)
    assert (final_status.behind, final_status.failures, final_status.waiting_since) == (0, 0, None)
    assert list_case_ids(receiver.accepted) == sent
    assert receiver.requests[2] == receiver.requests[3] == ("/hook", receiver.accepted[2]["id"])
    assert (ledger.read_head("toy"), ledger.read_head(SERVICE_CHAIN)) == heads


def test_backoff_doubles_up_to_five_minutes():
    for failures in range(8):
        assert delivery.compute_backoff_seconds(failures) == pytest.approx(2**failures, rel=0.21)
    assert (
        delivery.compute_backoff_seconds(10**6)
        == delivery.compute_backoff_seconds(0, "9" * 5000)
        == 300
    )
    assert delivery.compute_backoff_seconds(0, "²") < 2


def test_redirect_is_not_followed_and_410_pauses(service, ledger, webhook, receiver):
    decide_cases(service, 1)
    receiver.listen().respond = lambda event: (307, {"Location": "/moved"})
    assert "Redirects are not followed" in deliver_once(ledger, webhook).last_error
    receiver.respond = lambda event: (410, {})
    resume_webhook(ledger, webhook.id)
    gone_status = deliver_once(ledger, webhook)
    assert (gone_status.behind, gone_status.paused) == (1, "The receiver answered 410 Gone.")
    assert [path for path, _ in receiver.requests] == ["/hook"] * 2
    assert resume_webhook(ledger, webhook.id).paused is None


def test_a_receiver_that_hangs_times_out(service, ledger, webhook, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.2)
    decide_cases(service, 1)
    receiver.listen().respond = lambda event: None
    assert deliver_once(ledger, webhook).last_error == "No answer within 0.2 seconds."


def test_loopback_is_never_reached_through_a_proxy(service, ledger, webhook, receiver, monkeypatch):
    with Receiver() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        decide_cases(service, 1)
        receiver.listen()
        assert deliver_once(ledger, webhook).behind == 0


def test_invalid_proxy_url_is_reported_as_a_failure(service, ledger, webhook, monkeypatch):
    monkeypatch.setattr(delivery, "find_proxy", lambda _: "http://127.0.0.1:port")
    decide_cases(service, 1)
    assert "proxy" in deliver_once(ledger, webhook).last_error


def test_both_secrets_sign_during_a_rotations_overlap(service, ledger, webhook, receiver):
    rotated = rotate_secret(ledger, webhook.id, timedelta(hours=1), actor="test")
    receiver.listen()
    for prefix, secret in {"old": webhook.secret, "new": rotated.secret}.items():
        receiver.secret = secret
        decide_cases(service, 1, prefix)
        assert deliver_once(ledger, webhook).behind == 0
    assert rotated.list_signing_secrets(datetime.now(UTC) + timedelta(hours=2)) == [rotated.secret]
    assert not any(result.fault for result in verify_ledger(ledger.database))
    with ledger.database.open_transaction() as connection:
        execute_sql(connection, "UPDATE webhooks SET previous_secret_expires_at = ?", 2**62)
    assert any(result.fault for result in verify_ledger(ledger.database))


def test_rotation_without_overlap_drops_the_old_secret(ledger, webhook, settings):
    output = run_cli(settings, "webhooks", "rotate", webhook.id, "--overlap-hours", 0).stdout
    with ledger.database.open_connection() as connection:
        (stored,) = webhook_repository.list_all_webhooks(connection)
    assert stored.list_signing_secrets(datetime.now(UTC)) == [output.strip()] != [webhook.secret]
    remove_webhook(ledger, webhook.id, actor="test")
    assert not any(result.fault for result in verify_ledger(ledger.database))


def test_https_needs_a_certificate_that_is_trusted(
    service, ledger, receiver, tmp_path, monkeypatch
):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    webhook = add_webhook(ledger, "toy", receiver.url.replace("http", "https"), actor="test")
    receiver.listen().secret = webhook.secret
    decide_cases(service, 1)
    assert "certificate is not trusted" in deliver_once(ledger, webhook).last_error
    monkeypatch.setattr(delivery, "_load_ssl_context", delivery._load_ssl_context.__wrapped__)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    resume_webhook(ledger, webhook.id)
    assert "settings are unusable" in deliver_once(ledger, webhook).last_error
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    resume_webhook(ledger, webhook.id)
    assert deliver_once(ledger, webhook).behind == 0


def test_senders_are_serialized_and_a_hanging_receiver_blocks_no_other(
    service, settings, ledger, webhook, receiver, monkeypatch
):
    monkeypatch.setattr(sender, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(delivery, "_MAX_BATCH_SIZE", 7)
    receiver.listen().respond = lambda event: time.sleep(0.002) or (204, {})
    with ExitStack() as senders, Receiver() as hanging:
        hanging.secret = add_webhook(ledger, "toy", hanging.url, actor="test").secret
        hanging.listen().respond = lambda event: None
        for _ in range(3):
            running = sender.WebhookSender(senders.enter_context(open_service(settings)).ledger)
            running.start()
            senders.callback(running.stop)
        sent = [case_id for prefix in "abc" for case_id in decide_cases(service, 20, prefix)]
        receiver.wait_until(lambda: len(receiver.accepted) >= len(sent))
        hanging.wait_until(lambda: hanging.requests)
        assert len(hanging.requests) == 1
        remove_webhook(ledger, hanging.url, actor="test")
    assert (list_case_ids(receiver.accepted), receiver.max_in_flight_count) == (sent, 1)


def test_progress_is_saved_only_under_the_lease_and_for_an_existing_entry(service, ledger, webhook):
    decide_cases(service, 2)
    database, head = ledger.database, ledger.read_head("toy")
    expired_lease = webhook_repository.acquire_lease(database, webhook.id, "first", 0)
    active_lease = webhook_repository.acquire_lease(database, webhook.id, "second", 100)
    webhook_repository.release_lease(database, expired_lease, head, None)
    resume_webhook(ledger, webhook.id)
    assert webhook_repository.acquire_lease(database, webhook.id, "third", 100) is None
    webhook_repository.release_lease(
        database, active_lease, (head[0], "the hash of a lost history"), None
    )
    assert list_webhooks(ledger)[0].behind == 2


def test_a_new_secret_loses_no_event(service, ledger, webhook, receiver):
    receiver.listen()
    sent = decide_cases(service, 2)
    deliver_once(ledger, webhook)
    sent += decide_cases(service, 2, "d")
    with pytest.raises(Conflict, match=f"rotate {webhook.id}"):
        add_webhook(ledger, "toy", receiver.url, actor="test")
    cursor = remove_webhook(ledger, webhook.id, actor="test").cursor
    replacement = add_webhook(ledger, "toy", receiver.url, actor="test", after=cursor)
    receiver.secret = replacement.secret
    assert deliver_once(ledger, webhook).behind == 2
    assert deliver_once(ledger, replacement).behind == 0
    assert (list_case_ids(receiver.accepted), replacement.secret != webhook.secret) == (sent, True)
    for program in ("absent", SERVICE_CHAIN):
        with pytest.raises(NotFound):
            add_webhook(ledger, program, receiver.url, actor="test")


def test_verify_detects_changed_deleted_or_unlogged_webhook(ledger, webhook):
    def verify_with_rows(*rows):
        with ledger.database.open_transaction() as connection:
            execute_sql(connection, "DELETE FROM webhooks")
            for row in rows:
                webhook_repository.insert_webhook(connection, row)
        return [result.fault for result in verify_ledger(ledger.database) if result.fault]

    changed = ["the stored webhook is missing or changed"]
    assert verify_with_rows() == changed
    for column in ("url", "secret", "program"):
        assert (
            verify_with_rows(webhook._replace(**{column: getattr(webhook, column) + "x"}))
            == changed
        )
    assert verify_with_rows(webhook) == []
    remove_webhook(ledger, webhook.id, actor="test")
    assert verify_with_rows(webhook) == ["a webhook is stored that is not on record"]
    assert verify_with_rows() == []


def test_migrated_home_supports_webhooks_and_restore_pauses_them(
    settings, postgres, receiver, tmp_path
):
    old_database = gzip.decompress((ROOT / "tests/fixtures/0.1.0/finalsay.db.gz").read_bytes())
    if settings.database_url:
        (tmp_path / "old.db").write_bytes(old_database)
        run_cli(settings, "restore", tmp_path / "old.db", "--as-it-was")
        with (
            open_service(settings) as service,
            service.ledger.database.open_transaction() as connection,
        ):
            execute_sql(connection, "DROP TABLE webhooks")
            execute_sql(connection, "UPDATE alembic_version SET version_num = '0001'")
    else:
        settings.home.mkdir()
        (settings.home / "finalsay.db").write_bytes(old_database)
    url = f"{receiver.url}?token=private"
    added = run_cli_json(settings, "webhooks", "add", "toy", url, "--after", "0")
    receiver.listen().secret = added["secret"]
    run_cli(settings, "backup", "--out", tmp_path / "all.backup")
    database_url = None if settings.database_url else postgres.create_database()
    other_settings = Settings(home=tmp_path / "other", database_url=database_url)
    assert (
        f"resume {added['id']}"
        in run_cli(other_settings, "restore", tmp_path / "all.backup", "--as-it-was").stderr
    )
    with open_service(other_settings) as service:
        with service.ledger.database.open_connection() as connection:
            entries = str(execute_sql(connection, "SELECT * FROM entries"))
            (webhook,) = webhook_repository.list_all_webhooks(connection)
        assert added["secret"][6:] not in entries
        assert "private" not in entries
        paused = deliver_once(service.ledger, webhook)
        assert (paused.paused, receiver.requests) == ("It was restored from a backup.", [])
        resume_webhook(service.ledger, webhook.id)
        assert deliver_once(service.ledger, webhook).behind == 0
        assert not any(result.fault for result in verify_ledger(service.ledger.database))
    assert len(receiver.accepted) == paused.behind
    assert "decision" in {event["type"] for event in receiver.accepted}


def test_the_manuals_receiver_and_poller_run_against_a_real_server(sqlite_settings):
    settings, port = sqlite_settings, find_free_port()
    poller, example = read_code_blocks("docs/events.md", "python")
    url = f"http://127.0.0.1:{port}/"
    with open_service(settings, create=True) as service:
        install_toy_program(service)
        secret = run_cli(settings, "webhooks", "add", "toy", url).stdout.strip()
        environment = os.environ | {"WEBHOOK_SECRET": secret, "PORT": str(port)}
        with ExitStack() as stack:
            process = subprocess.Popen(
                [sys.executable, "-c", example], env=environment, stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            watchdog = threading.Timer(120, process.terminate)
            watchdog.start()
            stack.callback(watchdog.cancel)
            with ServerProcess(settings) as server:
                api = Api(service, server.client)
                api.decide(api.assess(case_id="Ä-1"), "high").raise_for_status()
                assert process.stdout.readline() == "decision Ä-1\n"
                assert httpx.post(url, content="{}", trust_env=False).status_code == 401
                key = api.get_headers("frontend")["Authorization"].split()[1]
                environment |= {"URL": server.url, "KEY": key, "PROGRAM": "toy"}
                polled = subprocess.check_output([sys.executable, "-c", poller], env=environment)
                assert "decision Ä-1\nNext time" in polled.decode()
    listing = run_cli(settings, "webhooks", "list").stdout
    assert "Up to date." in listing
    (status,) = run_cli_json(settings, "webhooks", "list", "toy")
    assert secret not in listing + json.dumps(status)
    assert run_cli_json(settings, "webhooks", "resume", status["id"]) == status
    assert run_cli_json(settings, "webhooks", "remove", url) == status
    assert "No webhook" in run_cli(settings, "webhooks", "remove", url, check=False).stderr
