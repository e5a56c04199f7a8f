"""Detect an inverted level mapping in a decision log, which would invert every audit."""

import polars as pl

from finalsay.program import Program

_MIN_ROW_COUNT = 30
_MAPPING_HINT = "Check `levels`, `grants` and [import.levels]"


def detect_level_reversal(rows: pl.DataFrame, program: Program) -> list[str]:
    """Return a note for each indication that the levels of `rows` are mapped in reverse."""
    if len(rows) < _MIN_ROW_COUNT:
        return []
    rank = pl.col("model_level").cast(pl.Enum(program.levels)).to_physical()
    observed = program.outcome.observed
    is_observable = pl.col("final_level").is_in(program.grants) == (observed == "granted")
    has_outcome = pl.col("outcome").is_not_null()
    is_anticorrelated, has_misplaced_outcomes = rows.select(
        falling=pl.corr(rank, "model_probability").fill_nan(0) < -0.5,
        misplaced=has_outcome.filter(~is_observable).mean()
        - has_outcome.filter(is_observable).mean()
        > 0.5,
    ).row(0)
    notes = []
    if is_anticorrelated:
        notes.append(
            f"The model's level falls as its probability rises. {_MAPPING_HINT}, and that the "
            "probability is of the adverse outcome."
        )
    if has_misplaced_outcomes and observed != "always":
        notes.append(
            f'Outcomes lie mostly on rows where observed = "{observed}" says that none can be '
            f"seen, and those will not count. {_MAPPING_HINT}."
        )
    return notes
