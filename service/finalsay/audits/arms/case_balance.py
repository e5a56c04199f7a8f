"""Covariate balance: whether two arms received similar cases."""

import numpy as np

from finalsay.audits.arms.schema import Balance
from finalsay.audits.core.covariates import (
    build_covariates,
    format_covariate_label,
    list_features_and_groups,
)
from finalsay.audits.core.rows import Rows
from finalsay.stats import holm
from finalsay.stats.arrays import BoolArray, Codes
from finalsay.stats.intervals import compute_mean, subtract_statistics, to_mean_estimate
from finalsay.stats.stratified import compute_stratified_difference

MAX_LISTED_COVARIATES = 10


class Covariates:
    """The model's score and advice, the decision date, the features and the groups of some rows."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        days = (rows["decided_at"] - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        self._columns = {
            ("model_probability", "the model's score"): rows["model_probability"],
            ("model_grant", "the model's advice"): rows["model_grant"].astype(np.float64),
            ("decided_at", "when they were decided"): days,
        } | {
            (term.name, format_covariate_label(rows.program, term)): term.column
            for term in build_covariates(rows, list_features_and_groups(rows.program))
        }

    def compare_arms(
        self, arm: BoolArray, baseline: BoolArray, strata: Codes | None
    ) -> list[Balance]:
        """Return the largest standardized differences, Holm-adjusted over all covariates.

        `arm` and `baseline` are row masks. `strata` maps unit ids to randomization strata.
        """
        arm_indices = [np.flatnonzero(mask) for mask in (arm, baseline)]
        clusters = [self.rows.clusters.take_compacted(indices) for indices in arm_indices]
        balances = []
        for (name, label), column in self._columns.items():
            known_values = column[~np.isnan(column)]
            if not len(known_values) or (standard_deviation := known_values.std()) < 1e-12:
                continue
            arm_mean, baseline_mean = (
                compute_mean(column[indices] / standard_deviation, arm_clusters)
                for indices, arm_clusters in zip(arm_indices, clusters, strict=True)
            )
            if (
                arm_mean
                and baseline_mean
                and not (arm_mean.has_single_unit or baseline_mean.has_single_unit)
            ):
                unstratified = subtract_statistics(arm_mean, baseline_mean)
                stratified = (
                    None
                    if strata is None
                    else compute_stratified_difference(
                        unstratified, arm_mean, baseline_mean, strata
                    )
                )
                estimate = to_mean_estimate(stratified or unstratified, with_p_value=True)
                balances.append(Balance(covariate=name, difference=estimate, label=label))
        holm.adjust_p_values(balance.difference for balance in balances)
        balances.sort(
            key=lambda balance: (
                not balance.difference.significant,
                -abs(balance.difference.value or 0),
            )
        )
        return balances[:MAX_LISTED_COVARIATES]
