"""PostgreSQL behind a pooler, on a standby, and with non-default settings."""

import shutil
import subprocess

import psycopg
import pytest

from finalsay.app.service import open_service
from finalsay.errors import Conflict
from finalsay.settings import Settings
from tests.faults.load import LoadGenerator, assert_writes_stored_exactly_once, prepare_service
from tests.support.postgres import Postgres, run_pgbouncer, wait_until
from tests.support.processes import ServerProcess, run_cli
from tests.support.toy import create_test_client


def test_behind_pgbouncer_no_request_fails_and_no_session_is_changed(postgres, tmp_path):
    with run_pgbouncer(postgres) as port:
        url = postgres.create_database().replace(f":{postgres.port}/", f":{port}/")
        settings = Settings(home=tmp_path, database_url=url)
        key = prepare_service(settings)
        with ServerProcess(settings) as server, LoadGenerator(server.url, key) as load:
            load.wait_for_decisions(100)
        assert not load.refusals
        assert_writes_stored_exactly_once(settings, load)
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other_connection:
            assert {other_connection.execute("SHOW lock_timeout").fetchone() for _ in range(9)} == {
                ("0",)
            }


def test_a_database_that_is_not_utf8_is_refused_at_the_start(postgres, tmp_path):
    url = postgres.create_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with pytest.raises(Conflict, match="encoding is LATIN1"):
        open_service(Settings(home=tmp_path, database_url=url))


def test_commits_are_durable_when_synchronous_commit_is_off(postgres, tmp_path):
    url = postgres.create_database()
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with (
        open_service(Settings(home=tmp_path, database_url=url)) as service,
        service.ledger.database.open_transaction() as connection,
    ):
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_on_a_standby_the_service_is_not_ready_until_the_promotion(tmp_path):
    with Postgres() as primary:
        open_service(
            Settings(home=tmp_path, database_url=primary.build_url())
        ).ledger.database.close()
        with (
            Postgres(primary=primary) as standby,
            open_service(Settings(home=tmp_path, database_url=standby.build_url())) as service,
            create_test_client(service) as client,
        ):
            assert client.get("/health/ready").status_code == 503
            standby.promote()
            assert client.get("/health/ready").status_code == 200


def test_only_the_command_that_creates_a_database_warns(settings):
    create = ("keys", "create", "ops", "--role", "admin")
    location = "PostgreSQL" if settings.database_url else str(settings.home)
    assert f"new, empty ledger in {location}" in run_cli(settings, *create).stderr
    assert "new, empty" not in run_cli(settings, *create).stderr


@pytest.mark.parametrize("revoked_privilege", ["CREATE", "ALL"])
def test_role_without_schema_privileges_is_told_the_grant(postgres, tmp_path, revoked_privilege):
    url, role = postgres.create_database(), f"lacks_{revoked_privilege.lower()}"
    database_name = url.rpartition("/")[2]
    postgres.execute(f"CREATE ROLE {role} LOGIN")
    postgres.execute(f"REVOKE {revoked_privilege} ON SCHEMA public FROM PUBLIC", database_name)
    settings = Settings(home=tmp_path, database_url=url.replace("postgres@", f"{role}@"))
    stderr = " ".join(run_cli(settings, "migrate", check=False).stderr.split())
    grant = stderr[stderr.index("GRANT") :].replace("role_name", role)
    postgres.execute(grant, database_name)
    with open_service(settings) as service:
        service.ledger.database.require_writable()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["5", "15000", "10"]),
        ("?connect_timeout=30&tcp_user_timeout=60000&keepalives_idle=45", ["30", "60000", "45"]),
    ],
)
def test_url_parameters_override_the_default_timeouts(postgres, tmp_path, query, expected):
    with (
        open_service(
            Settings(home=tmp_path, database_url=postgres.create_database() + query)
        ) as service,
        service.ledger.database.open_connection() as connection,
    ):
        parameters = connection.connection.driver_connection.info.get_parameters()
    names = ("connect_timeout", "tcp_user_timeout", "keepalives_idle")
    assert [parameters[name] for name in names] == expected


def test_tls_is_used_when_the_home_directory_is_inaccessible(tmp_path, monkeypatch):
    with Postgres() as server:
        key, certificate = (server.directory / "data" / f"server.{end}" for end in ("key", "crt"))
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
        command += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        if server.user:
            shutil.chown(key, server.user)
        server.execute("ALTER SYSTEM SET ssl = on")
        server.execute("SELECT pg_reload_conf()")
        is_encrypted_query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        wait_until(lambda: server.execute(is_encrypted_query) == [(True,)])
        # Unlike permission bits, a symbolic link loop also denies access to root.
        (tmp_path / "loop").symlink_to("loop")
        monkeypatch.setenv("HOME", str(tmp_path / "loop"))
        assert server.execute(is_encrypted_query) == [(False,)]
        for query in ("", "?sslmode=require", f"?sslmode=verify-full&sslrootcert={certificate}"):
            with (
                open_service(
                    Settings(home=tmp_path, database_url=server.build_url() + query)
                ) as service,
                service.ledger.database.open_connection() as connection,
            ):
                assert connection.exec_driver_sql(is_encrypted_query).scalar()
