"""Recognize an interaction that the ceiling or the floor of the rating scale could produce."""

from finalsay.audits.confidence_by_overlap.schema import OverlapFigures
from finalsay.stats.arrays import Column

MIN_CROWDED_SHARE = 0.25


def find_crowded_rating(rating_counts: Column) -> int | None:
    """Return the end of the scale that holds `MIN_CROWDED_SHARE` of an arm's ratings, or None.

    `rating_counts` is arms × ratings.
    """
    shares = (rating_counts / rating_counts.sum(axis=1, keepdims=True).clip(min=1)).max(axis=0)
    rating = len(shares) if shares[-1] >= shares[0] else 1
    return rating if shares[rating - 1] >= MIN_CROWDED_SHARE else None


def may_be_compression(figures: OverlapFigures) -> bool:
    """Return whether additive effects on an uncapped scale could explain the interaction.

    A ceiling shrinks the arms' difference on the side of overlap that is nearer to it, and never
    changes its sign. An interaction of the other sign, or a crossover, is therefore real (Loftus,
    "On interpretation of interactions", 1978).
    """
    if figures.crowded_rating is None or figures.regression is None:
        return False
    at_low, at_high = figures.effect_at_low.value or 0, figures.effect_at_high.value or 0
    if at_low * at_high < 0:
        return False
    towards_end = 1 if figures.crowded_rating > 1 else -1
    compression_sign = -towards_end * (at_low + at_high) * (figures.regression.overlap.value or 0)
    return compression_sign * (figures.adjusted_effect.value or 0) >= 0
