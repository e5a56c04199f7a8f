"""The output of `finalsay plan`."""

from typing import Literal

from pydantic import BaseModel

Measure = Literal["overlap", "grant_rate", "agreement_final", "confidence", "adverse_rate"]
"""The overlap audit's `adjusted_effect`, or one metric of the arms audit."""
Source = Literal["history", "assumed", "given"]


class Size(BaseModel):
    units: int
    cases: int


class SimulatedSize(Size):
    power: float
    margin: float
    """The half-width of the 95% interval for simulation error."""
    trials: int


class Basis(BaseModel):
    """An input of the simulation, and where its value came from."""

    label: str
    value: float
    source: Source


class LotteryOption(BaseModel):
    rate: float
    cases: int
    months: int
    """The time until 80% of trials have enough outcomes, including the outcome horizon."""


class ReliancePlan(BaseModel):
    """The lottery that the reliance audit needs to give values instead of bounds."""

    summary: str
    lottery_rate: float | None = None
    """Zero where no lottery is needed, and null where none would help."""
    months: int | None = None
    options: list[LotteryOption] = []
    basis: dict[str, Basis] = {}


class Plan(BaseModel):
    program: str
    measure: Measure
    effect: float
    unit: str
    units: int
    cases: int
    strata: int
    summary: str
    power: float
    """The share of simulated trials in which the audit stated the effect."""
    power_low: float
    power_high: float
    """The 95% interval for simulation error. It assumes that `basis` is correct."""
    trials: int
    smallest_p: float
    """The smallest p-value that a one-sided randomization test of this design can give."""
    needed: Size | None
    """The size that reaches 80% power with the same cases per unit. Null beyond the size limits."""
    cases_needed: int | None
    """The case count that reaches 80% power with the same units. Null if none tried does."""
    by_units: list[SimulatedSize]
    by_cases: list[SimulatedSize]
    basis: dict[str, Basis]
    reliance: ReliancePlan
    notes: list[str]
