"""Build the guide and the outcome rates. These are jobs for the audit worker."""

from finalsay.schemas.model_guide import ModelGuide, ScoreBand
from finalsay.service import Service
lazy from finalsay.model_guide.features import list_counselor_features, list_weighed_features
lazy from finalsay.model_guide.outcome_rates import iter_score_bands, select_model_cases


def compute_score_bands(service: Service, program: str, model: str) -> list[ScoreBand]:
    """Return the outcome rates of the cases that `model` scored."""
    return list(iter_score_bands(select_model_cases(service.datasets.read(program), model)))


def build_model_guide(service: Service, program: str, model: str | None) -> ModelGuide:
    """Return the guide to `model`, or to the latest decided case's model if it is None."""
    dataset = service.datasets.read(program)
    model = model or next(iter(dataset.rows["model"].drop_nulls().tail(1)), None)
    rows = select_model_cases(dataset, model)
    bands = list(iter_score_bands(rows))
    return ModelGuide(
        model=model,
        cases=len(rows),
        weighs=list_weighed_features(rows),
        bands=bands,
        least_accurate=max(bands, key=lambda band: band.wrong) if len(bands) > 1 else None,
        counselor_features=list_counselor_features(rows),
    )
