"""The signals that monitors raise, and the alerts recorded for them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from finalsay.schemas.fields import Note, Request

AlertStatus = Literal["open", "acknowledged", "closed"]


class Signal(BaseModel):
    """One change in one figure, or one stretch beyond a limit."""

    monitor: str
    figure: str
    by: str | None = Field(None, description="What the monitor is split by, such as office.")
    group: str | None = Field(
        None, description="Which office, say. A counselor is shown as staff privacy allows."
    )
    part: str | None = Field(None, description="For a figure of many parts, such as which input.")
    direction: Literal["up", "down"]
    since: datetime = Field(description="The start of the week in which it seems to have begun.")
    raised_at: datetime = Field(description="The end of the week that made it clear.")
    ended_at: datetime | None = Field(None, description="When the figure was clearly back.")
    expected: float = Field(description="The figure in earlier weeks, or the limit.")
    observed: float = Field(description="The figure from `since` to `raised_at`.")
    limit: bool = Field(description="Whether `expected` is a declared limit.")
    further: bool = Field(description="Whether it adds to a change that was acknowledged.")
    title: str
    summary: str


class Acknowledgement(BaseModel):
    by: str
    at: datetime
    note: str | None


class Alert(Signal):
    id: str | None = Field(None, description="Null if a replay found it and it is not on record.")
    status: AlertStatus = Field(description="An acknowledged alert stays so until it closes.")
    recorded_at: datetime | None = None
    acknowledgement: Acknowledgement | None = None
    later_notes: list[Acknowledgement] = Field(
        [], description="Later acknowledgements that had a note, oldest first."
    )
    closing: str | None = Field(None, description="Why it closed.")

    @property
    def acknowledgements(self) -> list[Acknowledgement]:
        """The first acknowledgement, if any, followed by `later_notes`."""
        return [self.acknowledgement, *self.later_notes] if self.acknowledgement else []


class AlertList(BaseModel):
    items: list[Alert] = Field(description="Open, then acknowledged, then closed; newest first.")


class AlertQuery(Request):
    status: AlertStatus | None = None


class AcknowledgementRequest(Request):
    note: Note | None = Field(
        None, description="What was found or done. It can never be erased, so name nobody."
    )
