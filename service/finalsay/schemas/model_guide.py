"""What counselors are told about the model: the guide, and the outcome rate of similar cases."""

from pydantic import BaseModel, Field

from finalsay.schemas.fields import Id


class ModelGuideQuery(BaseModel):
    counselor: Id | None = Field(None, description="Who will read it. A counselor's key says so.")
    office: Id | None = Field(None, description="Their office.")


class ScoreBand(BaseModel):
    """Past cases that one model scored from `low` up to `high`."""

    low: float
    high: float
    cases: int = Field(description="The cases with a known outcome.")
    expected: int = Field(description="Of 100, how many the model expected to have the outcome.")
    observed: int = Field(description="Of 100, how many had it.")
    wrong: int = Field(description="Of 100, how many were advised on the wrong side of the line.")


class OutcomeRate(BaseModel):
    similar_cases: ScoreBand | None = Field(
        description="Null unless the advice shows outcome rates and unbiased outcomes exist."
    )


class WeighedFeature(BaseModel):
    feature: str
    label: str
    cases: int = Field(description="Of 100 cases, in how many it was among the main factors.")


class CounselorFeature(BaseModel):
    """A split of the cases that goes with counselors' overrides, among cases of equal score."""

    feature: str
    label: str
    value: bool | float | str = Field(description="The cases with it are compared with the rest.")
    above: bool = Field(description="Whether those are the cases above `value` instead.")
    counselors: str = Field(description="Whether counselors rate their risk higher or lower.")
    outcomes: str | None = Field(
        description="Whether they had the outcome more or less often: higher, lower, similar or "
        "unclear. Null without unbiased outcomes."
    )
    difference: int | None = Field(description="Of 100, how many more of them had the outcome.")


class ModelGuide(BaseModel):
    """Associations in past cases. None of them is a cause."""

    model: str | None
    cases: int = Field(description="The decided cases that this model scored.")
    weighs: list[WeighedFeature]
    bands: list[ScoreBand] = Field(description="Empty without unbiased outcomes.")
    least_accurate: ScoreBand | None
    counselor_features: list[CounselorFeature]
