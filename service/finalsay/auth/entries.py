"""The bodies of the service chain's entries about keys, sessions and data access."""

from typing import NotRequired

from finalsay.schemas.entry_kinds import ActorBody


class KeyBody(ActorBody):
    """KEY: an API key was created. Only its digest is stored."""

    id: str
    name: str
    role: str
    program: str | None
    office: NotRequired[str | None]
    digest: str
    expires_at: int | None


class RevocationBody(ActorBody):
    """REVOCATION: the key `id` was revoked."""

    id: str


class SignOutBody(ActorBody):
    """SIGN_OUT: a console session was ended."""

    session: str


class AccessBody(ActorBody):
    """ACCESS: someone read a program's rows, or its figures by counselor."""

    program: str
    what: str
    parameters: dict[str, str]
    rows: int | None
