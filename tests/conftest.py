import os
import random
from contextlib import ExitStack

import pytest
from hypothesis import settings as hypothesis_settings

from finalsay.app.service import open_service
from finalsay.ledger import secrets
from finalsay.settings import Settings
from tests.support.postgres import Postgres
from tests.support.toy import Api, create_test_client

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# Tests must never touch the developer's own data.
for name in [name for name in os.environ if name.startswith("FINALSAY_")]:
    del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Seed the database secrets, from which arms and the lottery are drawn.

    This is a hook so that it runs before module-scoped and session-scoped fixtures.
    """
    secrets.token_bytes = random.Random(0).randbytes


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_settings(tmp_path):
    return Settings(home=tmp_path / "home", audits_in_process=True)


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, sqlite_settings):
    """Settings for an empty database, once for SQLite and once for PostgreSQL."""
    if request.param == "sqlite":
        return sqlite_settings
    url = request.getfixturevalue("postgres").create_database()
    return Settings(**{**sqlite_settings.model_dump(), "database_url": url})


@pytest.fixture
def service(settings):
    with open_service(settings, create=True) as opened:
        yield opened


@pytest.fixture
def api(service):
    """The API in process, with the toy program installed."""
    with create_test_client(service) as client:
        yield Api(service, client).install()


@pytest.fixture
def api_with(sqlite_settings):
    """A factory for the toy API on SQLite, with overridden settings."""
    with ExitStack() as stack:

        def create_api(**changes):
            settings = Settings(**{**sqlite_settings.model_dump(), **changes})
            service = stack.enter_context(open_service(settings, create=True))
            return Api(service, stack.enter_context(create_test_client(service))).install()

        yield create_api
