"""Attach randomization strata to audit rows."""

import polars as pl

from finalsay.registry.state import ProgramState


def add_strata(rows: pl.LazyFrame, state: ProgramState) -> pl.LazyFrame:
    """Add the `stratum` in which each row's office or counselor was drawn.

    A draw applies to all later rows of its unit and arm, so matching imported rows are also marked
    as randomised.
    """
    if not state.draws:
        return rows.with_columns(stratum=None)
    keys = ["unit", "member", "arm"]
    draws = pl.LazyFrame(
        [(draw.unit, draw.member, draw.arm, draw.stratum, draw.position) for draw in state.draws],
        schema=dict.fromkeys([*keys, "stratum"], pl.String) | {"drawn_at": pl.Int64},
        orient="row",
    )
    office, counselor = (pl.col(name).cast(pl.String) for name in ("office", "counselor"))
    member = pl.when(pl.col("unit") == "office").then(office).otherwise(counselor)
    normalized_member = pl.col("member").str.strip_chars().str.to_lowercase()
    return (
        rows.with_columns(pl.col("unit", "arm").cast(pl.String), member=member)
        .with_columns(normalized_member)
        .sort("position")
        .join_asof(
            draws.with_columns(normalized_member),
            left_on="position",
            right_on="drawn_at",
            by=keys,
            check_sortedness=False,
        )
        .with_columns(randomised=pl.col("randomised") | pl.col("drawn_at").is_not_null())
    )
