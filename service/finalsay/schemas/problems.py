"""Errors as RFC 9457 problem documents."""

from pydantic import BaseModel, Field

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable; branch on this.")
    detail: str
    field: str | None = None
    errors: list[dict[str, str]] = Field(
        [],
        exclude_if=lambda errors: not errors,
        description="The `field` and `detail` of every bad item of a refused batch.",
    )
