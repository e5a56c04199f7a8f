import pytest

from finalsay.app.service import open_service
from tests.support.casework import Clock
from tests.support.toy import Api, create_test_client


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def site(sqlite_settings, clock):
    """The API in process on SQLite, with no program yet."""
    with (
        open_service(sqlite_settings, create=True, clock=clock) as service,
        create_test_client(service) as client,
    ):
        yield Api(service, client)
