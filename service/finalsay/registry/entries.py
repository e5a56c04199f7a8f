"""The bodies of the entries that configure a program."""

from typing import Any, NotRequired, TypedDict

from finalsay.schemas.entry_kinds import ActorBody


class VersionBody(ActorBody):
    """VERSION: a new version of the program was applied."""

    version: int
    program: dict[str, Any]
    reason: NotRequired[str]
    """Present, like `objections`, only if the change was forced past the guard."""
    objections: NotRequired[list[str]]


class ModelBody(ActorBody):
    """MODEL: a model was registered. `blob` is the SHA-256 of its stored bytes."""

    model: str
    blob: str
    layout: dict[str, Any]
    card: dict[str, Any]


class ModelSelectionBody(ActorBody):
    """PROMOTION and SHADOW: the active or shadow model was set, or cleared if `model` is null."""

    model: str | None
    forced: NotRequired[bool]
    reason: NotRequired[str]
    objections: NotRequired[list[str]]


class SuspensionBody(ActorBody):
    """SUSPENSION: the model was suspended or resumed."""

    suspended: bool
    reason: str | None


class ArmBody(TypedDict):
    """ARM: an office or a counselor was assigned to an arm."""

    unit: str
    member: str
    arm: str
    block: list[str] | None
    """The arms that remain in the randomization block. Null if `members` fixed the arm."""
    by: NotRequired[str]
    stratum: NotRequired[str | None]
    """Present, like `by`, only if the member was drawn from a list."""
