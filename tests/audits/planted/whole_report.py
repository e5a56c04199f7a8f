"""Count the false and missed verdicts of the whole report over random simulated agencies."""

from argparse import ArgumentParser
from collections import defaultdict
from typing import NamedTuple

from finalsay.audits.catalog import AUDITS
from finalsay.reporting.audit_pages import plan_runs
from tests.audits.planted.random_agency import RandomAgency

AUDIT_NAMES = [name for name, audit in AUDITS.items() if audit.cost != "fit"]
MIN_TRUE_BENEFIT_GAP = 0.02

# Each claim is an audit's name and the start of the next step that identifies its finding.
UNEQUAL_TREATMENT = ("fairness", "Have a supervisor compare")
MISCALIBRATION = ("fairness", "Ask the model's developers")
UNINFORMATIVE_MODEL = ("performance", "Have the model's owner")
HARMFUL_OVERRIDES = ("performance", "Have a supervisor read")
OVERRELIANCE = "Ask the counselors concerned"
OUTLIER = ("counselors", "")
WIDE_SPREAD = ("overrides", "Have counselors discuss")
UNEQUAL_APPEALS = ("fairness", "Make sure that every group")
UNEQUAL_ERRORS = ("fairness", "Review a sample of the mistaken")
GROUP_GAPS = [("fairness", "Find out whether the gap"), UNEQUAL_ERRORS]
"""Claims that blame nobody, and are true wherever the hazards open a real gap."""


class Truth(NamedTuple):
    """The claims that a planted effect makes true."""

    expected: list[tuple[str, str]]
    """The report must make one of these, and none of their audits may be `sound`."""
    implied: list[tuple[str, str]]


TRUTHS = {
    None: Truth([], []),
    "biased_counselors": Truth([UNEQUAL_TREATMENT], [("drivers", "Read the fairness audit")]),
    "biased_model": Truth([MISCALIBRATION], [UNEQUAL_ERRORS]),
    "uninformative_model": Truth([UNINFORMATIVE_MODEL], [("reliance", OVERRELIANCE)]),
    "harmful_overrides": Truth(
        [HARMFUL_OVERRIDES], [("reliance", "Show counselors"), ("what-if", "")]
    ),
    "rushing_counselor": Truth([("timing", OVERRELIANCE)], [OUTLIER, WIDE_SPREAD]),
    "outlier_counselor": Truth([OUTLIER], [WIDE_SPREAD]),
    "passive_office": Truth(
        [("overrides", OVERRELIANCE)], [OUTLIER, WIDE_SPREAD, ("reliance", OVERRELIANCE)]
    ),
}


class Evaluation(NamedTuple):
    """How the report on one agency compares with the truth."""

    agency: RandomAgency
    false_verdicts: list[str]
    missed_verdicts: list[str]

    def describe_errors(self):
        agency = self.agency
        lines = [f"seed {agency.seed}, {agency.effect}: {', '.join(sorted(agency.hazards))}"]
        lines += [f"  false: {verdict}" for verdict in self.false_verdicts]
        return "\n".join(lines + [f"  missed: {verdict}" for verdict in self.missed_verdicts])


def evaluate_report(seed):
    """Run the report's audits on the agency of `seed`, and compare their statuses with the truth.

    `attention` is false unless its claim is true. `sound` is false in an audit whose title covers
    the planted effect.
    """
    agency = RandomAgency(seed)
    reports = [run.report for run in plan_runs(AUDIT_NAMES, agency.build_log(), {})]
    expected, implied = TRUTHS[agency.effect]
    true_claims = [*expected, *implied]
    if agency.compute_benefit_gap() >= MIN_TRUE_BENEFIT_GAP:
        true_claims += [*GROUP_GAPS, *[UNEQUAL_APPEALS] * ("appeals" in agency.hazards)]
    responsible = [report for report in reports if report.audit in dict(expected)]
    false_reports = [report for report in responsible if report.status == "sound"] + [
        report
        for report in reports
        if report.status == "attention" and not _makes_claim(report, true_claims)
    ]
    is_found = any(_makes_claim(report, expected) for report in responsible)
    return Evaluation(
        agency,
        list(map(_describe_verdict, false_reports)),
        [] if is_found else list(map(_describe_verdict, responsible)),
    )


def _makes_claim(report, claims):
    return report.status == "attention" and any(
        report.audit == audit and report.next_step.startswith(prefix) for audit, prefix in claims
    )


def _describe_verdict(report):
    return f"{report.audit} [{report.status}] {report.summary}"


def format_rates(evaluations):
    """Return a Markdown table of the error counts, by planted effect and in total."""
    by_effect = defaultdict(list)
    for evaluation in evaluations:
        by_effect[evaluation.agency.effect].append(evaluation)
    rows = {effect or "none": by_effect[effect] for effect in TRUTHS} | {"all": evaluations}
    lines = ["| planted effect | agencies | false | missed |", "| --- | --- | --- | --- |"]
    for name, group in rows.items():
        false_count = sum(bool(evaluation.false_verdicts) for evaluation in group)
        missed_count = sum(bool(evaluation.missed_verdicts) for evaluation in group)
        lines.append(f"| {name} | {len(group)} | {false_count} | {missed_count} |")
    return "\n".join(lines)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--agencies", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--show", action="store_true", help="print each agency and its errors")
    options = parser.parse_args()
    evaluations = []
    for seed in range(options.first_seed, options.first_seed + options.agencies):
        evaluations.append(evaluate_report(seed))
        if options.show:
            print(evaluations[-1].describe_errors(), flush=True)
    print(format_rates(evaluations))


if __name__ == "__main__":
    main()
