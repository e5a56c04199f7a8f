"""Variance components for the simulation, estimated from the program's history or assumed."""

from dataclasses import dataclass, replace

import numpy as np

from finalsay.audits.arms.metrics import compute_arm_metrics
from finalsay.audits.arms.summary import list_primary_metrics
from finalsay.audits.confidence_by_overlap.effect import choose_cutoffs
from finalsay.audits.confidence_by_overlap.schema import MAX_OVERLAP
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.discretion import is_supervisor_decision
from finalsay.audits.core.outcomes import classify_outcomes
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import INCOMPLETE, select_rows
from finalsay.errors import InvalidInput
from finalsay.experiments.planning.design import RATE_MEASURES, PlanRequest, TrialDesign
from finalsay.schemas.audits.common import AuditQuery
from finalsay.schemas.plans import Basis, Source
from finalsay.stats.arrays import Column, Floats
from finalsay.stats.clusters import ClusterDimension

MAX_HISTORY_ROW_COUNT = 30_000
MIN_HISTORY_ROW_COUNT = 200
_MIN_UNIT_COUNT = 4
_MIN_ROWS_PER_UNIT = 10
_QUANTILES = (np.arange(99) + 0.5) / 99

_ASSUMED_RATE = {"grant_rate": 0.5, "agreement_final": 0.8, "adverse_rate": 0.3}
_ASSUMED_SPREAD = {
    "overlap": 0.1,
    "confidence": 0.25,
    "grant_rate": 0.05,
    "agreement_final": 0.05,
    "adverse_rate": 0.03,
}
_ASSUMED_NOISE = 0.85
_ASSUMED_CASELOADS = np.linspace(0.5, 1.5, 11)


@dataclass(frozen=True)
class Variation:
    """The sources of variation in a simulated trial."""

    rate: float
    """The control arm's rate, if the measure is a rate."""
    noise: float
    """The standard deviation of one confidence rating, for the other measures."""
    spreads: Floats
    """Equally likely values of the standard deviation between units."""
    caseloads: Floats
    test_count: int
    """The number of the arms audit's primary metrics that will have data."""
    basis: dict[str, Basis]


def select_recent_rows(dataset: AuditDataset) -> Rows:
    """Return the complete decisions among the latest `MAX_HISTORY_ROW_COUNT` rows."""
    latest = replace(dataset, rows=dataset.rows.tail(MAX_HISTORY_ROW_COUNT), memo={})
    return select_rows(latest, AuditQuery(), INCOMPLETE, complete_logs=True).rows


def estimate_variation(
    rows: Rows, overlap: Column | None, design: TrialDesign, request: PlanRequest
) -> Variation:
    """Estimate the variation from `rows`, with assumed values where they are too few.

    `overlap` is each row's overlap count, if the history reveals counselors' strong causes. Values
    in `request` take precedence.
    """
    measure, unit = design.measure, design.unit
    # A truncated log has only grants, so it cannot give their rate.
    values = np.where(rows["truncated"], np.nan, _extract_measure_values(rows, measure))
    is_high_overlap = np.zeros(len(rows), bool)
    if overlap is not None and (cutoffs := choose_overlap_cutoffs(overlap)):
        is_high_overlap = overlap >= cutoffs[0]
        values[(overlap < 0) | (~is_high_overlap & (overlap > cutoffs[1]))] = np.nan
    known_indices = np.flatnonzero(~np.isnan(values))
    rate, noise = _ASSUMED_RATE.get(measure, 0.0), _ASSUMED_NOISE
    spreads, caseloads = np.array([_ASSUMED_SPREAD[measure]]), _ASSUMED_CASELOADS
    sources: dict[str, Source] = {}

    if len(known_indices) >= MIN_HISTORY_ROW_COUNT and values[known_indices].std() > 0:
        usable, values, is_high_overlap = (
            rows.take(known_indices),
            values[known_indices],
            is_high_overlap[known_indices],
        )
        # Center within arms, so that an earlier treatment effect does not count as unit variance.
        residuals = _center_within_cells(values, usable["arm"] * 2 + is_high_overlap)
        rate, noise = float(values.mean()), float(residuals.std())
        sources |= {"base_rate": "history", "noise": "history"}
        if unit != "case" and (is_high_overlap.any() or measure != "overlap"):
            regressor = (
                _center_within_cells(is_high_overlap, usable["arm"])
                if is_high_overlap.any()
                else np.ones(len(residuals))
            )
            if (
                posterior := _estimate_spread_posterior(
                    usable, unit, regressor, residuals, spreads[0]
                )
            ) is not None:
                spreads, sources["spread"] = posterior, "history"
                if measure == "confidence":
                    noise = float(np.sqrt(max(noise**2 - np.median(posterior) ** 2, noise**2 / 10)))
    if unit != "case" and len(sizes := count_caseloads(rows, unit)) >= _MIN_UNIT_COUNT:
        caseloads, sources["caseloads"] = sizes, "history"
    if request.spread is not None:
        spreads, sources["spread"] = np.array([request.spread]), "given"
    if request.base_rate is not None:
        rate, sources["base_rate"] = request.base_rate, "given"
    if measure in RATE_MEASURES and not 0 <= rate + design.effect <= 1:
        raise InvalidInput(
            f"A rate of {rate:.2f} cannot change by {design.effect:g}. Give a smaller --effect, "
            "or another --base-rate.",
            "effect",
        )

    labels = (
        {"base_rate": ("Rate in the control arm", rate)}
        if measure in RATE_MEASURES
        else {"noise": ("Standard deviation of ratings of confidence", noise)}
    )
    if unit == "case":
        spreads = np.zeros(1)
    else:
        labels |= {
            "spread": (f"Standard deviation between {unit}s", float(np.median(spreads))),
            "caseloads": (
                "Standard deviation of caseloads, over their mean",
                float(caseloads.std() / caseloads.mean()),
            ),
        }
    basis = {
        name: Basis(label=label, value=value, source=sources.get(name, "assumed"))
        for name, (label, value) in labels.items()
    }
    return Variation(rate, noise, spreads, caseloads, _count_primary_tests(rows), basis)


def choose_overlap_cutoffs(overlap: Column) -> tuple[int, int] | None:
    """Return the audit's high and low cutoffs if both arms had these counts. -1 is ignored."""
    sizes = np.bincount(overlap[overlap >= 0], minlength=MAX_OVERLAP + 1)
    return choose_cutoffs(np.stack([sizes, sizes]), None, None)


def count_caseloads(rows: Rows, unit: str) -> Floats:
    """Return the row count of each unit that has at least `_MIN_ROWS_PER_UNIT` rows."""
    sizes = np.bincount(rows[unit][~rows.is_missing(unit)]).astype(np.float64)
    return sizes[sizes >= _MIN_ROWS_PER_UNIT]


def _extract_measure_values(rows: Rows, measure: str) -> Column:
    """Return each row's value of `measure`, with NaN where it is unknown."""
    if measure == "grant_rate":
        return rows["final_grant"]
    if measure == "agreement_final":
        return np.equal(rows["final_positive"], rows["model_positive"])
    if measure == "adverse_rate":
        outcomes = classify_outcomes(rows)
        return np.where(outcomes.known, outcomes.adverse, np.nan)
    return np.where(
        (rows["confidence"] > 0) & ~is_supervisor_decision(rows), rows["confidence"], np.nan
    )


def _center_within_cells(values: Column, cells: Column) -> Floats:
    dimension = ClusterDimension.from_labels(cells)
    residuals: Floats = (
        values - (dimension.sum_by_cluster(values) / dimension.sizes)[dimension.codes]
    )
    return residuals


def _estimate_spread_posterior(
    rows: Rows, unit: str, regressor: Floats, residuals: Floats, prior_scale: float
) -> Floats | None:
    """Return posterior quantiles of the standard deviation of the units' slopes.

    Each slope is that of `residuals` on `regressor`. A few units can look alike by chance, so a
    point estimate would overstate the power. The prior is half-Cauchy with `prior_scale`. Returns
    None if there are too few units.
    """
    units = ClusterDimension.from_labels(rows[unit])
    weights = units.sum_by_cluster(regressor**2)
    is_usable = (
        (units.sizes >= _MIN_ROWS_PER_UNIT)
        & (units.ids < len(rows.get_categories(unit)) - 1)
        & (weights > 0)
    )
    # If units are nested in arms, each arm's mean costs one degree of freedom.
    arm_count = len(np.unique(rows["arm"]))
    is_nested = len(np.unique(rows[unit] * len(rows.get_categories("arm")) + rows["arm"])) == len(
        units.ids
    )
    df = is_usable.sum() - (arm_count if is_nested else 1)
    if df < _MIN_UNIT_COUNT - 1:
        return None
    slopes = units.sum_by_cluster(regressor * residuals) / weights.clip(1e-12)
    noise = np.sum((residuals - regressor * slopes[units.codes]) ** 2) / max(
        len(residuals) - len(slopes), 1
    )
    slopes, slope_variances = slopes[is_usable], max(noise, 1e-9) / weights[is_usable]
    grid = np.linspace(0, 4 * max(prior_scale, slopes.std()), 800)
    variances = grid[:, None] ** 2 + slope_variances
    deviance = df / is_usable.sum() * np.log(variances).sum(axis=1) + (slopes**2 / variances).sum(
        axis=1
    )
    posterior = np.cumsum(np.exp((deviance.min() - deviance) / 2) / (1 + (grid / prior_scale) ** 2))
    return np.asarray(np.interp(_QUANTILES, posterior / posterior[-1], grid))


def _count_primary_tests(rows: Rows) -> int:
    """Return how many primary metrics will have data.

    Outcomes are always expected. Ratings and probabilities are expected if the history has them.
    """
    metrics = list_primary_metrics(rows)
    if len(rows) < MIN_HISTORY_ROW_COUNT:
        return len(metrics)
    values = compute_arm_metrics(rows)
    return sum(
        metric not in ("confidence", "deviation_final") or bool(values[metric])
        for metric in metrics
    )
