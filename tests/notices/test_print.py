"""The printed notice's page count in Chromium."""

import re

import pytest

from finalsay.app.web import create_app
from finalsay.registry.programs import apply_program
from tests.console.helpers import get_api_key
from tests.support.browser import launch_chromium, serve_in_thread, sign_in
from tests.support.toy import make_toy_program

FEATURES = {
    f"f{index}": {"type": "number", "label": f"Amount of the statement {index} months ago"}
    for index in range(30)
}
SENTENCE = "This simulated sentence is as long as one that an agency would write. "


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def test_a_refused_appeal_with_30_features_prints_on_one_page(api, tmp_path):
    wording = {"risk": "missing a payment", "benefit": "a credit line", "appeal": SENTENCE * 4}
    changes = {"features": FEATURES, "groups": [], "wording": wording}
    program = make_toy_program(name="long", model={"source": "caller"}, **changes)
    apply_program(api.service.registry, program, actor="test")
    api.program = program.name
    factors = [{"feature": name, "effect": "raises"} for name in FEATURES]
    advice = {"model": "v1", "probability": 0.9, "factors": factors}
    features = dict.fromkeys(FEATURES, 123456)
    api.decide(api.assess(case_id="c", office="North", features=features, advice=advice), "high")
    api.post("/cases/c/appeal", {"grounds": "Why"})
    ruling = {"level": "high", "note": "Why", "public_reason": SENTENCE * 7}
    assert api.post("/cases/c/appeal/ruling", ruling, "supervisor:s1").status_code == 201

    with launch_chromium() as browser, serve_in_thread(create_app(api.service)) as url:
        page = browser.new_page(extra_http_headers=api.get_headers("frontend"))
        sign_in(page, url, get_api_key(api, "supervisor:s1"))
        for path in (
            "/v1/programs/long/cases/c/notice",
            "/console/programs/long/case?case_id=c",
            "/console/programs/long/notice?case_id=c",
        ):
            page.goto(url + path)
            for paper_format in ("Letter", "A4"):
                pdf = page.pdf(format=paper_format, path=tmp_path / f"{paper_format}.pdf")
                assert len(re.findall(rb"/Type\s*/Page\b", pdf)) == 1, (path, paper_format)
