"""Program rules as frames, and the Polars expressions that apply them to decisions."""

from datetime import datetime

import polars as pl

from finalsay.program import Program
from finalsay.registry.state import ProgramState

DAY_IN_MICROSECONDS = 86_400_000_000


def build_version_rules(state: ProgramState) -> pl.LazyFrame:
    """Return one row of policy and outcome settings for each program version."""
    programs = state.versions.values()
    return pl.LazyFrame(
        {
            "version": pl.Series(list(state.versions), dtype=pl.Int32),
            "overrides": [program.policy.overrides for program in programs],
            "exploration_rate": [program.policy.exploration_rate for program in programs],
            "cut": [program.first_positive_index for program in programs],
            "line": [program.grant_threshold for program in programs],
            "observed": [program.outcome.observed for program in programs],
            "horizon_days": [program.outcome.horizon_days for program in programs],
            "unit": [program.experiment and program.experiment.unit for program in programs],
        },
        strict=False,
    )


def build_arm_rules(state: ProgramState) -> pl.LazyFrame:
    """Return one row for each arm of each program version."""
    return pl.LazyFrame(
        [
            (version, name, arm.advice, arm.explains)
            for version, program in state.versions.items()
            for name, arm in program.arms.items()
        ],
        schema={"version": pl.Int32, "arm": pl.Categorical, "advice": bool, "explains": bool},
        orient="row",
    )


def is_outcome_hidden(program: Program) -> pl.Expr:
    """Return an expression for whether the decision makes the outcome unobservable."""
    final_grant = (pl.col("final_level") < pl.col("cut")) == program.grants_low
    granted, observed = final_grant | pl.col("lottery_won").fill_null(False), pl.col("observed")
    return ((observed == "granted") & ~granted) | ((observed == "denied") & granted)


def is_outcome_due(decided_at: pl.Expr, now: datetime) -> pl.Expr:
    """Return an expression for whether the horizon has passed. An undated decision is due."""
    age_micros = int(now.timestamp() * 1e6) - decided_at.dt.epoch("us")
    horizon_micros = pl.col("horizon_days").cast(pl.Int64) * DAY_IN_MICROSECONDS
    return ((horizon_micros == 0) | (age_micros >= horizon_micros)).fill_null(True)


def build_derived_columns(program: Program, now: datetime) -> dict[str, pl.Expr]:
    """Return the derived column expressions by name. Each row uses its own program version."""
    model, initial, final = (
        pl.col(f"{judge}_level") >= pl.col("cut") for judge in ("model", "initial", "final")
    )
    model_grant, final_grant = model != program.grants_low, final != program.grants_low
    observed, policy = pl.col("observed"), pl.col("overrides")
    return {
        "model_positive": model,
        "initial_positive": initial,
        "final_positive": final,
        "model_grant": model_grant,
        # The counselor's side, before any lottery.
        "final_grant": final_grant,
        # What the person received, after any lottery and any upheld appeal.
        "got_benefit": final_grant
        | pl.col("lottery_won").fill_null(False)
        | pl.col("reversed").fill_null(False),
        "forced": (policy == "none") | ((policy == "denials_only") & model_grant),
        "denials_only": policy == "denials_only",
        "may_override": pl.col("advice") & (policy != "none") & pl.col("model_level").is_not_null(),
        "due": is_outcome_due(pl.col("decided_at"), now),
        "hidden": is_outcome_hidden(program),
        # A lottery reveals outcomes only where it is the grant that lets them be seen.
        "denial_observation_rate": pl.when(observed == "granted")
        .then(pl.col("lottery_rate"))
        .fill_null(0),
        "seen_always": observed == "always",
        "override": pl.col("final_level") != pl.col("model_level"),
        "up": pl.col("final_level") > pl.col("model_level"),
        "down": pl.col("final_level") < pl.col("model_level"),
        "has_outcome": pl.col("outcome").is_not_null(),
    }
