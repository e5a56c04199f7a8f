"""A simulated agency with a log of any size, and a driver for each of its four interfaces."""

import itertools
import re
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import polars as pl

from finalsay.app.service import open_service
from finalsay.auth.roles import Caller, Role
from finalsay.cases.assessments import assess_case
from finalsay.cases.decisions import decide_case
from finalsay.client import Client
from finalsay.imports.decision_logs import import_log
from finalsay.program import Program
from finalsay.registry.programs import apply_program
from finalsay.schemas.assessments import AssessmentRequest, DecisionRequest
from tests.benchmarks import scale, world
from tests.support.processes import ServerProcess, run_cli

ASSESSED_SHARE = 0.25
"""The share of decisions made through the service.

The rest are imported, which is faster, and do not appear in assessment lists.
"""
DENIED_FEATURES = world.generate_cases("large", 1, seed=26).row(0, named=True)
"""A case that the model advises to deny, so that it can be corrected or appealed."""
FEATURES_WITH_NULLS = DENIED_FEATURES | {"n3": None, "b3": None}
FEATURE_FORM_FIELDS = {
    f"features.{name}": ("no", "yes")[value] if isinstance(value, bool) else value
    for name, value in DENIED_FEATURES.items()
}
ADVICE = {"model": "own", "probability": 0.2, "factors": [{"feature": "n0", "contribution": -1}]}
SURVEY_ANSWERS = {"own_accuracy": 0.7, "changed": 0.2, "trust": True, "confidence": 4}


def install_agency(settings, directory, model, row_count):
    """Create the programs and the log. Return the admin's, counselor's and frontend's keys."""
    admin_key = world.install_program(settings, "large", model)
    assessed_count = int(row_count * ASSESSED_SHARE)
    stored = world.build_program("large").to_stored_dict() | {"survey": {"every": 1}}
    caller_program = stored | {"name": "caller", "model": {"source": "caller"}}
    scale.write_log(directory / "log.csv", row_count - assessed_count)
    staff = pl.DataFrame({"counselor": [f"k{index}" for index in range(400)]})
    staff.with_columns(tenure=pl.int_range(400) % 30).write_csv(directory / "staff.csv")
    answers = staff.with_columns(**SURVEY_ANSWERS, answered_at=pl.lit("2026-01-01"))
    answers.write_csv(directory / "answers.csv")
    pl.DataFrame({"office": [f"new{index}" for index in range(20)]}).write_csv(
        directory / "offices.csv"
    )
    with open_service(settings) as service:
        for program in (stored, caller_program):
            apply_program(service.registry, Program.model_validate(program), actor="bench")
        import_log(service.decisions, "bench", directory / "log.csv", actor="bench")
        _assess_and_decide(service, assessed_count)
        counselor_key = service.keys.create_key("k1", Role.COUNSELOR, actor="bench", office="o1")
        frontend_key = service.keys.create_key("frontend", Role.FRONTEND, actor="bench")
    run_cli(settings, "surveys", "import", "bench", directory / "answers.csv")
    return admin_key, counselor_key, frontend_key


def _assess_and_decide(service, decision_count):
    """Assess `decision_count` + 20 cases, and decide all but the last 20 as advised."""
    common_arguments = (service.decisions, Caller("bench", Role.FRONTEND), "bench")
    cases = world.generate_cases("large", decision_count + 20, seed=3).iter_rows(named=True)
    requests = (
        AssessmentRequest(
            case_id=f"live-{index}",
            counselor=f"k{index % 400}",
            office=f"o{index % 20}",
            features=case,
        )
        for index, case in enumerate(cases)
    )
    while batch := list(itertools.islice(requests, 500)):
        assessments = service.ledger.write_batch(
            [assess_case(*common_arguments, request) for request in batch]
        )
        writes = [
            decide_case(
                *common_arguments,
                assessment.id,
                DecisionRequest(level=assessment.advice.level, confidence=3),
            )
            for assessment in assessments[:decision_count]
        ]
        decision_count -= len(writes)
        for result in service.ledger.write_batch(writes) if writes else ():
            assert not isinstance(result, Exception), result


@contextmanager
def serve_agency(settings, directory, keys):
    """Start a server and yield an `InterfaceDriver` for it."""
    # Postpone the periodic monitor check, which would run concurrently with the measurements.
    with (
        ServerProcess(settings, FINALSAY_CHECK_SECONDS="86400") as server,
        Client(server.url, keys[0], timeout=600) as client,
        Client(server.url, keys[2]) as frontend,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as admin,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as counselor,
    ):
        server.client.headers["Authorization"] = f"Bearer {keys[0]}"
        server.client.timeout = 600
        browsers = [_sign_in(*pair) for pair in zip((admin, counselor), keys[:2], strict=True)]
        yield InterfaceDriver(settings, directory, server, client, frontend, browsers)


def _sign_in(browser, key):
    """Sign `browser` in, and return it with its CSRF token."""
    browser.post("/console/sign-in", data={"key": key})
    page = browser.get("/console/programs/bench/new", follow_redirects=True)
    return browser, re.search(r'name="token" value="([^"]*)"', page.text)[1]


class InterfaceDriver:
    """Sends one request through the HTTP API, the client, the console or the command line."""

    def __init__(self, settings, directory, server, client, frontend, browsers):
        self.settings = settings
        self.directory = directory
        self.server = server
        self.browsers = browsers
        self.api, self.caller = client.program("bench"), client.program("caller")
        # Use a separate frontend key, because whoever made a decision cannot rule on its appeal.
        self._frontend = frontend.program("bench")
        self._numbers = itertools.count(time.time_ns())

    def create_case(self, stage):
        """Create a case at `stage`: "new", "open", "denied", "appealed" or "answered"."""
        case = SimpleNamespace(case_id=f"new-{next(self._numbers)}", caller=self.caller)
        if stage != "new":
            case.id = self._frontend.assess(
                case.case_id, DENIED_FEATURES, counselor="k1", office="o1"
            ).id
        if stage not in ("new", "open"):
            case.decided = self._frontend.decide(case.id, "low", 3).decision.decided_at.isoformat()
        if stage == "appealed":
            self._frontend.appeal(case.case_id, "Simulated.")
        if stage == "answered":
            self.api.answer_survey("k1", **SURVEY_ANSWERS)
        return case

    def call_http(self, request, case):
        method, path, body = _format_request(request, case)
        _assert_success(self.server.client.request(method, f"/v1/programs/bench{path}", json=body))

    def call_client(self, call, case):
        call(self.api, case)

    def call_console(self, request, case):
        """Send a console request. A form's time includes the page that it redirects to."""
        method, path, form = _format_request(request, case)
        browser, token = self.browsers[path == "/survey"]
        form = form and form | {"token": token}
        url = f"/console/programs/bench{path}"
        response = browser.request(method, url, data=form, follow_redirects=True)
        _assert_success(response)
        assert 'role="alert"' not in response.text, f"{url} shows a validation error."

    def call_command(self, arguments, case):
        arguments = arguments.format(**vars(case)).split()
        process = run_cli(self.settings, *arguments, check=False, cwd=self.directory)
        # `check` exits 3 while an alert is open.
        assert process.returncode in (0, 3), process.stderr


def _format_request(request, case):
    """Return the method, path and body of `request`, with the fields of `case` substituted."""
    line, body = request if isinstance(request, tuple) else (request, None)
    body = body and {
        name: value.format(**vars(case)) if isinstance(value, str) else value
        for name, value in body.items()
    }
    return *line.format(**vars(case)).split(), body


def _assert_success(response):
    assert response.is_success, f"{response.url}: {response.status_code} {response.text[-1000:]}"
