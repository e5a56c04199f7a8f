import pytest

from finalsay.app.service import open_service
from finalsay.settings import Settings
from tests.console.helpers import MARKUP, import_simulated_log
from tests.support.toy import Api, create_test_client


@pytest.fixture
def settings(request, sqlite_settings):
    """SQLite settings, except in the tests marked `on_both_databases`."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return sqlite_settings
    url = request.getfixturevalue("postgres").create_database()
    return Settings(**{**sqlite_settings.model_dump(), "database_url": url})


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """Three imported logs: "past", "hidden" (outcomes of grants only) and "marked" (with
    markup).
    """
    home = tmp_path_factory.mktemp("audited")
    settings = Settings(home=home, audits_in_process=True)
    with open_service(settings, create=True) as service, create_test_client(service) as client:
        import_simulated_log(service, home)
        import_simulated_log(service, home, "hidden", observed="granted")
        import_simulated_log(service, home, "marked", mark=MARKUP)
        api = Api(service, client).install()
        api.program = "past"
        yield api
