"""Compatibility with release 0.2.0, which stored input warnings as English sentences."""

import re

from finalsay.program import Program
from finalsay.schemas.input_warnings import Handling, InputWarning, WarningCode

_BLANK = "(?P<name>.+) is blank"
_UNSEEN = "The model does not know '(?P<value>.*)' as (?P<name>.+), so"
_LEFT_OUT = "the score leaves it out: it neither raises nor lowers the risk"
# Every sentence that the release could store, with its code and handling. Never reword these.
_SENTENCE_PATTERNS: dict[str, tuple[WarningCode, Handling]] = {
    rf"{_BLANK}\. The model has never seen it blank, so {_LEFT_OUT}\.": (
        "unseen_blank",
        "left_out",
    ),
    rf"{_BLANK}\. The model has seldom seen it blank, so {_LEFT_OUT}\.": ("rare_blank", "left_out"),
    rf"{_BLANK}, so the model used its owner's stand-in for a blank\.": (
        "unseen_blank",
        "owner_rule",
    ),
    rf"{_UNSEEN} {_LEFT_OUT}\.": ("unseen_value", "left_out"),
    rf"{_UNSEEN} it used its owner's stand-in for an unknown value\.": (
        "unseen_value",
        "owner_rule",
    ),
}


def parse_warning(sentence: str, program: Program) -> InputWarning | None:
    """Convert a `sentence` that release 0.2.0 stored, or return None if it is not one."""
    for pattern, (code, handling) in _SENTENCE_PATTERNS.items():
        if match := re.fullmatch(pattern, sentence, re.DOTALL):
            feature = _resolve_feature(match["name"], program)
            value = match.groupdict().get("value")
            return InputWarning(code=code, feature=feature, value=value, handling=handling)
    return None


def _resolve_feature(display_name: str, program: Program) -> str:
    """Return the feature in a `display_name` of the form "feature" or "Label (feature)"."""
    matches = (
        name
        for name in program.features
        if display_name == name or display_name.endswith(f" ({name})")
    )
    return max(matches, key=len, default=display_name)
