"""Parse an uploaded XGBoost file. It can crash the process, so it runs only in a child process."""

import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

import orjson
import xgboost

from finalsay.errors import InvalidModel
from finalsay.scoring.families.base import UploadedModel
from finalsay.scoring.families.xgboost.artifact import build_artifact, read_best_rounds


def parse_model_file(file: bytes, family_tag: str) -> UploadedModel:
    """Load a JSON or UBJ `file` with XGBoost, and build its artifact and column descriptions."""
    document = json.loads(
        xgboost.Booster(model_file=bytearray(_adapt_to_reader(file))).save_raw("json")
    )
    artifact = build_artifact(document)
    rounds, untruncated_artifact = read_best_rounds(document["learner"]), b""
    if rounds:
        # The whole model may exceed a limit that the truncated one meets.
        with suppress(InvalidModel):
            untruncated_artifact = build_artifact(document, all_rounds=True)
    learner = orjson.loads(artifact)["learner"]
    column_types = learner["feature_types"]
    encodings = document["learner"]["gradient_booster"]["model"].get("cats", {}).get("enc", [])
    has_categories = len(encodings) == len(column_types)
    return UploadedModel(
        family=family_tag,
        artifact=artifact,
        column_names=learner["feature_names"],
        is_categorical=[column_type == "c" for column_type in column_types],
        categories=[
            _decode_categories(encodings[index]) if has_categories else []
            for index in range(len(column_types))
        ],
        rounds=list(rounds) if rounds else None,
        untruncated_artifact=untruncated_artifact,
    )


def _adapt_to_reader(file: bytes) -> bytes:
    """Rename the `utf8_bytes` of XGBoost 3.5 to `values`, if the installed XGBoost is older."""
    if tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5):
        return file
    # In UBJ, a key has a 64-bit length, and the older array's element type is signed.
    file = file.replace(b"L%b\x0autf8_bytes[$U" % bytes(7), b"L%b\x06values[$i" % bytes(7))
    return re.sub(rb'"utf8_bytes"(?=\s*:)', b'"values"', file)


def _decode_categories(encoding: dict[str, Any]) -> list[str]:
    """Decode one column's categories, which XGBoost 3.1+ stores as integers or as packed bytes."""
    if "offsets" not in encoding:
        return [str(value) for value in encoding["values"]]
    key = "utf8_bytes" if "utf8_bytes" in encoding else "values"
    text = bytes(value % 256 for value in encoding[key])
    # XGBoost can compute offsets in characters but slice in bytes, which corrupts non-ASCII text.
    if not text.isascii():
        return []
    return [text[start:end].decode() for start, end in pairwise(encoding["offsets"])]
