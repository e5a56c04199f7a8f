"""Recover the design of the experiment that rows were logged in, which may since have ended."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from finalsay.audits.core.rows import Rows
from finalsay.stats.arrays import BoolArray, Codes
from finalsay.stats.intervals import Statistic, subtract_statistics
from finalsay.stats.stratified import compute_stratified_difference

DEFAULT_ARM_NAME = "default"
_UNITS_COARSEST_FIRST = ("office", "counselor", "case")


def find_assignment_unit(rows: Rows) -> str | None:
    """Return "office", "counselor" or "case", or None if there is no experiment.

    If the rows have several units, return the coarsest, which gives conservative intervals.
    """
    used_units = (unit for unit in _UNITS_COARSEST_FIRST if rows.has_value("unit", unit).any())
    experiment = rows.program.experiment
    return next(used_units, experiment.unit if experiment else None)


def build_assignment_notes(rows: Rows, unit: str) -> list[str]:
    """Return notes on how arms were assigned, and what is assumed if the service did not do it."""
    notes = []
    if not rows.is_missing("stratum").all():
        notes.append(f"Each {unit} is compared with those of the stratum that it was drawn in.")
    if rows["randomised"].all():
        return notes
    notes.append("The arms were fixed or imported. This assumes that they were drawn by lot.")
    coarser_units = _UNITS_COARSEST_FIRST[: _UNITS_COARSEST_FIRST.index(unit)]
    if coarser_unit := next(
        (candidate for candidate in coarser_units if _is_arm_constant_within(rows, candidate)), None
    ):
        notes.append(
            f"Each {coarser_unit} is in one arm only. If arms were given to whole "
            f"{coarser_unit}s, set unit = "
            f'"{coarser_unit}" under [experiment], because these figures then look '
            "surer than they are."
        )
    return notes


def _is_arm_constant_within(rows: Rows, unit: str) -> bool:
    """Return whether every row has a `unit` and each `unit` appears in exactly one arm."""
    arm_by_unit = np.zeros(len(rows.get_categories(unit)), np.intp)
    arm_by_unit[rows[unit]] = rows["arm"]
    return bool((arm_by_unit[rows[unit]] == rows["arm"]).all() and not rows.is_missing(unit).any())


def is_outside_experiment(rows: Rows) -> BoolArray:
    """Flag the rows logged before or after the experiment, which arms are not compared on."""
    has_experiment = rows.dataset.rows["unit"].count() > 0
    return rows.is_missing("unit") & rows.has_value("arm", DEFAULT_ARM_NAME) & has_experiment


def map_units_to_strata(unit: str, *row_sets: Rows) -> Codes | None:
    """Return the stratum code for each code of `unit`, or None if no row was stratified.

    Units without a stratum (late joiners and fixed members) share the last code.
    """
    if unit == "case" or all(rows.is_missing("stratum").all() for rows in row_sets):
        return None
    strata = np.full(
        len(row_sets[0].get_categories(unit)), len(row_sets[0].get_categories("stratum")) - 1
    )
    for rows in row_sets:
        strata[rows[unit]] = rows["stratum"]
    return strata


def contrast_arms(
    arm: Statistic,
    baseline: Statistic,
    subtract: Callable[[Statistic, Statistic], Statistic] = subtract_statistics,
    strata: Codes | None = None,
) -> Statistic:
    """Return `arm` minus `baseline`, within `strata` if they are given and usable.

    Randomized units have equal variance in both arms, so the Satterthwaite degrees of freedom use
    only the unit counts. Welch's would use the two sample variances, which are unreliable with
    three offices per arm.
    """
    unstratified = subtract(arm, baseline)
    if strata is not None and (
        stratified := compute_stratified_difference(unstratified, arm, baseline, strata)
    ):
        return stratified
    df = np.array([arm.df, baseline.df])
    variances = 1 / (df + 1)
    return replace(unstratified, df=float(variances.sum() ** 2 / (variances**2 / df).sum()))
