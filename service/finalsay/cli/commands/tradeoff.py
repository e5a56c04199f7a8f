"""`finalsay tradeoff`."""

from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_json, print_line, print_table
from finalsay.cli.parameters import OverrideRate, SelectionRate
lazy from finalsay.simulation.tradeoff import TradeoffParameters, compute_tradeoff


def print_tradeoff(
    *,
    accuracy: Annotated[float, typer.Option(help="A1: the model's accuracy at first.")] = 0.75,
    selection_rate: SelectionRate = 0.15,
    override_rate: OverrideRate = 0.03,
    grant_override_rate: Annotated[
        float, typer.Option(help="The share of grants that people override.")
    ] = 0.0,
    change: Annotated[
        float, typer.Option(help="alpha: how much the world changes between periods.")
    ] = 0.1,
    severity: Annotated[
        float, typer.Option(help="S: how badly what is learnt on grants carries over to denials.")
    ] = 0.1,
    randomness: Annotated[
        float, typer.Option(help="beta: 1 if overrides are random, 0 if wholly systematic.")
    ] = 1.0,
    data_gain: Annotated[float, typer.Option(help="k in g(x) = k (1 - exp(-x)).")] = 0.1,
    learning_scale: Annotated[float, typer.Option(help="s in h(r) = 1 - exp(-r / s).")] = 0.01,
    as_json: AsJson = False,
) -> None:
    """Weigh what overrides cost against what they teach. It is a two-period formula."""
    result = compute_tradeoff(
        TradeoffParameters(
            accuracy,
            selection_rate,
            override_rate,
            grant_override_rate,
            change,
            severity,
            randomness,
            data_gain,
            learning_scale,
        )
    )
    if as_json:
        print_json(result)
        return
    labels = {
        "period_1": "accuracy in period 1",
        "labelled_share": "share of cases with outcomes",
        "observed": "period 2, cases like those observed",
        "unobserved": "period 2, other cases",
        "period_2": "accuracy in period 2",
        "global_accuracy": "both periods added",
    }
    scenarios = (result.without_overrides, result.with_overrides)
    print_table(
        ["", "without overrides", "with overrides"],
        [
            [label, *(f"{getattr(scenario, key):.4f}" for scenario in scenarios)]
            for key, label in labels.items()
        ],
    )
    print_line(
        f"Overrides change the total by {result.net_gain:+.4f}. It is highest when "
        f"{result.best_override_rate:.1%} of denials are overridden."
    )
    print_line(f"This follows from assumptions, not data: {result.g} and {result.h}.")
