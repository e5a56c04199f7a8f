"""Carry a rejected form through a redirect, in a signed cookie.

A browser cannot go Back to a `no-store` response to a POST. The errors are therefore shown at the
page's GET URL, and the server stores nothing between the two requests. That URL names the draft,
so a reload or Back restores it, while a link to the same page opens an empty form.
"""

import hmac
import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

COOKIE_NAME = "finalsay_draft"
# Common proxies limit a response's headers to 4 KB in total.
MAX_COOKIE_LENGTH = 3000
MAX_AGE_SECONDS = 3600
ID_PARAMETER = "draft"


class FormDraft(NamedTuple):
    """A rejected form's values, its errors by field name, and the HTTP status to show them with."""

    form: dict[str, str]
    field_errors: dict[str, str]
    status: int


def encode_draft(secret: bytes, scope: str, draft: FormDraft) -> str:
    """Compress and sign `draft`. `scope` binds it to one session and one page."""
    payload = urlsafe_b64encode(zlib.compress(json.dumps(draft).encode())).decode().rstrip("=")
    return f"{payload}.{_compute_signature(secret, scope, payload)}"


def decode_draft(secret: bytes, scope: str, cookie: str) -> FormDraft | None:
    """Return the draft in `cookie`, or None if its signature is not valid for `scope`."""
    payload, _, signature = cookie.partition(".")
    if not hmac.compare_digest(
        _compute_signature(secret, scope, payload).encode(), signature.encode()
    ):
        return None
    return FormDraft(*json.loads(zlib.decompress(urlsafe_b64decode(f"{payload}=="))))


def get_draft_id(cookie: str) -> str:
    """Return the id of the draft in `cookie`, which is a prefix of its signature."""
    return cookie.partition(".")[2][:12]


def _compute_signature(secret: bytes, scope: str, payload: str) -> str:
    return hmac.digest(secret, f"draft/{scope}/{payload}".encode(), "sha256")[:16].hex()
