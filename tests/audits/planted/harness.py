"""Planted truths: simulated agencies in which the correct finding is known.

Each `test_*.py` here defines `SITUATIONS`, and a test built from it by `build_situation_test`. That
test uses a few runs. This command uses many, and prints the table for the manual:

    python -m tests.audits.planted [--runs 200] [--show] [FILE or AUDIT ...]
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
from scipy.stats import binom

from tests.support.datasets import compute_audit

MAX_FALSE_RATE = 0.05
MAX_MISS_RATE = 0.2
LONG_RUN_COUNT = 200


@dataclass(frozen=True)
class Situation:
    """One audit of one simulated design, with the statement that it should make."""

    audit: str
    description: str
    """The description of the design in the manual's table."""
    simulate: Callable
    """Takes a seed and returns a simulated log."""
    read: Callable
    """Takes a report and returns the statement that it makes (any value), or None."""
    truth: object = None
    """The correct statement. If None, every statement is a false positive."""
    is_large_effect: bool = True
    """Whether the effect is large enough that the audit must detect it. Ignored without `truth`."""
    query: dict = field(default_factory=dict)
    quick_run_count: int = 5
    """The number of runs in the default test suite."""

    @property
    def must_be_stated(self):
        return self.is_large_effect and self.truth is not None

    def compute_report(self, seed):
        return compute_audit(self.audit, self.simulate(seed), **self.query)

    def count_errors(self, run_count):
        """Count the runs with a false statement, and the runs that missed the truth."""
        statements = [self.read(self.compute_report(seed)) for seed in range(run_count)]
        false_count = sum(
            statement is not None and statement != self.truth for statement in statements
        )
        return false_count, sum(
            statement != self.truth for statement in statements
        ) if self.must_be_stated else 0


def match_summary_phrases(**phrases):
    """Return a reader that gives the name of the first of `phrases` found in the summary."""
    return lambda report: next(
        (name for name, text in phrases.items() if text in report.summary), None
    )


def read_attention_status(report):
    """Return "attention" if that is the report's status, and otherwise None."""
    return "attention" if report.status == "attention" else None


def build_situation_test(situations):
    """Return a test that is parametrized over `situations`.

    The limits are binomial quantiles, because a few runs can only refute the target error rates.
    """

    @pytest.mark.parametrize("long", [False, pytest.param(True, marks=pytest.mark.long)])
    @pytest.mark.parametrize(
        "situation", situations, ids=lambda situation: f"{situation.audit}: {situation.description}"
    )
    def test(situation, long):
        run_count = LONG_RUN_COUNT if long else situation.quick_run_count
        false_count, missed_count = situation.count_errors(run_count)
        assert false_count <= binom.ppf(0.95, run_count, MAX_FALSE_RATE), situation.compute_report(
            0
        ).summary
        assert missed_count <= binom.ppf(0.9, run_count, MAX_MISS_RATE), situation.compute_report(
            0
        ).summary

    return test
