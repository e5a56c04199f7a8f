"""Read models that release 0.1.0 stored."""

from typing import Any

from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.blanks import ObservedValues


def read_observed_values(layout: Layout, card: dict[str, Any]) -> ObservedValues:
    """Recover the model's training values from its `card`, if `layout` is from release 0.1.0.

    Those layouts do not record which inputs were ever blank. For later ones, the result is empty.
    """
    if all(model_input.seen_missing is not None for model_input in layout.inputs):
        return {}
    # If a card has no rows, its baseline is of the program's cases, which the model never saw.
    if not (card["baseline"] and card["rows"]):
        return {}
    return {
        name: [*summary["categories"], *([None] if summary["missing"] else [])]
        for name, summary in card["baseline"]["features"].items()
    }
