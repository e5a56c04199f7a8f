"""Detect inputs that were blank too rarely in training for the trees to learn a blank.

A few blanks reach only some of the splits. At the other splits a blank follows the default branch,
which is that of the highest values, so five stray blanks in a table can deny every applicant who
omits that input.
"""

import numpy as np
import polars as pl

from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.encoding import Encoder
from finalsay.scoring.layout import Layout
from finalsay.scoring.loading import create_scorer
from finalsay.stats.arrays import Floats

_MIN_RELIABLE_BLANK_COUNT = 100
_MAX_IGNORED_RISK_SHIFT = 0.02
_CRITICAL_Z = 2.58
_SAMPLE_SIZE = 2000


def marginalize_rare_blanks(
    artifact: bytes, layout: Layout, features: pl.DataFrame, outcome: Floats
) -> Layout:
    """Return a layout that averages over blanks whose learned effect is not supported by data.

    An effect is unsupported if blanking the input shifts mean risk, but a z-test on the outcomes of
    the blank rows does not confirm a shift in that direction. `features` and `outcome` are the rows
    that the trees were fitted to.
    """
    rarely_blank = [
        name
        for name in layout.features
        if 0 < features[name].null_count() < _MIN_RELIABLE_BLANK_COUNT
    ]
    if not rarely_blank:
        return layout
    model, unreliable = create_scorer(artifact, layout, table_budget=0), []
    sample = features.gather_every(max(1, features.height // _SAMPLE_SIZE))
    for name in rarely_blank:
        averaging_encoder = Encoder(_mark_rarely_missing(layout, [name]), averaging=True)
        blanked = sample.with_columns(pl.lit(None).alias(name))
        risk_shift = np.mean(model.predict(blanked) - model.predict(blanked, averaging_encoder))
        is_blank = features[name].is_null()
        risk = model.predict(features.filter(is_blank), averaging_encoder)
        excess_outcomes = np.sum(outcome[is_blank.to_numpy()] - risk) * np.sign(risk_shift)
        critical_excess = _CRITICAL_Z * np.sqrt(np.sum(risk * (1 - risk)))
        if abs(risk_shift) > _MAX_IGNORED_RISK_SHIFT and (
            len(risk) < MIN_GROUP_SIZE or excess_outcomes < critical_excess
        ):
            unreliable.append(name)
    return _mark_rarely_missing(layout, unreliable)


def _mark_rarely_missing(layout: Layout, names: list[str]) -> Layout:
    """Return a copy of `layout` that averages over blanks in the inputs `names`."""
    updates = {"seen_missing": False, "rarely_missing": True}
    inputs = [
        model_input.model_copy(update=updates) if model_input.feature in names else model_input
        for model_input in layout.inputs
    ]
    return layout.model_copy(update={"inputs": inputs})
