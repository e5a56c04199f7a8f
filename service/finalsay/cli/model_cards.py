"""Print model cards and model comparisons."""

from finalsay.cli.output import print_line, print_stderr, print_table
lazy from finalsay.audits.core.formatting import format_estimate
lazy from finalsay.schemas.cards import Card, Figures, Retraining
lazy from finalsay.schemas.comparison import Comparison, GroupComparison, SwapSet


def format_optional_percent(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.1%}"


def print_card(card: Card) -> None:
    """Print a model's size, metrics, comparison and warnings."""
    print_line(f"{_describe_structure(card)} on {len(card.features)} features.")
    if card.rounds:
        print_line(card.rounds)
    if card.retraining:
        _print_retraining(card.retraining)
    if card.overall:
        figures_by_subset = {"all": card.overall} | {
            f"{group} = {value}": figures
            for group, by_value in card.groups.items()
            for value, figures in by_value.items()
        }
        print_table(
            ["cases", "rows", "AUC", "Brier", "adverse", "predicted", "granted", "FPR", "FNR"],
            ([name, *_format_figures(figures)] for name, figures in figures_by_subset.items()),
            "Check data" if card.source == "uploaded" else "Held-out rows",
        )
    if card.calibration.passed:
        print_line("The calibration check passed.")
    if card.comparison:
        print_comparison(card.comparison)
    for warning in card.warnings:
        print_stderr(f"Warning: {warning}")


def _describe_structure(card: Card) -> str:
    if card.family == "scorecard" or not card.trees:
        return f"A {card.family.replace('_', ' ')}"
    return f"{card.trees} trees of depth {card.depth}"


def _print_retraining(retraining: Retraining) -> None:
    table_rows = (
        f", and {retraining.table_rows:,} rows of the table" if retraining.table_rows else ""
    )
    print_line(
        f"Trained on {retraining.labelled_rows:,} cases with outcomes and "
        f"{retraining.imputed_rows:,} whose outcomes were imputed{table_rows}."
    )
    if retraining.override_offset is not None:
        print_line(
            f"The {retraining.overridden_rows:,} overridden cases got an offset of "
            f"{retraining.override_offset:+.2f} in log-odds."
        )
    if retraining.drift_corrected:
        print_line(
            "Outcomes clearly departed from the logged probabilities, so those were corrected."
        )


def format_preferred_auc(card: Card) -> str | None:
    """Format the AUC of an unbiased comparison if there is one, and else the card's own AUC."""
    if card.comparison and card.comparison.unbiased and card.comparison.candidate:
        auc = card.comparison.candidate.auc.value
    else:
        auc = card.overall.auc if card.overall else None
    return None if auc is None else f"{auc:.3f}"


def print_comparison(comparison: Comparison) -> None:
    """Print the metrics of a candidate beside those of the active model."""
    if comparison.candidate and comparison.active and comparison.basis != "overrides":
        models = {"candidate": comparison.candidate, f"{comparison.against}": comparison.active}
        print_table(
            ["model", "AUC", "Brier", "calibration error"],
            (
                [
                    name,
                    format_estimate(metrics.auc),
                    format_estimate(metrics.brier),
                    format_optional_percent(
                        metrics.calibration_error.value if metrics.calibration_error else None
                    ),
                ]
                for name, metrics in models.items()
            ),
            "The candidate's own rows" if comparison.basis == "own_rows" else "Later cases",
        )
    if comparison.grant_rates:
        _print_group_comparison(comparison)
    if comparison.newly_granted and comparison.newly_denied:
        _print_swap_sets(comparison.newly_granted, comparison.newly_denied)
    for line in (comparison.summary, *comparison.notes):
        print_line(line)


def _print_swap_sets(*swap_sets: SwapSet) -> None:
    """Print the newly granted and the newly denied cases, side by side."""
    rows: list[list[object]] = [
        ["all", *(swap_set.cases for swap_set in swap_sets)],
        ["with a known outcome", *(swap_set.labelled for swap_set in swap_sets)],
        ["of which adverse", *(swap_set.adverse for swap_set in swap_sets)],
    ]
    subsets = dict.fromkeys(
        (group, value)
        for swap_set in swap_sets
        for group, counts in swap_set.groups.items()
        for value in counts
    )
    for group, value in sorted(subsets):
        counts = (swap_set.groups.get(group, {}).get(value) for swap_set in swap_sets)
        rows.append([f"{group} = {value}", *counts])
    print_table(["cases", "newly granted", "newly denied"], rows, "Cases that change sides")


def _print_group_comparison(comparison: Comparison) -> None:
    assert comparison.grant_rates
    candidate_auc, active_auc = (
        metrics.auc.value if metrics else None
        for metrics in (comparison.candidate, comparison.active)
    )
    comparison_by_subset = {
        "all": GroupComparison(
            grant_rates=comparison.grant_rates, candidate_auc=candidate_auc, active_auc=active_auc
        )
    } | {
        f"{group} = {value}": subset
        for group, by_value in comparison.groups.items()
        for value, subset in by_value.items()
    }
    # AUCs from overrides would read as a verdict.
    column_count = 4 if comparison.basis == "overrides" else 6
    print_table(
        ["cases", "rows", "granted now", "would be", "AUC now", "would be"][:column_count],
        (
            [
                name,
                f"{subset.grant_rates.cases:,}",
                format_optional_percent(subset.grant_rates.active),
                format_optional_percent(subset.grant_rates.candidate),
                _format_auc(subset.active_auc),
                _format_auc(subset.candidate_auc),
            ][:column_count]
            for name, subset in comparison_by_subset.items()
        ),
        f"Model {comparison.against}, and the candidate in its place",
    )


def _format_auc(auc: float | None) -> str:
    return "unknown" if auc is None else f"{auc:.3f}"


def _format_figures(figures: Figures | None) -> list[str]:
    """Return the table cells for `figures`, which is None for a suppressed small group."""
    if figures is None:
        return ["under 10"]
    rates = (
        figures.outcome_rate,
        figures.mean_probability,
        figures.grant_rate,
        figures.false_positive_rate,
        figures.false_negative_rate,
    )
    return [
        f"{figures.rows:,}",
        _format_auc(figures.auc),
        f"{figures.brier:.3f}",
        *map(format_optional_percent, rates),
    ]
