"""Simulated agencies that combine hazards at random, with zero or one planted effect.

A hazard is something that misleads a simple analysis and harms nobody. Without an effect, the
score is calibrated, and counselors improve on it with private information and no group bias.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from tests.support.datasets import NOW, make_dataset, make_program

HAZARDS = (
    "unequal_offices",
    "case_mix_by_office",
    "case_mix_over_time",
    "automatic_account",
    "late_outcomes",
    "hidden_outcomes",
    "missing_scores",
    "three_levels",
    "appeals",
    "turnover",
    "seasons",
    "protected_grants",
)
EFFECTS = (
    "biased_counselors",
    "biased_model",
    "uninformative_model",
    "harmful_overrides",
    "rushing_counselor",
    "outlier_counselor",
    "passive_office",
)
HAZARD_PROBABILITY = 0.4
EFFECT_PROBABILITY = 0.5
CASE_COUNT_RANGE = (6000, 12_000)
SPAN_DAYS = 3 * 365
POPULATION_SIZE = 100_000
_MAX_GENERATION_COUNT = 4
"""With turnover, the most counselors who hold one post in succession."""


class Cases(NamedTuple):
    """Simulated cases, with what happened to each whether or not the log shows it."""

    age_days: np.ndarray
    post: np.ndarray
    counselor: np.ndarray
    is_automatic: np.ndarray
    is_b: np.ndarray
    score: np.ndarray
    initial_denial: np.ndarray
    model_denial: np.ndarray
    final_denial: np.ndarray
    appealed: np.ndarray
    upheld: np.ndarray
    adverse: np.ndarray


class RandomAgency:
    """An agency whose size, hazards and effect follow from `seed`. Post 0 has any outlier."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = np.random.default_rng(seed)
        self.hazards = {name for name in HAZARDS if rng.random() < HAZARD_PROBABILITY}
        self.effect = str(rng.choice(EFFECTS)) if rng.random() < EFFECT_PROBABILITY else None
        self.case_count = int(rng.integers(*CASE_COUNT_RANGE))
        self.threshold = round(rng.uniform(0.4, 0.55), 2)
        office_count, post_count = rng.integers(5, 11), rng.integers(25, 46)
        self.office_by_post = np.arange(post_count) % office_count
        office_sizes = np.exp(self._draw_if("unequal_offices", 0.7, office_count))
        workloads = rng.uniform(0.6, 1.4, post_count) * office_sizes[self.office_by_post]
        workloads[0] = max(workloads[0], workloads.mean())
        self.workloads = workloads / workloads.sum()
        self.office_leniency = self._draw_if("unequal_offices", 0.2, office_count)
        self.office_b_share, self.office_risk = self._draw_if(
            "case_mix_by_office", 0.25, (2, office_count)
        )
        self.b_share_trend, self.risk_trend, self.leniency_trend = self._draw_if(
            "case_mix_over_time", 0.3, 3
        )
        self.season_amplitude = self._draw_if("seasons", 0.3)
        self.generation_counts = np.ones(post_count, int)
        if "turnover" in self.hazards:
            self.generation_counts[1:] = (
                rng.integers(_MAX_GENERATION_COUNT, size=post_count - 1) + 1
            )
        self.counselor_leniency = rng.normal(0, 0.05, post_count * _MAX_GENERATION_COUNT)
        self.automatic_share = rng.uniform(0.2, 0.6) * ("automatic_account" in self.hazards)
        self.appeal_rates = rng.uniform(0.05, 0.4, 2) * ("appeals" in self.hazards)

    def _draw_if(self, hazard, limit, size=None):
        """Return uniform draws within `limit` of zero, or zeros if the agency lacks `hazard`."""
        return self.rng.uniform(-limit, limit, size) * (hazard in self.hazards)

    def simulate_cases(self, case_count):
        """Draw cases from a probit model, in which the score is the risk given the features."""
        rng, effect = self.rng, self.effect

        def sample_bernoulli(rate):
            return rng.random(case_count) < rate

        age_days = np.sort(rng.integers(1, SPAN_DAYS, case_count))[::-1]
        trend = 0.5 - age_days / SPAN_DAYS
        post = rng.choice(len(self.workloads), case_count, p=self.workloads)
        office = self.office_by_post[post]
        generation = (self.generation_counts[post] * (trend + 0.5)).astype(int)
        counselor = post + len(self.workloads) * generation
        is_automatic = sample_bernoulli(self.automatic_share)
        is_b = sample_bernoulli(0.45 + self.office_b_share[office] + self.b_share_trend * trend)

        season = self.season_amplitude * np.sin(2 * np.pi * age_days / 365)
        mean_risk = -0.2 + self.office_risk[office] + self.risk_trend * trend + season
        observed_risk, private_sd = rng.normal(mean_risk, 0.7), 0.5
        private_risk = rng.normal(0, private_sd, case_count)
        score = ndtr(observed_risk / np.hypot(1, private_sd))
        true_risk = ndtr(observed_risk + private_risk + 0.5 * is_b * (effect == "biased_model"))
        if effect == "uninformative_model":
            true_risk = ndtr(private_risk - 0.2)
        elif effect == "harmful_overrides":
            true_risk, private_risk = score, 2 * private_risk

        cutoff = ndtri(self.threshold) + self.office_leniency[office]
        cutoff += self.counselor_leniency[counselor] + self.leniency_trend * trend
        model_denial = score >= self.threshold
        overrides = (observed_risk + private_risk >= cutoff) != model_denial
        if effect == "biased_counselors":
            overrides &= ~(is_b & model_denial & sample_bernoulli(0.7))
        elif effect == "rushing_counselor":
            overrides &= post != 0
        elif effect == "outlier_counselor":
            overrides |= (post == 0) & sample_bernoulli(0.6)
        elif effect == "passive_office":
            overrides &= office != 0
        overrides &= ~is_automatic & (model_denial | ("protected_grants" not in self.hazards))
        final_denial = model_denial ^ overrides
        appealed = final_denial & sample_bernoulli(self.appeal_rates[is_b.astype(int)])
        return Cases(
            age_days=age_days,
            post=post,
            counselor=counselor,
            is_automatic=is_automatic,
            is_b=is_b,
            score=score,
            initial_denial=observed_risk / 3 + private_risk >= cutoff,
            model_denial=model_denial,
            final_denial=final_denial,
            appealed=appealed,
            upheld=appealed & sample_bernoulli(0.3),
            adverse=sample_bernoulli(true_risk),
        )

    def compute_benefit_gap(self):
        """Return the absolute gap in who gets the benefit, in a large population of new cases."""
        cases = self.simulate_cases(POPULATION_SIZE)
        received = ~cases.final_denial | cases.upheld
        return abs(received[cases.is_b].mean() - received[~cases.is_b].mean())

    def build_log(self):
        """Return the audit dataset of `case_count` new cases, as the agency would record them."""
        rng, hazards, case_count = self.rng, self.hazards, self.case_count
        cases = self.simulate_cases(case_count)
        thresholds = [self.threshold, *[self.threshold + 0.2] * ("three_levels" in hazards)]
        model_level = np.digitize(cases.score, thresholds)
        seconds = rng.lognormal(4 + 4 * self.counselor_leniency[cases.counselor], 0.7)
        if self.effect == "rushing_counselor":
            seconds[cases.post == 0] /= 25
        is_recorded = ~cases.final_denial | ("hidden_outcomes" not in hazards)
        if "late_outcomes" in hazards:
            delay_days = rng.integers(90, 450, 2)[cases.is_b.astype(int)]
            is_recorded &= cases.adverse | (cases.age_days >= delay_days)
        missing_share = rng.uniform(0.05, 0.3) * ("missing_scores" in hazards)
        program = make_program(
            overrides="denials_only" if "protected_grants" in hazards else "any",
            outcome={
                "observed": "granted" if "hidden_outcomes" in hazards else "always",
                "affected_by_decision": False,
            },
            levels=["low", "medium", "high"] if "three_levels" in hazards else ["low", "high"],
            thresholds=thresholds,
            groups=["group"],
            features={"signal": {"type": "number"}, "noise": {"type": "number"}},
        )
        return make_dataset(
            program,
            groups={"group": np.where(cases.is_b, "b", "a")},
            features={"signal": ndtri(cases.score), "noise": rng.normal(size=case_count)},
            decided_at=np.datetime64(NOW.replace(tzinfo=None))
            - cases.age_days.astype("timedelta64[D]"),
            office=self.office_by_post[cases.post],
            counselor=np.where(cases.is_automatic, "SYSTEM", cases.counselor.astype(str)),
            model_probability=np.where(rng.random(case_count) < missing_share, np.nan, cases.score),
            model_level=model_level,
            initial_level=np.where(cases.is_automatic, np.nan, cases.initial_denial),
            final_level=np.where(
                cases.final_denial == cases.model_denial, model_level, cases.final_denial
            ),
            seconds=np.where(cases.is_automatic, 0.05, seconds),
            appealed=cases.appealed,
            ruled=cases.appealed,
            reversed=cases.upheld,
            outcome=np.where(is_recorded, cases.adverse, np.nan),
        )
