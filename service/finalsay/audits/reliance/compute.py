"""Compute the `reliance` audit: how counselors respond to correct and to wrong advice."""

from functools import partial

from finalsay.audits.core.costs import estimate_loss_change
from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.error_rates import NO_OUTCOMES_REASON
from finalsay.audits.core.outcomes import build_outcome_notes, classify_outcomes, count_outcomes
from finalsay.audits.core.reports import blank_when_truncated, build_envelope, compute_by_group
from finalsay.audits.core.rows import Rows
from finalsay.audits.core.selection import INCOMPLETE, select_row_sets
from finalsay.audits.reliance.dissent import DISSENT_UNDERCOUNT_NOTE, compute_dissent_figures
from finalsay.audits.reliance.metrics import (
    NO_PROBABILITIES,
    RELIANCE_EXCLUSIONS,
    UNADVISED_EXCLUSIONS,
    compute_advice_weights,
    compute_discernment,
    compute_probability_deviations,
    compute_rair_and_rsr,
    get_reliance_mask,
)
from finalsay.audits.reliance.schema import Quadrant, RelianceFigures, RelianceQuery, RelianceReport
from finalsay.audits.reliance.summary import summarize_reliance
from finalsay.schemas.estimates import Estimate
from finalsay.stats.intervals import (
    estimate_mean,
    estimate_rate,
    to_mean_estimate,
    to_rate_estimate,
)
from finalsay.stats.outcome_bounds import Bounds, to_bounded_estimate

NO_INITIAL_JUDGEMENTS = "no initial judgements"
NO_PROBABILITY_GAP = "no stated probability is over 0.05 from the model's"
DENIALS_ONLY_NOTE = (
    "Where the policy left no choice, only the model's denials count. "
    "Do not compare these figures with ones for all cases."
)


def audit_reliance(dataset: AuditDataset, query: RelianceQuery) -> RelianceReport:
    """Run the `reliance` audit on the rows that `query` selects."""
    # The dissent figures need a wider selection, which keeps the rows with no free choice.
    selection, advised_selection = select_row_sets(
        dataset,
        query,
        [{**INCOMPLETE, **RELIANCE_EXCLUSIONS}, {**INCOMPLETE, **UNADVISED_EXCLUSIONS}],
        complete_logs=True,
    )
    rows = selection.rows
    is_denials_only = bool(selection.excluded["not_free_to_choose"] or rows["denials_only"].any())

    compute_figures = blank_when_truncated(_compute_figures, keep=["outcomes", "dissent"])
    overall = compute_figures(advised_selection.rows)
    groups = compute_by_group(advised_selection, compute_figures)

    return RelianceReport(
        **build_envelope("reliance", selection, _build_notes(rows, overall, is_denials_only)),
        **summarize_reliance(selection, overall),
        scope="model_denials" if is_denials_only else "all",
        overall=overall,
        groups=groups,
    )


def _build_notes(rows: Rows, overall: RelianceFigures, is_denials_only: bool) -> list[str]:
    """Return the notes on the audit's scope, undercounted dissent and unusable outcomes."""
    notes = []
    if is_denials_only and len(rows):
        notes.append(DENIALS_ONLY_NOTE)
    if overall.dissent.n:
        notes.append(DISSENT_UNDERCOUNT_NOTE)
    return notes + build_outcome_notes(rows)


def _compute_figures(advised_rows: Rows) -> RelianceFigures:
    """Compute the figures for one group.

    The dissent figures use all of `advised_rows`. The rest use those with a free, blind choice.
    """
    rows = advised_rows.filter(get_reliance_mask(advised_rows)).recluster("counselor")
    clusters, outcomes = rows.clusters, classify_outcomes(rows)
    model, initial, final = (rows[f"{judge}_positive"] for judge in ("model", "initial", "final"))
    has_initial = rows["initial_level"] >= 0
    disagrees = has_initial & (initial != model)

    def choose_empty_reason(reason: str) -> str:
        return reason if has_initial.any() else NO_INITIAL_JUDGEMENTS

    no_disagreements = choose_empty_reason("no initial disagreements with the model")

    def estimate_reliance_rate(bounds: Bounds | None, correct_judge: str) -> Estimate:
        reason = f"no disagreement is known where {correct_judge} was right"
        return to_bounded_estimate(
            bounds, to_rate_estimate, reason if disagrees.any() else no_disagreements
        )

    rair_bounds, rsr_bounds = compute_rair_and_rsr(rows, outcomes)
    rair = estimate_reliance_rate(rair_bounds, "the model")
    rsr = estimate_reliance_rate(rsr_bounds, "the counselor")
    discernment = to_bounded_estimate(
        compute_discernment(rows, outcomes),
        partial(to_mean_estimate, value_range=(-1, 1), with_p_value=True),
        rair.reason or rsr.reason or "needs right and wrong advice in the same direction",
    )
    no_outcomes = NO_OUTCOMES_REASON if disagrees.any() else no_disagreements
    return RelianceFigures(
        n=len(rows),
        rair=rair,
        rsr=rsr,
        discernment=discernment,
        quadrant=_classify_reliance(rair, rsr, discernment),
        loss_from_following=estimate_loss_change(rows, final, initial, disagrees, no_outcomes),
        loss_from_resisting=estimate_loss_change(rows, final, model, disagrees, no_outcomes),
        dissent=compute_dissent_figures(advised_rows),
        agreement_initial=estimate_rate(
            initial == model, clusters, has_initial, NO_INITIAL_JUDGEMENTS
        ),
        agreement_final=estimate_rate(final == model, clusters),
        revision=estimate_rate(final != initial, clusters, has_initial, NO_INITIAL_JUDGEMENTS),
        switch=estimate_rate(final == model, clusters, disagrees, no_disagreements),
        influence=estimate_mean(
            compute_advice_weights(rows),
            clusters,
            empty_reason=choose_empty_reason(NO_PROBABILITY_GAP),
        ),
        deviation_initial=estimate_mean(
            compute_probability_deviations(rows, "initial"),
            clusters,
            empty_reason=choose_empty_reason(NO_PROBABILITIES),
            value_range=(0, 1),
        ),
        deviation_final=estimate_mean(
            compute_probability_deviations(rows, "final"),
            clusters,
            empty_reason=NO_PROBABILITIES,
            value_range=(0, 1),
        ),
        outcomes=count_outcomes(rows, outcomes),
    )


def _classify_reliance(rair: Estimate, rsr: Estimate, discernment: Estimate) -> Quadrant | None:
    """Classify reliance by the side of 0.5 on which the RAIR and RSR intervals lie.

    Returns None if either rate has no rows.
    """
    if not (rair.n and rsr.n):
        return None
    if not all(figure.is_above(0.5) or figure.is_below(0.5) for figure in (rair, rsr)):
        return "inconclusive"
    if rair.is_above(0.5) and rsr.is_above(0.5):
        return "appropriate" if discernment.is_above(0) else "indiscriminate"
    if rair.is_above(0.5):
        return "over_reliance"
    return "under_reliance" if rsr.is_above(0.5) else "both"
