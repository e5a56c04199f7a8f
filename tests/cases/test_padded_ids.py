"""Case ids with surrounding whitespace, such as " padded", which release 0.1.0 stored untrimmed."""

import gzip

from finalsay.app.service import open_service
from tests.support.prerequisites import ROOT
from tests.support.toy import Api, create_test_client


def test_a_trimmed_id_resolves_to_the_case_stored_with_whitespace(sqlite_settings):
    database_bytes = gzip.decompress(
        (ROOT / "tests/fixtures/0.1.0-casework/finalsay.db.gz").read_bytes()
    )
    sqlite_settings.home.mkdir()
    (sqlite_settings.home / "finalsay.db").write_bytes(database_bytes)
    with open_service(sqlite_settings) as service, create_test_client(service) as client:
        api = Api(service, client)
        request_body = api.make_case(case_id="padded", counselor=None)
        assert (
            api.post("/assessments", request_body, "counselor:k1:o1").json()["code"] == "case_taken"
        )
        rescored = api.assess(case_id="padded", office="o1")
        assert (rescored["case_id"], rescored["in_force"]["level"]) == (" padded", "high")
        batch = api.post("/assessments/batch", {"items": [request_body]}).json()["items"]
        assert batch[0]["case_id"] == " padded"
        assert len(api.get("/assessments", case_id="padded ").json()["items"]) == 3
        assert api.post("/outcomes", {"items": [{"case_id": "padded", "outcome": True}]}).is_success
        assert api.get("/cases/padded").json()["outcome"]["outcome"] is True
        assert api.call("DELETE", "/cases/padded", "admin").json()["erased"] == 1
        recreated = api.assess(case_id="padded", office="o1")
        assert (recreated["case_id"], recreated["in_force"]) == ("padded", None)
