"""Generated populations for the example programs. No figure here describes real people."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from finalsay.stats.arrays import BoolArray, Floats


@dataclass(frozen=True)
class Population:
    """Generated cases with their true outcomes."""

    table: pl.DataFrame
    """The program's features and groups."""
    latent_log_odds: Floats
    """The log-odds that no feature explains, which a counselor can partly perceive."""
    adverse: BoolArray


def jobseekers(rng: Generator, elapsed_years: Floats) -> Population:
    """Generate one case per element of `elapsed_years`, with unemployment rising over time."""
    case_count = len(elapsed_years)
    abroad = rng.random(case_count) < 0.18
    woman = rng.random(case_count) < 0.52
    age = np.round(18 + 47 * rng.beta(1.7, 2.1, case_count))
    education, education_risk = _sample_category(
        rng,
        case_count,
        basic=(0.25, 0.45),
        secondary=(0.35, 0.1),
        vocational=(0.22, -0.25),
        degree=(0.18, -0.4),
    )
    exit_reason, exit_risk = _sample_category(
        rng,
        case_count,
        contract_ended=(0.42, -0.3),
        laid_off=(0.3, 0.25),
        resigned=(0.18, 0),
        dismissed=(0.1, 0.4),
    )
    sector, sector_risk = _sample_category(
        rng,
        case_count,
        care=(0.15, -0.5),
        construction=(0.13, -0.2),
        hospitality=(0.17, -0.1),
        manufacturing=(0.17, 0.45),
        office=(0.2, 0.25),
        retail=(0.18, 0.05),
    )
    was_long_term = rng.random(case_count) < 0.1 + (age - 18) / 220
    columns: dict[str, Any] = {
        "age": age,
        "years_worked": np.round((age - 17) * rng.beta(4, 2, case_count)),
        "months_since_last_job": np.round(rng.gamma(1.2, 4 + 3 * was_long_term)),
        "earlier_registrations": rng.poisson(0.9 + was_long_term).astype(float),
        "last_wage": np.round(rng.lognormal(7.5 - 0.4 * education_risk, 0.3), -1),
        "applications": rng.negative_binomial(3, 0.4, case_count).astype(float),
        "local_unemployment": np.round(rng.uniform(3, 12, case_count) + 2.5 * elapsed_years, 1),
        "commute_minutes": rng.choice([15.0, 30, 45, 60, 90], case_count),
        "was_long_term": was_long_term,
        "income_support": rng.random(case_count) < 0.16 + 0.2 * was_long_term + 0.1 * abroad,
        "health_limit": rng.random(case_count) < 0.06 + (age - 18) / 250,
        "carer": rng.random(case_count) < 0.12 + 0.2 * woman,
        "driving_licence": rng.random(case_count) < 0.72 - 0.25 * abroad,
        "digital_skills": rng.random(case_count) < 0.9 - (age - 18) / 130,
        "recent_training": rng.random(case_count) < 0.3,
        "missed_appointment": rng.random(case_count) < 0.2,
    }
    risk = (
        0.05 * np.maximum(age - 42, 0)
        - 0.015 * columns["years_worked"]
        + 0.35 * np.log1p(columns["months_since_last_job"])
        + 0.12 * columns["earlier_registrations"]
        - 0.07 * columns["applications"]
        + 0.11 * (columns["local_unemployment"] - 7)
        - 0.008 * columns["commute_minutes"]
        + 0.7 * was_long_term
        + 0.5 * columns["income_support"]
        + 0.75 * columns["health_limit"]
        + 0.5 * columns["carer"]
        - 0.45 * columns["driving_licence"]
        - 0.45 * columns["digital_skills"]
        - 0.45 * columns["recent_training"]
        + 0.15 * columns["missed_appointment"]
        + (education_risk + exit_risk + sector_risk - 0.9)
    )
    columns["last_wage"][rng.random(case_count) < 0.08] = np.nan
    columns |= {"education": education, "left_because": exit_reason, "sector": sector}
    columns |= {
        "sex": np.where(woman, "female", "male"),
        "born_abroad": np.where(abroad, "yes", "no"),
    }
    return _build_population(rng, columns, risk)


def credit(rng: Generator, elapsed_years: Floats) -> Population:
    """Generate one case per element of `elapsed_years`, with loan amounts rising over time."""
    case_count = len(elapsed_years)
    age = 19 + 56 * rng.beta(1.8, 2.8, case_count)
    financial_stress = rng.normal(size=case_count)
    employment, employment_risk = _sample_category(
        rng,
        case_count,
        permanent=(0.58, -0.2),
        temporary=(0.18, 0.5),
        self_employed=(0.16, 0.2),
        retired=(0.08, -0.1),
    )
    housing, housing_risk = _sample_category(
        rng, case_count, owns=(0.2, -0.3), mortgage=(0.33, -0.1), rents=(0.47, 0.2)
    )
    purpose, purpose_risk = _sample_category(
        rng,
        case_count,
        car=(0.28, -0.15),
        home=(0.24, -0.2),
        debts=(0.22, 0.5),
        study=(0.1, -0.1),
        other=(0.16, 0.1),
    )
    columns: dict[str, Any] = {
        "income": np.round(rng.lognormal(7.8 - 0.1 * financial_stress, 0.35), -1),
        "amount": np.round(np.clip(rng.lognormal(8.5 + 0.3 * elapsed_years, 0.6), 500, 50_000), -2),
        "term_months": rng.choice([12.0, 24, 36, 48, 60], case_count),
        "debt_share": np.round(100 * expit(rng.normal(0.35 * financial_stress - 1.2, 0.5))),
        "card_use": np.round(100 * expit(rng.normal(0.6 * financial_stress - 0.4, 1))),
        "late_payments": rng.poisson(np.exp(0.5 * financial_stress - 0.7)).astype(float),
        "recent_enquiries": rng.poisson(1.2, case_count).astype(float),
        "years_of_history": np.round((age - 18) * rng.beta(3, 2, case_count)),
        "years_in_job": np.round((age - 18) * rng.beta(1, 3, case_count)),
        "savings": np.round(rng.lognormal(7.5 - 0.4 * financial_stress, 1.1), -1),
        "earlier_default": rng.random(case_count) < expit(0.6 * financial_stress - 2.5),
        "customer": rng.random(case_count) < 0.45,
        "guarantor": rng.random(case_count) < 0.2,
    }
    risk = (
        0.45 * np.log(columns["amount"] / columns["income"])
        + 0.008 * columns["term_months"]
        + 0.022 * columns["debt_share"]
        + 0.011 * columns["card_use"]
        + 0.35 * columns["late_payments"]
        + 0.2 * columns["recent_enquiries"]
        - 0.025 * columns["years_of_history"]
        - 0.03 * columns["years_in_job"]
        - 0.18 * np.log1p(columns["savings"])
        + 0.9 * columns["earlier_default"]
        - 0.4 * columns["customer"]
        - 0.5 * columns["guarantor"]
        + (employment_risk + housing_risk + purpose_risk - 2.1)
    )
    columns["savings"][rng.random(case_count) < 0.12] = np.nan
    columns |= {"employment": employment, "housing": housing, "purpose": purpose}
    columns["sex"] = rng.choice(["female", "male"], case_count)
    columns["age_band"] = np.array(["under 30", "30 to 49", "50 and over"])[
        np.digitize(age, [30, 50])
    ]
    return _build_population(rng, columns, risk)


def _sample_category(
    rng: Generator, case_count: int, **values: tuple[float, float]
) -> tuple[NDArray[np.str_], Floats]:
    """Sample categories and their log-odds. `values` maps each category to (share, log-odds)."""
    shares, risks = np.array(list(values.values())).T
    indices = rng.choice(len(values), case_count, p=shares)
    return np.array(list(values))[indices], risks[indices]


def _build_population(rng: Generator, columns: Mapping[str, Any], log_odds: Floats) -> Population:
    """Add a latent term to `log_odds`, and sample each case's outcome."""
    latent_log_odds = rng.normal(0, 0.8, len(log_odds))
    adverse = rng.random(len(log_odds)) < expit(log_odds + latent_log_odds)
    return Population(pl.DataFrame(columns, nan_to_null=True), latent_log_odds, adverse)
