"""The Python client against a running server."""

import re
import subprocess
import sys
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import pytest
import xgboost

from finalsay import errors
from finalsay.app.service import open_service
from finalsay.audits.counselors.schema import CounselorsReport
from finalsay.audits.what_if.schema import WhatIfReport
from finalsay.client import Client
from finalsay.settings import Settings
from tests.support.postgres import find_free_port
from tests.support.processes import ServerProcess
from tests.support.toy import HIGH, LOW, Api, make_features


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    settings = Settings(home=tmp_path_factory.mktemp("home"))
    with open_service(settings, create=True) as service:
        key = Api(service, None).install().get_headers("admin")["Authorization"].split()[1]
    with ServerProcess(settings) as server:
        yield server.url, key


@pytest.fixture
def toy(served):
    with Client(*served) as client:
        yield client.program("toy")


def test_importing_the_client_loads_no_server_or_model_library():
    code = "import sys, finalsay.client; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy_modules = {
        "fastapi",
        "starlette",
        "sqlalchemy",
        "numpy",
        "polars",
        "xgboost",
        "shap",
        "numba",
    }
    assert heavy_modules.isdisjoint(loaded_modules)


@pytest.mark.parametrize("case_id", ["plain", "a/b?c#d", ".."])
def test_a_case_goes_from_assessment_to_erasure(toy, case_id):
    assessment = toy.assess(case_id, make_features(np.float32(HIGH)), counselor=case_id)
    assert toy.judge_first(assessment, "low").initial.level == "low"
    assert toy.decide(assessment, "low", 4).decision.override
    assert toy.record_outcomes([{"case_id": case_id, "outcome": np.True_}]).recorded == 1
    assert toy.case(case_id).outcome.outcome is True
    assert toy.feedback(case_id).model_right == 1
    assert toy.survey(case_id).decisions == 1
    assert toy.answer_survey(case_id, changed=0.5).last_answered_at
    assert toy.erase_counselor(case_id).erased == 1
    counselor_report = toy.audit("overrides", counselor=case_id)
    assert counselor_report["n"] + counselor_report["excluded"].get("withheld", 0) == 1
    assert toy.erase(case_id).erased == 1


def test_counselors_and_what_if_reports_match_their_schemas(toy):
    for index in range(40):
        assessment = toy.assess(f"place-{index}", make_features(HIGH), counselor=f"p{index % 2}")
        toy.decide(assessment, "high" if index % 5 else "low", 3)
    counselors = CounselorsReport.model_validate(toy.audit("counselors"))
    assert {"p0", "p1"} <= counselors.groups.keys()
    report = toy.audit("what-if", places=0.25)
    assert WhatIfReport.model_validate(report).n >= 40
    assert report["overall"] != toy.audit("what-if")["overall"]


def test_a_problem_is_raised_as_its_own_exception(toy, served):
    with pytest.raises(errors.OverrideNotAllowed):
        toy.decide(toy.assess("refused", make_features(LOW), counselor="k1"), "high", 4)
    with pytest.raises(errors.InvalidInput) as raised:
        toy.assess("bad", make_features(float("nan")), counselor="k1")
    assert raised.value.field == "features.risk"
    with (
        Client(served[0], "fs_wrong") as unauthenticated_client,
        pytest.raises(errors.NotAuthenticated),
    ):
        unauthenticated_client.programs()


def test_lost_response_is_retried_and_recorded_once(toy, served):
    class DropsTwoResponses(httpx.HTTPTransport):
        dropped_count = 0

        def handle_request(self, request):
            response = super().handle_request(request)
            if self.dropped_count < 2:
                self.dropped_count += 1
                response.close()
                raise httpx.ReadError("the reply was lost")
            return response

    with Client(*served, http=httpx.Client(transport=DropsTwoResponses())) as client:
        assessment = client.program("toy").assess("once", make_features(), counselor="k1")
    assert list(toy.assessments(case_id="once")) == [assessment]


def test_unreachable_error_includes_the_idempotency_key(toy, served):
    class DropsEveryResponse(httpx.HTTPTransport):
        def handle_request(self, request):
            super().handle_request(request).close()
            raise httpx.ReadError("the reply was lost")

    client = Client(*served, retries=0, http=httpx.Client(transport=DropsEveryResponse()))
    with client, pytest.raises(errors.Unreachable) as raised:
        client.program("toy").assess("resent", make_features(), counselor="k1")
    idempotency_key = re.search("idempotency_key='(.*)'", raised.value.message)[1]
    assessment = toy.assess(
        "resent", make_features(), counselor="k1", idempotency_key=idempotency_key
    )
    assert list(toy.assessments(case_id="resent")) == [assessment]


def test_a_pandas_row_a_decimal_and_any_idempotency_key_can_be_sent(toy):
    row = pd.Series(make_features(Decimal("0.25")))
    first, second = (toy.assess("row", row, counselor="k1", idempotency_key="Mü 1") for _ in "ab")
    assert first == second and toy.case("row").assessments[0].features == make_features(0.25)


@pytest.mark.parametrize(
    ("url", "key"),
    [("127.0.0.1:1", "fs_secret"), *(("http://127.0.0.1:1", key) for key in ("", "fs_se\ncret…"))],
)
def test_invalid_url_or_key_is_rejected_without_echoing_the_key(url, key):
    with pytest.raises(errors.InvalidInput) as raised:
        Client(url, key)
    assert "fs_se" not in raised.value.message


def test_closed_port_raises_unreachable():
    client = Client(f"http://127.0.0.1:{find_free_port()}", "key", retries=1)
    with client, pytest.raises(errors.Unreachable, match="did not answer"):
        client.programs()


def test_the_training_iterator_resumes_from_its_cursor(toy):
    def record_labelled_case(case_id):
        toy.decide(toy.assess(case_id, make_features(LOW), counselor="k1"), "low", 3)
        toy.record_outcomes([{"case_id": case_id, "outcome": False}])

    for index in range(5):
        record_labelled_case(f"t{index}")
    feed = toy.training_data(limit=2)
    assert {row.case_id for row in feed} >= {f"t{index}" for index in range(5)}
    record_labelled_case("later")
    assert [row.case_id for row in toy.training_data(after=feed.cursor)] == ["later"]


def test_upload_sends_its_column_map(toy):
    rows = xgboost.DMatrix(np.linspace(0, 1, 40)[:, None], np.arange(40) > 20)
    unnamed_model = xgboost.train({"objective": "binary:logistic"}, rows, 2).save_raw("json")
    with pytest.raises(errors.InvalidModel, match="no names"):
        toy.upload_model(unnamed_model)
    uploaded = toy.upload_model(unnamed_model, column_map=b'{"columns": ["risk"]}')
    assert (uploaded.status, uploaded.card.features) == ("candidate", ["risk"])
    assert toy.models()[-1] == uploaded
