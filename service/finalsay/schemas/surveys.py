"""Request and reply models of the counselor questionnaire."""

from datetime import datetime

from pydantic import BaseModel, Field

from finalsay.schemas.fields import Confidence, Flag, Probability, Request


class SurveyAnswer(Request):
    """It is about the decisions since the counselor's last answer. With no field, it is a skip."""

    own_accuracy: Probability | None = Field(
        None, description="The share of their decisions that they expect to prove right."
    )
    changed: Probability | None = Field(
        None, description="The share in which the advice led them to another level."
    )
    trust: Flag | None = Field(None, description="Whether they trust the model's advice.")
    confidence: Confidence | None = Field(
        None, description="How sure they were of these decisions, from 1 to 5."
    )


QUESTIONS = tuple(SurveyAnswer.model_fields)


class SurveyStatus(BaseModel):
    """No reply holds what a counselor answered."""

    counselor: str
    due: bool = Field(description="Whether to offer the questions now.")
    every: int | None = Field(description="Null if the program asks no questions of itself.")
    decisions: int = Field(description="Cases decided since the counselor answered or skipped.")
    last_answered_at: datetime | None = Field(
        description="The next answer is about the decisions after this time."
    )
