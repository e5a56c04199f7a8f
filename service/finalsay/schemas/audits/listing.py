"""The list of audits."""

from pydantic import BaseModel


class AuditInfo(BaseModel):
    name: str
    description: str
    parameters: list[str]


class AuditList(BaseModel):
    items: list[AuditInfo]
