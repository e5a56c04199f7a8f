"""A simulated agency for the planted truths of overrides, reliance, performance and fairness."""

from datetime import timedelta

import numpy as np
from scipy.special import expit, logit

from tests.support.datasets import NOW, make_dataset, make_program

UNAFFECTED_OUTCOME = {"observed": "always", "affected_by_decision": False}


class Agency:
    """Simulated cases with a calibrated score. Methods set columns, and `build_log` assembles them.

    `staff` is "steady", "turnover" (most counselors have few cases) or "unequal" (a few have most
    of the cases). `shift` is added to the log-odds of risk, and may be a dict by group if `shares`
    is given.
    """

    def __init__(
        self,
        seed,
        case_count=3000,
        threshold=0.5,
        staff="steady",
        shares=None,
        shift=0.0,
        spread=1.2,
    ):
        self.rng = rng = np.random.default_rng(seed)
        self.case_count, self.threshold = case_count, threshold
        workloads = {
            "steady": np.ones(30),
            "turnover": rng.exponential(size=150) ** 2,
            "unequal": 1 / np.arange(1, 31) ** 1.2,
        }[staff]
        self.counselor = rng.choice(len(workloads), case_count, p=workloads / workloads.sum())
        self.counselor_effect = rng.normal(size=len(workloads))[self.counselor]
        self.group = (
            rng.choice(list(shares), case_count, p=list(shares.values())) if shares else None
        )
        if isinstance(shift, dict):
            shift = sum((self.group == name) * amount for name, amount in shift.items())
        self.score = expit(spread * rng.normal(size=case_count) + shift)
        self.adverse = self.sample_bernoulli(self.score)
        self.model = self.final = self.score >= threshold
        self.columns = {"model_probability": self.score}

    def sample_bernoulli(self, rate):
        """Return a Bernoulli draw for each case."""
        return self.rng.random(self.case_count) < rate

    def sample_with_counselor_effect(self, rate, counselor_sd=0.3):
        """Return a Bernoulli draw at `rate`, with a counselor effect on the log-odds."""
        return self.sample_bernoulli(expit(logit(rate) + counselor_sd * self.counselor_effect))

    def sample_by_outcome(self, if_adverse, if_favorable):
        """Return a draw with counselor effects, at a rate that depends on the outcome."""
        return self.sample_with_counselor_effect(np.where(self.adverse, if_adverse, if_favorable))

    def apply_overrides(self, mask):
        """Set the final side to the model's, flipped in the cases in `mask`."""
        self.final = self.model ^ mask
        return self

    def add_initial_judgements(self, correct_follow_rate, wrong_follow_rate, only_denials=False):
        """Disagree at first in 40% of cases, and then follow the advice at the given rates."""
        disagrees = self.sample_bernoulli(0.4)
        self.columns["initial_level"] = self.model ^ disagrees
        follows = self.sample_with_counselor_effect(
            np.where(self.model == self.adverse, correct_follow_rate, wrong_follow_rate)
        )
        return self.apply_overrides(disagrees & ~follows & (self.model | (not only_denials)))

    def record_outcomes(self, grant_rate, denial_rate):
        """Record outcomes for only these shares of grants and denials."""
        is_recorded = self.sample_bernoulli(np.where(self.final, denial_rate, grant_rate))
        return self.set_columns(outcome=np.where(is_recorded, self.adverse, np.nan))

    def add_lottery(self, rate):
        """Grant denials by lottery at `rate`."""
        return self.set_columns(
            lottery_rate=self.final * rate, lottery_won=self.final & self.sample_bernoulli(rate)
        )

    def delay_outcomes(self):
        """Put half of the cases within the 180-day horizon, with only adverse outcomes known."""
        days = self.rng.integers(360, size=self.case_count)
        dates = np.datetime64(NOW.replace(tzinfo=None)) - days * np.timedelta64(timedelta(days=1))
        outcome = np.where((days >= 180) | self.adverse, self.adverse, np.nan)
        return self.set_columns(decided_at=dates, horizon_days=180, outcome=outcome)

    def set_columns(self, **columns):
        self.columns |= columns
        return self

    def build_log(self, keep=None, features=None, **program):
        """Return the audit dataset of the rows in `keep`.

        `program` overrides the program's fields.
        """
        program_fields = {"outcome": UNAFFECTED_OUTCOME, "thresholds": [np.max(self.threshold)]}
        program_fields |= {"groups": ["group"]} if self.group is not None else {}
        program_fields |= {"features": {name: {"type": "number"} for name in features or ()}}
        columns = {
            "counselor": self.counselor,
            "model_level": self.model,
            "final_level": self.final,
            "outcome": self.adverse,
            **({"line": self.threshold} if np.ndim(self.threshold) else {}),
            **self.columns,
        }
        if keep is not None:
            columns = {
                name: values[keep] if np.ndim(values) else values
                for name, values in columns.items()
            }
        groups = (
            None if self.group is None else {"group": self.group[keep if keep is not None else ...]}
        )
        return make_dataset(
            make_program(**program_fields | program), groups=groups, features=features, **columns
        )

    def build_truncated_log(self):
        """Return a truncated imported log that has only the granted cases."""
        self.set_columns(imported=True, truncated=True)
        return self.build_log(keep=~self.final, outcome={"observed": "granted"})


def build_changing_thresholds(case_count=3000, before=0.3, after=0.6):
    """Return a threshold for each of `case_count` cases, which changes halfway through."""
    return np.where(np.arange(case_count) < case_count / 2, before, after)
