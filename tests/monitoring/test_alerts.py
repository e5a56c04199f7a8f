"""Recorded alerts, through the command line, a server, the API and the console."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from finalsay.app.service import open_service
from finalsay.auth.access_log import list_access_records
from finalsay.client import Client
from finalsay.ledger.entry import SERVICE_CHAIN
from finalsay.ledger.store import utc_now
from finalsay.monitoring import alerts, leases
from finalsay.monitoring.monitors import replay_monitors
from finalsay.registry.programs import apply_program
from finalsay.reporting.html_report import render_report
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.workers.monitor_checks import run_monitors, run_monitors_if_due
from finalsay.workers.server import Server
from tests.console.helpers import MARKUP, ConsoleClient, extract_text, get_api_key
from tests.monitoring.simulated_logs import START, Agency, make_step_change
from tests.support.processes import ServerProcess, run_cli
from tests.support.toy import LOW, MEDIUM, Api, create_test_client

RUSHING_AGENCY = Agency(
    weeks=24, weekly=50, counselors=6, offices=1, seconds=make_step_change(0.1, 10, 16)
)
"""Decisions take a tenth of the time from week 10 to week 15."""


@pytest.fixture
def sqlite_service(sqlite_settings):
    # No entry is dated before an earlier one, so the ledger begins before any test's clock does.
    with open_service(sqlite_settings, create=True, clock=lambda: START) as opened:
        opened.ledger.clock = utc_now
        yield opened


@pytest.fixture
def imported_api(sqlite_service, tmp_path):
    RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, (0, 16))
    with create_test_client(sqlite_service) as client:
        yield Api(sqlite_service, client, "test")


def list_entry_kinds(service, program="test", entry_kinds=alerts.ALERT_KINDS):
    with service.ledger.open_repository(program) as stored:
        return [entry.kind for entry in stored.list_by_kinds(entry_kinds)]


def test_check_exits_3_until_the_alert_is_acknowledged(sqlite_service, tmp_path):
    RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, (0, 16))
    head = sqlite_service.ledger.read_head("test")

    def run_check_command(*arguments):
        process = run_cli(
            sqlite_service.settings, "check", "test", "--json", *arguments, check=False
        )
        return process.returncode, json.loads(process.stdout)["alerts"]

    exit_code, (replayed,) = run_check_command("--until", "2025-04-21")
    assert (exit_code, replayed["id"], sqlite_service.ledger.read_head("test")) == (3, None, head)
    exit_code, (alert,) = run_check_command()
    assert (exit_code, alert["monitor"]) == (3, "median_seconds")
    assert (alert["since"], alert["raised_at"]) == ("2025-03-17T00:00:00Z", replayed["raised_at"])
    run_cli(sqlite_service.settings, "acknowledge", "test", alert["id"], "--note", "A new form.")
    assert "A new form." in run_cli(sqlite_service.settings, "check", "test").stdout


def test_a_rise_in_referrals_raises_an_alert(sqlite_service):
    now = START
    sqlite_service.ledger.clock = lambda: now
    with create_test_client(sqlite_service) as client:
        api = Api(sqlite_service, client).install(automation={"levels": ["low"], "review_rate": 0})
        for referred_count in (2, 3, 2, 1, 2, 3, 2, 2, 20, 20, 20):
            risks = [MEDIUM] * referred_count + [LOW] * (40 - referred_count)
            batch = {"items": [api.make_case(risk) for risk in risks]}
            for assessment in api.post("/assessments/batch", batch).json()["items"]:
                if assessment["status"] != "decided":
                    api.decide(assessment, "medium").raise_for_status()
            now += timedelta(weeks=1)
    raised = run_monitors(sqlite_service, "toy", "test")
    (alert,) = (alert for alert in raised if alert.monitor == "referral_rate")
    assert (alert.status, alert.since) == ("open", START + timedelta(weeks=8))


def test_later_imports_close_an_alert_and_never_repeat_it(sqlite_service, tmp_path):
    RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, (4, 13))
    (first,) = run_monitors(sqlite_service, "test", "test")
    for weeks, status in ((0, 4), "open"), ((13, 16), "open"), ((16, 24), "closed"):
        RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, weeks)
        assert [
            (alert.id, alert.status) for alert in run_monitors(sqlite_service, "test", "test")
        ] == [(first.id, status)]
    run_monitors(sqlite_service, "test", "test")
    assert list_entry_kinds(sqlite_service) == [EntryKind.ALERT_OPENED, EntryKind.ALERT_CLOSED]
    assert alerts.load_alerts(sqlite_service.ledger, "test")[0].ended_at > START + timedelta(
        weeks=16
    )


def test_alert_closes_when_its_monitor_is_removed(sqlite_service, tmp_path):
    RUSHING_AGENCY.import_weeks(
        sqlite_service,
        tmp_path,
        (0, 6),
        monitors=[{"name": "m", "figure": "grant_rate", "max": 0.1}],
    )
    assert [alert.status for alert in run_monitors(sqlite_service, "test", "test")] == ["open"]
    RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, (6, 7))
    assert [alert.closing for alert in run_monitors(sqlite_service, "test", "test")] == [
        alerts.NOT_REPRODUCED_REASON
    ]


def test_concurrent_checks_open_one_alert(service, tmp_path):
    RUSHING_AGENCY.import_weeks(service, tmp_path, (0, 12))
    dataset = service.datasets.read("test")
    signals = replay_monitors(dataset, dataset.now)
    with ThreadPoolExecutor(4) as pool:
        arguments = (service.ledger, "test", signals, dataset.as_of, "test")
        for job in [pool.submit(alerts.record_alert_changes, *arguments) for _ in range(4)]:
            job.result()
    # A check that read the ledger sooner and found nothing does not close it either.
    assert (
        alerts.record_alert_changes(service.ledger, "test", [], dataset.as_of - 1, "test") is None
    )
    assert list_entry_kinds(service) == [EntryKind.ALERT_OPENED]


def test_further_decline_is_a_new_alert_only_after_acknowledgement():
    def apply_two_drops(weeks):
        return make_step_change(0.3, 10)(weeks) * make_step_change(0.1, 30)(weeks)

    signals = replace(RUSHING_AGENCY, weeks=40, seconds=apply_two_drops).replay_signals()
    (first,) = alerts.reconcile_alerts([], signals)
    acknowledgement = alerts.Acknowledgement(by="a", at=first.raised_at, note=None)
    acknowledged = first.model_copy(
        update={"id": "1", "status": "acknowledged", "acknowledgement": acknowledgement}
    )
    assert [alert.status for alert in alerts.reconcile_alerts([acknowledged], signals)] == [
        "acknowledged",
        "open",
    ]


def test_one_of_several_servers_runs_each_check(service, tmp_path):
    RUSHING_AGENCY.import_weeks(service, tmp_path, (0, 12))

    async def check_with_three_servers():
        servers = [Server(service, open_service) for _ in range(3)]
        return sum(
            await asyncio.gather(*(run_monitors_if_due(server, "test") for server in servers))
        )

    assert [asyncio.run(check_with_three_servers()) for _ in range(2)] == [1, 0]
    assert len(list_entry_kinds(service, SERVICE_CHAIN, [EntryKind.CHECK])) == 2
    RUSHING_AGENCY.import_weeks(service, tmp_path, (12, 13))
    assert asyncio.run(check_with_three_servers()) == 1
    assert list_entry_kinds(service) == [EntryKind.ALERT_OPENED]


def test_expired_lease_is_reclaimed_and_idle_program_is_checked_weekly(sqlite_service, tmp_path):
    ledger, monday = sqlite_service.ledger, START + timedelta(weeks=30)

    def claim_at(offset):
        ledger.clock = lambda: monday + offset
        return leases.claim_check(ledger, "test")

    ledger.clock = lambda: monday - timedelta(days=2)
    RUSHING_AGENCY.import_weeks(sqlite_service, tmp_path, (0, 1))
    name = claim_at(timedelta())
    assert claim_at(timedelta(minutes=4)) is None
    assert claim_at(timedelta(minutes=6)) == name
    leases.complete_check(ledger, "test", name)
    assert claim_at(timedelta(days=6)) is None
    assert claim_at(timedelta(days=7)) not in (None, name)


def test_live_decisions_are_judged_once_their_week_is_over(sqlite_service):
    sqlite_service.ledger.clock = lambda: START
    with create_test_client(sqlite_service) as client:
        api = Api(sqlite_service, client).install(
            monitors=[{"name": "m", "figure": "grant_rate", "min": 0.5}]
        )
        for _ in range(25):
            api.decide(api.assess(), "high")
        assert leases.claim_check(sqlite_service.ledger, "toy") is None
        assert run_monitors(sqlite_service, "toy", "test") == []
        sqlite_service.ledger.clock = lambda: START + timedelta(weeks=1)
        assert [alert.monitor for alert in run_monitors(sqlite_service, "toy", "test")] == ["m"]


def test_a_real_server_raises_the_alert_by_itself(imported_api):
    with ServerProcess(imported_api.service.settings, FINALSAY_CHECK_SECONDS="0.2") as served:
        program = Client(served.url, get_api_key(imported_api, "auditor:audit")).program("test")
        deadline = time.monotonic() + 240
        while not (open_alerts := program.alerts("open")) and time.monotonic() < deadline:
            time.sleep(0.3)
        acknowledged = program.acknowledge(open_alerts[0], "Asked.")
        assert (acknowledged.status, acknowledged.acknowledgement.by) == ("acknowledged", "audit")
        assert program.acknowledge(acknowledged.id, "Asked.") == acknowledged
        assert program.alerts("open") == []
        metrics = served.client.get("/metrics", headers=imported_api.get_headers("monitor")).text
    assert 'finalsay_alerts{program="test",status="acknowledged"} 1.0' in metrics
    assert imported_api.post("/alerts/1/acknowledgement", {}, "auditor").status_code == 404


def test_alerts_do_not_change_pinned_reports_and_report_replays_monitors(imported_api):
    service, pinned = imported_api.service, {"as_of": str(imported_api.position)}
    timing_report = imported_api.get("/audits/timing", "auditor", **pinned).json()
    report, _ = render_report(service, "test", pinned)
    assert 0 < report.index("Decisions are faster") < report.index("Needs attention")
    (alert,) = run_monitors(service, "test", "test")
    alerts.acknowledge_alert(service.ledger, "test", alert.id, "someone", None)
    assert imported_api.get("/audits/timing", "auditor", **pinned).json() == timing_report
    assert render_report(service, "test", pinned)[0] == report


def test_the_overview_opens_with_the_alert_its_chart_and_a_form(imported_api):
    run_monitors(imported_api.service, "test", "test")
    auditor = ConsoleClient(imported_api, "auditor:audit")
    page = auditor.get("/audits")
    assert 0 < page.text.index("Chart: The typical time") < page.text.index("Needs attention")
    refused = auditor.submit_form(page, "/acknowledgement", {"note": "x" * 10_001})
    assert (refused.status_code, "at most 10,000" in refused.text) == (422, True)
    after = auditor.submit_form(page, "/acknowledgement", {"note": MARKUP})
    assert "Acknowledged by audit" in extract_text(after)
    assert MARKUP not in after.text
    assert "/acknowledgement" not in after.text


def test_acknowledging_keeps_the_filters_and_every_new_note(imported_api):
    (alert,) = run_monitors(imported_api.service, "test", "test")
    position, _ = imported_api.service.ledger.read_head("test")
    auditor = ConsoleClient(imported_api, "auditor:audit")
    page = auditor.get(f"/audits?since=2000-01-01&as_of={position}")
    for note in ("First.", "Second.", "Second.", ""):
        after = auditor.submit_form(page, "/acknowledgement", {"note": note})
    assert dict(after.url.params) == {"since": "2000-01-01"}
    assert "“First.”" in after.text and "“Second.”" in after.text
    (alert,) = alerts.load_alerts(imported_api.service.ledger, "test")
    assert [item.note for item in alert.acknowledgements] == ["First.", "Second."]


@pytest.mark.parametrize("setting", ["pseudonyms", "hidden"])
def test_no_alert_names_a_counselor_under_staff_privacy(imported_api, tmp_path, setting):
    monitors = [{"name": "each", "figure": "median_seconds", "min": 30, "by": "counselor"}]
    RUSHING_AGENCY.import_weeks(imported_api.service, tmp_path, (16, 17), monitors=monitors)
    named = [
        alert
        for alert in run_monitors(imported_api.service, "test", "test")
        if alert.by == "counselor"
    ]
    imported_api.post(
        f"/alerts/{named[0].id}/acknowledgement", {"note": f"Saw {named[0].group}."}, "auditor"
    )
    keys = {"monitors": monitors, "privacy": {"counselors": setting}}
    apply_program(imported_api.service.registry, RUSHING_AGENCY.build_program(**keys), actor="test")
    before = list_entry_kinds(imported_api.service)
    outputs = [
        str(run_monitors(imported_api.service, "test", "test")),
        imported_api.get("/alerts", "auditor").text,
        ConsoleClient(imported_api, "auditor").get("/audits").text,
    ]
    assert list_entry_kinds(imported_api.service) == before
    assert all("Saw [name]." in text and "worker-" not in text for text in outputs)
    assert list_access_records(imported_api.service.ledger, "test")[-1].what == "alerts"
