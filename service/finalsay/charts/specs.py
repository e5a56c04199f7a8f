"""Builders for Vega-Lite specifications.

They return plain dictionaries, because Altair's validation and copying are slow.
"""

import re
from collections.abc import Sequence
from typing import Any

type Spec = dict[str, Any]

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ufffe\uffff]")


def build_layered_chart(layers: Sequence[Spec], width: int, height: int) -> Spec:
    """Return a layered chart, without the layers that have no data."""
    non_empty = [layer for layer in layers if layer["data"]["values"]]
    return {"layer": non_empty, "width": width, "height": height}


def build_layer(rows: Sequence[Spec], mark: str, style: Spec, **channels: Spec) -> Spec:
    """Return a layer with a mark for each row that has a value for every channel."""
    fields = [channel["field"] for channel in channels.values() if "field" in channel]
    values = [row for row in rows if all(row.get(name) is not None for name in fields)]
    return {"data": {"values": values}, "mark": {"type": mark, **style}, "encoding": channels}


def encode_field(name: str, field_type: str = "quantitative", **properties: Any) -> Spec:
    """Return the encoding of the data field `name`."""
    return {"field": name, "type": field_type, **properties}


def encode_range(channel: str, axis: Spec, start: str, end: str) -> dict[str, Spec]:
    """Return the two channels of a mark that extends from field `start` to field `end`."""
    return {channel: axis | {"field": start}, f"{channel}2": {"field": end}}


def escape_key(text: str) -> str:
    """Return `text` in a form that is safe as a Vega key and as XML content."""
    # Vega stores names in plain JavaScript objects, where keys such as "constructor" already exist.
    return _INVALID_XML_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text) + "\N{NO-BREAK SPACE}"
