"""Planted truths for `impact`: twelve simulated offices, and an intervention in week 26."""

from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

from tests.audits.planted.harness import Situation, build_situation_test
from tests.support.datasets import make_dataset, make_program

START = date(2025, 7, 7)
OFFICES = np.array([f"o{index}" for index in range(12)])
FACTORS = np.array([f"f{index}" for index in range(12)])
CAUSES = ",".join(FACTORS[:6])


def simulate_offices(
    seed,
    *,
    treated=(0,),
    recovery=0.0,
    shift=0.0,
    new_model=False,
    worst_month=None,
    earlier_trend=0.0,
    bias_after=None,
    persistence=0.0,
    weekly_cases=25,
):
    """Simulate 26 weeks before and 13 after. Effects on overrides are in log-odds.

    Args:
        recovery: How far the treated offices are below their level until the start.
        earlier_trend: The rise in the treated offices' override rate in every 26 weeks.
        persistence: The autocorrelation of an office's monthly noise.
        worst_month: Treat the office with the fewest overrides in this month before the start.
        bias_after: The treated counselors' extra confidence at high overlap, which was 0.8.
    """
    rng = np.random.default_rng(seed)
    count = 12 * 39 * weekly_cases
    office, days = rng.integers(12, size=count), rng.integers(-26 * 7, 13 * 7, size=count)
    after, month = days >= 0, days // 30
    month_noise = rng.normal(0, 0.2, (12, 12))
    for index in range(-5, 4):
        month_noise[:, index] *= np.sqrt(1 - persistence**2)
        month_noise[:, index] += persistence * month_noise[:, index - 1]
    log_odds = rng.normal(-1.2, 0.3, 12)[office] + month_noise[office, month] + shift * after
    if new_model:
        log_odds += after * rng.normal(0.6, 0.15, 12)[office]
    is_treated = np.isin(office, treated)
    log_odds += -recovery * (is_treated & ~after)
    override = rng.random(count) < expit(log_odds) + earlier_trend * is_treated * (days / 182 + 1)
    if worst_month:
        mask = month == -worst_month
        treated = [(np.bincount(office[mask], override[mask]) / np.bincount(office[mask])).argmin()]
    model_level = rng.random(count) < 0.4 + 0.15 * after * new_model
    log_seconds = (
        rng.normal(4, 0.3, 12)[office] + month_noise[office, month] / 3 + shift * after / 2
    )
    confidence, columns = rng.normal(3, 0.7, count), {}
    if bias_after is not None:
        is_high = rng.random(count) < 0.5
        confidence += (is_high - 0.5) * np.where(is_treated & after, bias_after, 0.8)
        lists = pl.Series([FACTORS[6:].tolist(), FACTORS[:6].tolist()])
        columns["factors"] = lists.gather(is_high.astype(int))
    intervention = {"name": "course", "offices": OFFICES[list(treated)].tolist(), "since": START}
    start = datetime.combine(START, datetime.min.time(), UTC)
    return make_dataset(
        make_program(interventions=[intervention], thresholds=[0.5]),
        now=start + timedelta(weeks=13),
        office=pl.Series(OFFICES).gather(office),
        model=pl.Series(["first", "second"]).gather((after & new_model).astype(int)),
        model_level=model_level.astype(int),
        final_level=(model_level ^ override).astype(int),
        confidence=confidence.round().clip(1, 5),
        seconds=np.exp(rng.normal(log_seconds, 0.5)),
        decided_at=np.datetime64(START, "us") + days.astype("timedelta64[D]"),
        **columns,
    )


def read_any_effect(report):
    return "effect" if "made a difference" in report.summary else None


def read_effect(name, report):
    effect = getattr(report.overall.effects, name)
    return ("rose" if effect.value > 0 else "fell") if effect.stated else None


def build_null_situation(description, **design):
    return Situation("impact", description, partial(simulate_offices, **design), read_any_effect)


SITUATIONS = [
    Situation(
        "impact",
        "One of twelve offices recovers from 2% of overrides to 23%",
        partial(simulate_offices, recovery=2.7),
        partial(read_effect, "override_rate"),
        "rose",
    ),
    build_null_situation("The office with the worst last month, and no effect", worst_month=1),
    build_null_situation("The office with the worst month before that", worst_month=2),
    build_null_situation(
        "The office with the worst last month, where bad months run together",
        worst_month=1,
        persistence=0.7,
    ),
    build_null_situation("Every office changes on the same date", shift=-1.0),
    build_null_situation("A new model arrives on the same date", new_model=True),
    Situation(
        "impact",
        "Simulated confirmation bias that responds to the display, in three offices",
        partial(simulate_offices, treated=(0, 1, 2), bias_after=0.2),
        partial(read_effect, "overlap_effect"),
        "fell",
        query={"causes": CAUSES},
    ),
]

test_truths = build_situation_test(SITUATIONS)
