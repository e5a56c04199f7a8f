"""Stratified randomization, shared by real draws and simulated trials."""

import numpy as np

from finalsay.stats.arrays import Codes


def randomize_within_strata(rng: np.random.Generator, strata: Codes, arm_count: int) -> Codes:
    """Return each unit's arm index. Arm sizes differ by at most one, per stratum and overall.

    Units are ordered by stratum, shuffled within it, and assigned to the arms round-robin.
    """
    stratum_ranks = rng.permutation(strata.max() + 1)[strata]
    order = np.lexsort((rng.random(len(strata)), stratum_ranks))
    arm_indices = np.empty(len(strata), np.intp)
    arm_indices[order] = np.resize(rng.permutation(arm_count), len(strata))
    return arm_indices
