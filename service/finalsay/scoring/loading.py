"""Load a model's scorer through its family, and check a stored model against a program."""

from typing import Any

from finalsay.program import Program
from finalsay.scoring import release_0_1
from finalsay.scoring.families import get_family
from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.base_scorer import BaseScorer
lazy from finalsay.scoring.blanks import ObservedValues
lazy from finalsay.scoring.encoding import Encoder


def create_scorer(
    artifact: bytes,
    layout: Layout,
    *,
    observed: ObservedValues | None = None,
    table_budget: int | None = None,
) -> BaseScorer:
    """Load `artifact` with the family that `layout` names.

    Args:
        observed: The values in the model's training or check data. They resolve the inputs for
            which `layout` does not record whether they were ever blank.
        table_budget: The memory limit for precomputed factors, in bytes. Pass 0 for a scorer
            that only predicts, which then loads faster.
    """
    return get_family(layout.family).load_scorer(artifact, layout, observed or {}, table_budget)


def load_scorer(artifact: bytes, layout: dict[str, Any], card: dict[str, Any]) -> BaseScorer:
    """Load a model from the artifact, layout and card that any release stored in the ledger."""
    parsed_layout = Layout.model_validate(layout)
    observed = release_0_1.read_observed_values(parsed_layout, card)
    return create_scorer(artifact, parsed_layout, observed=observed)


def load_release_0_1_scorer(artifact: bytes, layout: dict[str, Any]) -> BaseScorer | None:
    """Load a model to score as release 0.1.0 did, or return None if a later release stored it.

    That release sent every blank and unseen category down the trees' default branches.
    """
    if any("seen_missing" in model_input for model_input in layout["inputs"]):
        return None
    inputs = [model_input | {"seen_missing": True} for model_input in layout["inputs"]]
    scorer = create_scorer(artifact, Layout.model_validate(layout | {"inputs": inputs}))
    scorer.encoder = Encoder(scorer.layout)
    return scorer


def find_incompatibility(layout: dict[str, Any], program: Program) -> str | None:
    """Return why a model with the stored `layout` cannot advise under `program`, or None."""
    if not program.thresholds:
        return "The program has no thresholds to turn a probability into a level."
    return Layout.model_validate(layout).find_incompatibility(program)
