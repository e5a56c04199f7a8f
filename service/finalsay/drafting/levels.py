"""Infer risk levels and thresholds from a decision log, or from the adverse rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from finalsay.drafting.profiling import ColumnProfile

_DEFAULT_LEVEL_NAMES = {2: ["low", "high"], 3: ["low", "medium", "high"]}
_RISK_WORDS = [
    "very low",
    "low",
    "green",
    "medium",
    "moderate",
    "amber",
    "high",
    "red",
    "very high",
]
_EVEN_THRESHOLDS_RATIONALE = "The log does not show them, so these are even."
_THRESHOLD_ODDS_RATIO = 1.5
_MIN_HIDDEN_SHARE_GAP = 0.25


@dataclass(frozen=True)
class LevelsDraft:
    """Level names in ascending order of risk, and the thresholds between them."""

    names: list[str]
    thresholds: list[float]
    rationale: str
    """A sentence that explains the thresholds in the program file."""
    level_by_value: dict[str, str]
    """The level for each value in the file that is not itself a level name."""


def draft_levels_from_rate(adverse_rate: float) -> LevelsDraft:
    """Return three levels whose thresholds bracket `adverse_rate` symmetrically in odds."""
    odds = adverse_rate / (1 - adverse_rate)
    thresholds = []
    for threshold_odds in (odds / _THRESHOLD_ODDS_RATIO, odds * _THRESHOLD_ODDS_RATIO):
        threshold = threshold_odds / (1 + threshold_odds)
        thresholds.append(
            round(threshold, 1 - math.floor(math.log10(min(threshold, 1 - threshold))))
        )
    rationale = f"These lie on either side of the table's adverse rate, {adverse_rate:.1%}."
    return LevelsDraft(_DEFAULT_LEVEL_NAMES[3], thresholds, rationale, {})


def draft_levels_from_log(
    roles: Mapping[str, ColumnProfile],
    outcome: pl.Series,
    low_risk_is_observed: bool | None,
    adverse_values: Sequence[str],
) -> LevelsDraft | None:
    """Return the levels that a decision log uses, or None if it has no usable level column.

    Args:
        low_risk_is_observed: Whether outcomes are observed only at the low-risk end (true), only at
            the high-risk end (false), or at both (None).
        adverse_values: The outcome's adverse values, if it is not boolean.
    """
    columns = [
        column
        for role, column in roles.items()
        if role.endswith("_level") and column.distinct_count
    ]
    if not columns and any(role.endswith("_correct") for role in roles):
        return LevelsDraft(_DEFAULT_LEVEL_NAMES[2], [0.5], _EVEN_THRESHOLDS_RATIONALE, {})
    if not columns or not 2 <= columns[0].distinct_count <= 20:
        return None
    variants = _find_spelling_variants(columns)
    columns = [_replace_spellings(column, variants) for column in columns]
    probability = roles.get("model_probability")
    if probability and probability.kind != "number":
        probability = None
    primary, score = columns[0], probability.values if probability else None
    values = _sort_by_risk(primary, outcome, score, low_risk_is_observed)
    if (
        len(values) == 2
        and values[0] in adverse_values
        and any(role.endswith("_correct") for role in roles)
    ):
        # A log that grades its decisions writes them in the outcome's own codes.
        values.reverse()
    other_values = [value for column in columns[1:] for value in column.list_distinct_codes()[:20]]
    if primary.kind == "category":
        spellings = {value.lower(): value for value in reversed([*values, *other_values])}
        if spellings.keys() <= set(_RISK_WORDS):
            values = [spellings[word] for word in _RISK_WORDS if word in spellings]
        names, level_by_value = values, variants
    else:
        names = _DEFAULT_LEVEL_NAMES.get(len(values), values)
        level_by_value = dict(zip(values, names, strict=True))
        for value in filter(str.isdecimal, other_values):
            nearest = min(values, key=lambda candidate: abs(float(candidate) - int(value)))
            level_by_value.setdefault(value, level_by_value[nearest])
    if probability and (thresholds := _infer_thresholds(values, primary.codes, probability.values)):
        return LevelsDraft(
            names, thresholds, "These are where the log's model changes level.", level_by_value
        )
    uniform_thresholds = [round(step / len(names), 2) for step in range(1, len(names))]
    return LevelsDraft(names, uniform_thresholds, _EVEN_THRESHOLDS_RATIONALE, level_by_value)


def _find_spelling_variants(columns: list[ColumnProfile]) -> dict[str, str]:
    """Map each punctuation variant, such as "high.", to its most frequent spelling."""
    texts = [column.values for column in columns if column.kind == "category"]
    counts = (
        pl.concat([pl.Series(dtype=pl.String), *texts]).drop_nulls().alias("text").value_counts()
    )
    key = pl.col("text").str.strip_chars(".,;:!?'\" ").str.to_lowercase()
    counts = counts.sort("count", "text", descending=[True, False])
    spellings = counts.select("text", usual=pl.col("text").first().over(key))
    return {text: modal for text, modal in spellings.rows() if text.lower() != modal.lower()}


def _replace_spellings(column: ColumnProfile, spellings: dict[str, str]) -> ColumnProfile:
    return (
        replace(column, values=column.values.replace(spellings))
        if column.kind == "category"
        else column
    )


def _sort_by_risk(
    level: ColumnProfile,
    outcome: pl.Series,
    probability: pl.Series | None,
    low_risk_is_observed: bool | None,
) -> list[str]:
    """Return the values of `level` in ascending order of risk.

    The order is inferred from the data, because a code of 1 can mean "approve" or "high risk".
    """
    signals = {"outcome": outcome.cast(pl.Float64)}
    if low_risk_is_observed is not None:
        # Missingness takes precedence, because the few outcomes on the hidden side have selection
        # bias.
        signals = {
            "hidden": (outcome.is_null() == low_risk_is_observed).cast(pl.Float64),
            **signals,
        }
    if probability is not None:
        signals["probability"] = probability
    rows = pl.DataFrame({"level": level.codes, **signals}).drop_nulls("level")
    by_level = rows.group_by("level").agg(pl.all().mean(), pl.all().count().name.suffix("_rows"))

    def is_discriminative(signal: str) -> bool:
        means, min_row_count = by_level[signal], min(by_level[f"{signal}_rows"])
        min_gap = _MIN_HIDDEN_SHARE_GAP if signal == "hidden" else 0
        return bool(min_row_count and max(means) - min(means) > max(min_gap, min_row_count**-0.5))

    signal = next(
        filter(is_discriminative, signals), "probability" if probability is not None else None
    )
    values = level.list_distinct_codes()
    if level.kind == "category":
        sort_column = "probability" if probability is not None else signal or "outcome"
        values = by_level.sort(sort_column, "level")["level"].to_list()
    if signal is None:
        return values
    risk = dict(by_level.select("level", pl.col(signal).fill_null(0)).rows())
    return values[::-1] if risk[values[0]] > risk[values[-1]] else values


def _infer_thresholds(values: list[str], level: pl.Series, probability: pl.Series) -> list[float]:
    """Return the shortest decimal between the probability ranges of each two adjacent levels.

    Return an empty list if any ranges overlap.
    """
    rows = pl.DataFrame({"level": level, "p": probability}).drop_nulls()
    ranges = rows.group_by("level").agg(low=pl.min("p"), high=pl.max("p")).rows_by_key("level")
    if not ranges.keys() >= set(values):
        return []
    thresholds = []
    for below, above in pairwise(values):
        lower_max, upper_min = ranges[below][0][1], ranges[above][0][0]
        candidates = (round((lower_max + upper_min) / 2, digits) for digits in range(1, 17))
        # The bounds are inclusive: rounded probabilities put the threshold in both ranges.
        threshold = next(
            (candidate for candidate in candidates if lower_max <= candidate <= upper_min), 0
        )
        if not 0 < threshold < 1 or threshold in thresholds:
            return []
        thresholds.append(threshold)
    return thresholds
