"""The first page of the demo's reports announces what was planted, and nothing else."""

import pytest

from finalsay.app.service import open_service
from finalsay.demo.building import build
from finalsay.reporting.html_report import render_report

PLANTED_IN_BOTH = {
    "Timing": "unread",
    "Overrides": "differ widely",
    "Drivers": "differently from the model",
}
PLANTED = {
    "jobseekers": PLANTED_IN_BOTH
    | {"Confidence by overlap": "match", "Drift": "local unemployment"},
    "credit": PLANTED_IN_BOTH
    | {"Fairness by age band": "“under 30” got", "Drift": "amount asked for"},
}
# The lottery's secret is new in each demo, so verdicts that rest on its outcomes vary.
LOTTERY_DEPENDENT = {"Performance", "Reliance", "Fairness by sex", "Experiment arms"}


@pytest.mark.long
def test_what_needs_attention_in_the_demo_is_what_was_planted(sqlite_settings):
    build(sqlite_settings)
    with open_service(sqlite_settings) as service:
        for program, planted in PLANTED.items():
            findings = render_report(service, program, {})[1].findings
            flagged = {
                finding.title: finding.summary
                for finding in findings
                if finding.status == "attention"
            }
            varying = LOTTERY_DEPENDENT if program == "credit" else set()
            assert flagged.keys() - varying == planted.keys()
            assert all(phrase in flagged[title] for title, phrase in planted.items())
