"""Content negotiation by the `Accept` header."""

import re
from collections.abc import Collection

from fastapi import Request

PARQUET_MEDIA_TYPE_ALIASES = ("application/x-parquet", "application/parquet")

_QUALITY_PATTERN = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def negotiate_media_type(request: Request, supported: Collection[str]) -> str:
    """Return the `supported` media type with the highest quality value, or else the first."""
    qualities = {}
    for media_range in request.headers.get("accept", "").lower().split(","):
        media_type, quality_match = (
            media_range.partition(";")[0].strip(),
            _QUALITY_PATTERN.search(media_range),
        )
        if media_type in supported and (
            quality := float(quality_match[1]) if quality_match else 1.0
        ):
            qualities[media_type] = quality
    return max(qualities, key=qualities.__getitem__, default=next(iter(supported)))
