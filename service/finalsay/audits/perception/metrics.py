"""Metrics of a set of survey answers. Answers have equal weight, clustered by counselor."""

from collections.abc import Callable
from functools import partial

import polars as pl

from finalsay.audits.core.error_rates import NO_OUTCOMES_REASON
from finalsay.audits.core.reports import blank_figures
from finalsay.audits.perception.privacy import count_counselors
from finalsay.audits.perception.schema import PerceptionFigures
from finalsay.schemas.estimates import MIN_GROUP_SIZE, Estimate
from finalsay.stats import holm
from finalsay.stats.clusters import Clusters
from finalsay.stats.intervals import (
    Statistic,
    build_statistic,
    compute_mean,
    to_mean_estimate,
    to_rate_estimate,
)
from finalsay.stats.outcome_bounds import HIDDEN_OUTCOMES_REASON, Bounds, to_bounded_estimate

TOO_FEW_COUNSELORS_REASON = f"suppressed: fewer than {MIN_GROUP_SIZE} counselors"
UNANSWERED_REASON = (
    "not answered, or withheld so that no small group's answers follow by subtraction"
)
NO_BLIND_JUDGEMENTS_REASON = "no blind initial judgements"
_TIE_TOLERANCE = 1e-9

_to_share_estimate = partial(to_mean_estimate, value_range=(0, 1))
_to_gap_estimate = partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True)


def compute_figures(answers: pl.DataFrame) -> PerceptionFigures:
    """Compare beliefs with records, for answers joined by `join_decision_records`."""
    believed, changed, actual_change = map(pl.col, ("own_accuracy", "changed", "actual_change"))
    lower, upper = pl.col("lower"), pl.col("upper")
    exceeds_bounds = [believed > pl.col(bound) + _TIE_TOLERANCE for bound in ("most", "least")]
    no_accuracy = UNANSWERED_REASON if answers["lower"].count() else NO_OUTCOMES_REASON
    no_change = (
        UNANSWERED_REASON if answers["actual_change"].count() else NO_BLIND_JUDGEMENTS_REASON
    )
    estimate_column = partial(_estimate_bounded_mean, answers)
    figures = PerceptionFigures(
        n=answers.height,
        counselors=count_counselors(answers),
        perceived_accuracy=estimate_column(_to_share_estimate, UNANSWERED_REASON, believed),
        actual_accuracy=estimate_column(_to_share_estimate, NO_OUTCOMES_REASON, lower, upper),
        accuracy_gap=estimate_column(
            _to_gap_estimate, no_accuracy, believed - upper, believed - lower
        ),
        accuracy_correlation=_estimate_accuracy_correlation(answers, no_accuracy),
        overconfident=estimate_column(to_rate_estimate, no_accuracy, *exceeds_bounds),
        reported_change=estimate_column(_to_share_estimate, UNANSWERED_REASON, changed),
        actual_change=estimate_column(
            _to_share_estimate, NO_BLIND_JUDGEMENTS_REASON, actual_change
        ),
        change_gap=estimate_column(_to_gap_estimate, no_change, changed - actual_change),
        trust=estimate_column(to_rate_estimate, UNANSWERED_REASON, pl.col("trust")),
        confidence=estimate_column(
            partial(to_mean_estimate, value_range=(1, 5)), UNANSWERED_REASON, pl.col("confidence")
        ),
    )
    holm.adjust_p_values([figures.accuracy_gap, figures.change_gap])
    return figures


def build_suppressed_figures(answers: pl.DataFrame, reason: str | None = None) -> PerceptionFigures:
    """Return figures that show only the number of answers and the `reason` for suppression."""
    if reason is None and count_counselors(answers) >= MIN_GROUP_SIZE:
        reason = "suppressed: a smaller group's answers would follow from these by subtraction"
    figures = blank_figures(compute_figures(answers.clear()), reason or TOO_FEW_COUNSELORS_REASON)
    return figures.model_copy(update={"n": answers.height, "suppressed": True})


def _estimate_bounded_mean(
    answers: pl.DataFrame,
    to_estimate: Callable[[Statistic], Estimate],
    empty_reason: str,
    lower: pl.Expr,
    upper: pl.Expr | None = None,
) -> Estimate:
    """Estimate the mean of `lower`, or bound a mean that lies between `lower` and `upper`."""
    bounds = answers.select(
        "who", lower=lower, upper=lower if upper is None else upper
    ).drop_nulls()
    if count_counselors(bounds) < MIN_GROUP_SIZE:
        return Estimate.unknown(
            TOO_FEW_COUNSELORS_REASON if bounds.height else empty_reason, bounds.height
        )
    clusters = Clusters.from_labels(bounds["who"].to_numpy())
    lower_mean, upper_mean = (
        compute_mean(bounds[bound].to_numpy(), clusters) for bound in ("lower", "upper")
    )
    assert lower_mean and upper_mean
    is_exact = bounds["lower"].equals(bounds["upper"])
    estimate = to_bounded_estimate(
        Bounds(lower_mean, lower_mean if is_exact else upper_mean, lower_mean.n), to_estimate
    )
    if to_estimate is _to_gap_estimate and not is_exact and lower_mean.value * upper_mean.value > 0:
        # Use the p-value of the bound that is nearer to zero.
        estimate.p_value = min(lower_mean, upper_mean, key=lambda bound: abs(bound.value)).p_value
    return estimate


def _estimate_accuracy_correlation(answers: pl.DataFrame, empty_reason: str) -> Estimate:
    """Estimate Spearman's correlation between believed and actual accuracy."""
    complete = answers.drop_nulls(["own_accuracy", "least"])
    if count_counselors(complete) < MIN_GROUP_SIZE:
        return Estimate.unknown(
            TOO_FEW_COUNSELORS_REASON if complete.height else empty_reason, complete.height
        )
    if not (complete["least"] == complete["most"]).all():
        return Estimate.unknown(HIDDEN_OUTCOMES_REASON, complete.height)
    ranks = complete.select(pl.col("own_accuracy", "least").round(9).rank()).to_numpy()
    if not (rank_deviations := ranks.std(axis=0)).all():
        return Estimate.unknown("the answers, or the records, are all alike", complete.height)
    x, y = ((ranks - ranks.mean(axis=0)) / rank_deviations).T
    value = float((x * y).mean())
    influence = (x * y - value * (x**2 + y**2) / 2) / len(x)
    return _to_gap_estimate(
        build_statistic(value, influence, Clusters.from_labels(complete["who"].to_numpy()))
    )
