"""Disclosure control, so that no figure or difference of figures reveals one counselor's answer.

Answers are split only between rounds. A round is a run of consecutive answers in one arm from ten
or more counselors.
"""

from collections.abc import Sequence

import polars as pl

from finalsay.schemas.estimates import MIN_GROUP_SIZE, MISSING
from finalsay.schemas.surveys import QUESTIONS

_POOL_COLUMN = "pool"


def count_counselors(answers: pl.DataFrame) -> int:
    return answers["who"].n_unique()


def partition_answers(answers: pl.DataFrame, by: str) -> dict[str, pl.DataFrame]:
    """Return the answers for each value of the column `by`, with nulls as their own group."""
    named = answers.with_columns(pl.col(by).fill_null(MISSING))
    return {str(name): part for (name,), part in named.partition_by(by, as_dict=True).items()}


def find_suppressed_groups(answers: pl.DataFrame, by: str) -> set[str]:
    """Return the arms or offices to suppress.

    These are the small groups, and the next smallest where subtraction would reveal them.
    """
    sizes = {name: count_counselors(part) for name, part in partition_answers(answers, by).items()}
    suppressed = {name for name, size in sizes.items() if size < MIN_GROUP_SIZE}
    # An arm's figures are also a total from which its offices could be subtracted.
    totals = (
        partition_answers(_add_pool_column(answers), _POOL_COLUMN).values()
        if by == "office"
        else [answers]
    )
    name = pl.col(by).fill_null(MISSING)
    for total in [*totals] * 2:
        shown = sorted(partition_answers(total, by).keys() - suppressed)
        if shown and 0 < count_counselors(total.filter(name.is_in([*suppressed]))) < MIN_GROUP_SIZE:
            suppressed.add(min(shown, key=sizes.__getitem__))
    return suppressed


def mask_rare_questions(answers: pl.DataFrame, all_answers: pl.DataFrame, by: str) -> pl.DataFrame:
    """Set a question to null in groups where too few counselors answered it."""
    name = pl.col(by).fill_null(MISSING)
    return answers.with_columns(
        pl.when(~name.is_in([*find_suppressed_groups(all_answers.drop_nulls(question), by)])).then(
            question
        )
        for question in QUESTIONS
    )


def add_round_end(answers: pl.DataFrame, timezone: str) -> pl.DataFrame:
    """Add `round_end`, the latest date in each answer's round of whole months in `timezone`."""
    local_time = pl.col("answered_at").dt.convert_time_zone(timezone)
    month = local_time.dt.date().dt.month_start()
    return _add_round_column(_add_pool_column(answers), month).with_columns(
        round_end=local_time.max().over(_POOL_COLUMN, "round")
    )


def select_answers_as_of(answers: pl.DataFrame, arms: pl.DataFrame, as_of: int) -> pl.DataFrame:
    """Return the answers in rounds that were complete at ledger position `as_of`.

    `arms` has each counselor's `arm`.
    """
    if (answers["position"] <= as_of).all():
        return answers
    # All answers of one import share `recorded_at`, so an import is never split.
    rounds = _add_round_column(
        _add_pool_column(answers.join(arms, "who", "left")), pl.col("recorded_at")
    )
    is_complete = pl.col("position").max().over(_POOL_COLUMN, "round") <= as_of
    return rounds.filter(is_complete).select(answers.columns).sort("position")


def _add_pool_column(answers: pl.DataFrame) -> pl.DataFrame:
    """Add the pool column: one pool for each reported arm, and one for all suppressed arms."""
    arm = pl.col("arm").fill_null(MISSING)
    shown = ~arm.is_in([*find_suppressed_groups(answers, "arm")])
    return answers.with_columns(pl.when(shown).then(arm).otherwise(pl.lit("")).alias(_POOL_COLUMN))


def _add_round_column(answers: pl.DataFrame, step: pl.Expr) -> pl.DataFrame:
    """Add a `round` number within each pool. Answers with equal `step` share a round."""
    stepped = answers.with_columns(step=step.dt.epoch("us").fill_null(-(2**62)))
    steps = stepped.group_by(_POOL_COLUMN, "step").agg("who").sort(_POOL_COLUMN, "step")
    pools = steps.partition_by(_POOL_COLUMN)
    numbers = [number for pool in pools for number in _number_rounds(pool["who"].to_list())]
    rounds = steps.select(_POOL_COLUMN, "step", round=pl.Series(numbers, dtype=pl.Int64))
    return stepped.join(rounds, [_POOL_COLUMN, "step"], maintain_order="left")


def _number_rounds(steps: Sequence[Sequence[int]]) -> list[int]:
    """Return each step's round number. A final round that is too small joins the previous one."""
    numbers, complete_count, present = [], 0, set[int]()
    for counselor_ids in steps:
        numbers.append(complete_count)
        present.update(counselor_ids)
        if len(present) >= MIN_GROUP_SIZE:
            complete_count, present = complete_count + 1, set()
    return [min(number, max(complete_count - 1, 0)) for number in numbers]
