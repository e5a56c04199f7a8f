"""Tell the importer of a decision log when its later outcomes are still arriving."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from finalsay.program import Program
from finalsay.stats.recording import NO_CUTOFF, find_recording_cutoffs
from finalsay.tabular.decision_logs import DecisionLog


def build_completeness_notes(program: Program, log: DecisionLog) -> list[str]:
    """Return a note if recording depends on the age of a decision, overall or in a group."""
    rows, observed = log.rows, program.outcome.observed
    if not 0 < rows["outcome"].null_count() < len(rows):
        return []
    is_grant = rows["final_level"].is_in(program.grants).to_numpy()
    days = rows["decided_at"].dt.epoch("d").cast(pl.Float64).to_numpy()
    is_observable = (is_grant == (observed == "granted")) | (observed == "always")
    is_observable &= ~(days > np.nan_to_num(days).max() - program.outcome.horizon_days)
    is_recorded, is_adverse = rows["outcome"].is_not_null(), rows["outcome"].fill_null(False)
    columns = [
        values[is_observable] for values in (days, is_recorded.to_numpy(), is_adverse.to_numpy())
    ]
    groups = (group.rank("dense").fill_null(0).cast(pl.Int64).to_numpy() for group in log.groups)
    cutoff = min(
        find_recording_cutoffs((codes * 2 + is_grant)[is_observable], *columns).min(
            initial=NO_CUTOFF
        )
        for codes in (np.zeros(len(rows), np.intp), *groups)
    )
    if cutoff == NO_CUTOFF:
        return []
    scope = (
        f"for decisions since {date(1970, 1, 1) + timedelta(days=cutoff)}"
        if np.isfinite(cutoff)
        else "because only adverse ones are recorded"
    )
    return [
        f"Outcomes are incomplete {scope}, overall or in one group. Audits leave out the outcomes "
        "of those decisions until you load the rest."
    ]
