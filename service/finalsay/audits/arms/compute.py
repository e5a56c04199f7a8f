"""Computation of the `arms` audit: each arm of an experiment against a baseline arm."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from finalsay.audits.arms.case_balance import Covariates
from finalsay.audits.arms.counselor_balance import build_balance_notes, compute_counselor_balance
from finalsay.audits.arms.metrics import (
    EMPTY_REASON_BY_METRIC,
    ArmMetrics,
    compute_arm_metrics,
    estimate_differences,
)
from finalsay.audits.arms.schema import ArmFigures, ArmsQuery, ArmsReport, Contrast
from finalsay.audits.arms.shared_period import find_shared_period
from finalsay.audits.arms.summary import build_finding, list_primary_metrics
from finalsay.audits.core.covariates import list_features_and_groups
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.experiments import (
    DEFAULT_ARM_NAME,
    build_assignment_notes,
    find_assignment_unit,
    is_outside_experiment,
    map_units_to_strata,
)
from finalsay.audits.core.formatting import join_sentences
from finalsay.audits.core.interventions import build_display_exclusions
from finalsay.audits.core.labels import format_arm_label
from finalsay.audits.core.outcomes import build_outcome_notes, find_truncation_reason
from finalsay.audits.core.reports import build_envelope, suppress_figures
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import INCOMPLETE, select_rows
from finalsay.audits.core.splits import find_suppressed_groups, split_rows
from finalsay.errors import format_suggestion
from finalsay.schemas.estimates import Estimate
from finalsay.schemas.parameters import InvalidParameter, Parameter
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray
from finalsay.stats.columns import count_true
from finalsay.text import format_list

MAX_BALANCE_CELL_COUNT = 4_000_000


class _Baseline:
    """The baseline arm's rows, with metrics cached for all comparisons."""

    def __init__(self, rows: Rows | None, unit: str) -> None:
        self.rows, self._unit = rows, unit

    @cached_property
    def _metrics(self) -> ArmMetrics:
        assert self.rows is not None
        return compute_arm_metrics(self.rows)

    def compare_arm(self, arm: Rows) -> Contrast:
        """Return `arm` minus the baseline, over the period in which both ran."""
        if arm is self.rows:
            estimates = _build_unknown_estimates("this is the baseline arm")
        elif not (self.rows and arm):
            estimates = _build_unknown_estimates("needs rows in both arms")
        elif reason := find_truncation_reason(arm) or find_truncation_reason(self.rows):
            estimates = _build_unknown_estimates(reason)
        elif period := find_shared_period(arm, self.rows):
            arm_rows, baseline_rows = (
                rows.filter(period.contains(rows)) for rows in (arm, self.rows)
            )
            strata = map_units_to_strata(self._unit, arm_rows, baseline_rows)
            estimates = estimate_differences(
                compute_arm_metrics(arm_rows), compute_arm_metrics(baseline_rows), strata
            )
        else:
            strata = map_units_to_strata(self._unit, arm, self.rows)
            estimates = estimate_differences(compute_arm_metrics(arm), self._metrics, strata)
        return Contrast.model_validate({"n": len(arm), "units": _count_units(arm), **estimates})


def audit_arms(dataset: AuditDataset, query: ArmsQuery) -> ArmsReport:
    """Compare each arm with the baseline arm, and check the balance of cases and counselors."""

    def lacks_arm(rows: Rows) -> BoolArray:
        return rows.is_missing("arm") | (
            is_outside_experiment(rows) & (query.baseline != DEFAULT_ARM_NAME)
        )

    exclusions = {**INCOMPLETE, "no_arm": lacks_arm, **build_display_exclusions(dataset)}
    selection = select_rows(dataset, query, exclusions, complete_logs=True)
    unit, notes = _choose_cluster_unit(selection.rows)
    rows = selection.rows.recluster(unit)
    arms = split_rows(rows, "arm")
    baseline = _choose_baseline(query.baseline, arms, dataset)
    baseline_arm = _Baseline(arms.get(baseline or ""), unit)
    groups = {
        name: ArmFigures(**dict(baseline_arm.compare_arm(arm_rows)))
        for name, arm_rows in arms.items()
    }
    compared = {
        name: figures for name, figures in groups.items() if baseline_arm.rows and name != baseline
    }
    primary_metrics = list_primary_metrics(rows)
    _adjust_contrasts(list(compared.values()), primary_metrics)
    if len(compared) == 1:
        overall = next(iter(compared.values())).model_copy(deep=True)
    else:
        overall = ArmFigures(
            **dict(baseline_arm.compare_arm(rows.filter(~rows.has_value("arm", baseline))))
        )
        _adjust_contrasts([overall], primary_metrics)
    overall.n, overall.units = len(rows), _count_units(rows)
    randomised = bool(len(rows) and rows["randomised"].all())
    if compared and baseline:
        notes += _add_case_balance(rows, arms, compared, baseline, unit)
        for name, figures in compared.items():
            figures.counselor_balance = compute_counselor_balance(dataset, name, baseline, unit)
            labels = (format_arm_label(rows.program, arm_name) for arm_name in (name, baseline))
            notes += build_balance_notes(figures.counselor_balance, *labels)
            if len(compared) == 1:
                overall.counselor_balance = figures.counselor_balance
        if query.by not in (None, "arm"):
            _add_group_contrasts(rows, compared, baseline, query.by, unit)
            _adjust_contrasts(
                [contrast for arm in compared.values() for contrast in arm.within.values()],
                primary_metrics,
            )
        notes += build_assignment_notes(rows, unit)
        if not rows["advice"].all():
            notes.append(
                "Where advice was hidden, an override only means that the levels differed."
            )
    return ArmsReport(
        **build_envelope("arms", selection, [*notes, *build_outcome_notes(rows)]),
        **build_finding(selection, compared, baseline, unit),
        baseline=baseline,
        unit=unit,
        randomised=randomised,
        overall=overall,
        groups=groups,
    )


def _choose_cluster_unit(rows: Rows) -> tuple[str, list[str]]:
    """Return the unit to cluster by, with a note if no row names the unit of assignment."""
    unit = find_assignment_unit(rows) or "counselor"
    if unit == "case" or not len(rows) or not rows.is_missing(unit).all():
        return unit, []
    fallback = "case" if rows.is_missing("counselor").all() else "counselor"
    return fallback, [f"No decision names its {unit}, so the figures may look surer than they are."]


def _choose_baseline(
    requested: str | None, arms: Mapping[str, Rows], dataset: AuditDataset
) -> str | None:
    """Return the `requested` arm, or by default the first arm that has rows."""
    arm_names = list(dict.fromkeys([*dataset.program.arms, *arms]))
    if requested is None:
        return next((name for name in arm_names if name in arms), None)
    if requested not in arm_names:
        hint = format_suggestion(requested, arm_names)
        raise InvalidParameter(
            t"{Parameter('baseline')} must be one of: {format_list(arm_names, 20)}. "
            t"Got '{requested}'.{hint}",
            "baseline",
        )
    return requested


def _count_units(rows: Rows) -> int:
    dimension = rows.clusters.unit or rows.clusters.case
    return count_true(dimension.sizes > 0) if dimension else len(rows)


def _build_unknown_estimates(reason: str) -> dict[str, Estimate]:
    return {name: Estimate.unknown(reason) for name in EMPTY_REASON_BY_METRIC}


def _adjust_contrasts(contrasts: Sequence[Contrast], primary_metrics: Sequence[str]) -> None:
    """Apply Holm's adjustment in place.

    The primary metrics form one family. The others are adjusted as a family that includes both.
    """
    primary = [getattr(contrast, name) for contrast in contrasts for name in primary_metrics]
    secondary = [
        getattr(contrast, name)
        for contrast in contrasts
        for name in EMPTY_REASON_BY_METRIC
        if name not in primary_metrics
    ]
    holm.adjust_p_values(primary)
    holm.adjust_p_values(secondary, sum(estimate.p_value is not None for estimate in primary))


def _add_case_balance(
    rows: Rows, arms: Mapping[str, Rows], compared: dict[str, ArmFigures], baseline: str, unit: str
) -> list[str]:
    """Set `balance` on each compared arm, and return notes on the period and sample used."""
    unerased = rows.filter(~rows["erased"])
    sample = unerased.sample(
        max(MAX_BALANCE_CELL_COUNT // (len(list_features_and_groups(rows.program)) + 20), 2_000)
    )
    covariates, notes = Covariates(sample), []
    for name, figures in compared.items():
        masks = [sample.has_value("arm", arm) for arm in (name, baseline)]
        if period := find_shared_period(arms[name], arms[baseline]):
            masks = [mask & period.contains(sample) for mask in masks]
            first, last = (time.astype("datetime64[D]") for time in (period.first, period.last))
            label = format_arm_label(rows.program, name)
            notes.append(
                join_sentences(f"{label} is compared from {first} to {last}, when both arms ran")
            )
        figures.balance = covariates.compare_arms(
            masks[0], masks[1], map_units_to_strata(unit, arms[name], arms[baseline])
        )
    if len(sample) < len(unerased):
        notes.append(f"The arms' cases are compared on a sample of {len(sample):,}.")
    return notes


def _add_group_contrasts(
    rows: Rows, arms: dict[str, ArmFigures], baseline: str, by: str | None, unit: str
) -> None:
    """Set `within` on each arm: its contrast with the baseline in each group of `by`."""
    cells = {
        group: split_rows(group_rows, "arm") for group, group_rows in split_rows(rows, by).items()
    }
    suppressed_groups = {
        arm: find_suppressed_groups(
            rows.program,
            by,
            {
                key: len(rows_by_arm[arm])
                for key, rows_by_arm in cells.items()
                if arm in rows_by_arm
            },
        )
        for arm in (*arms, baseline)
    }
    for group, rows_by_arm in cells.items():
        baseline_arm = _Baseline(rows_by_arm.get(baseline), unit)
        for name in arms.keys() & rows_by_arm.keys():
            contrast = baseline_arm.compare_arm(rows_by_arm[name])
            is_suppressed = group in suppressed_groups[name] or group in suppressed_groups[baseline]
            arms[name].within[group] = suppress_figures(contrast) if is_suppressed else contrast
