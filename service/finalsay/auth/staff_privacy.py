"""Staff privacy: mask counselors' names in everything that an auditor reads."""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from finalsay.errors import InvalidInput
from finalsay.ledger.secrets import Secrets
from finalsay.program import Program
from finalsay.program.spec import CounselorPrivacy

HIDDEN_NAME = "(hidden)"
REDACTED_NAME = "[name]"
MIN_REDACTED_NAME_LENGTH = 3
"""A shorter name, such as the staff code 7, is indistinguishable from other free text."""

# Without vowels and digits, a pseudonym cannot spell a name or a staff number.
_PSEUDONYM_ALPHABET = "bcdfghjklmnpqrstvwxz"


@dataclass(frozen=True)
class StaffPrivacy:
    """A program's `privacy.counselors` setting and the HMAC key for its pseudonyms."""

    setting: CounselorPrivacy
    key: bytes = field(repr=False)

    @classmethod
    def from_program(cls, secrets: Secrets, program: Program) -> Self:
        """Build from the current `program` version, whose setting also covers earlier entries."""
        # The key is derived per program, so a program that shows names cannot unmask another. Every
        # other message signed with this secret contains a slash, which a program name cannot.
        key = hmac.digest(secrets.arms, f"pseudonyms of {program.name}".encode(), "sha256")
        return cls(program.privacy.counselors, key)

    @property
    def shows_names(self) -> bool:
        return self.setting == "named"

    def mask_name(self, name: str) -> str:
        """Return `name`, its pseudonym or HIDDEN_NAME, according to the setting."""
        if self.shows_names:
            return name
        return HIDDEN_NAME if self.setting == "hidden" else self.derive_pseudonym(name)

    def derive_pseudonym(self, name: str) -> str:
        """Return the stable ten-letter pseudonym of `name`, derived by HMAC-SHA-256."""
        number = int.from_bytes(hmac.digest(self.key, name.encode(), "sha256"))
        base = len(_PSEUDONYM_ALPHABET)
        letters = "".join(_PSEUDONYM_ALPHABET[number // base**index % base] for index in range(10))
        return f"staff-{letters[:5]}-{letters[5:]}"

    def derive_seed(self, purpose: str) -> int:
        """Return a secret random seed that is stable for the program and `purpose`."""
        return int.from_bytes(hmac.digest(self.key, f"\0{purpose}".encode(), "sha256"))

    def redact_names(self, text: str, names: Iterable[str]) -> str:
        """Replace each whole-word occurrence of `names` in `text` with REDACTED_NAME.

        Pseudonyms are not substituted, or an author could learn one by writing a name in a note.
        """
        if self.shows_names:
            return text
        casefolded_text = text.casefold()
        redactable_names = (
            name for name in map(str.strip, names) if len(name) >= MIN_REDACTED_NAME_LENGTH
        )
        names_in_text = [name for name in redactable_names if name.casefold() in casefolded_text]
        for name in sorted(names_in_text, key=len, reverse=True):
            whole_word_pattern = rf"(?<!\w){re.escape(name)}(?!\w)"
            text = re.sub(whole_word_pattern, REDACTED_NAME, text, flags=re.IGNORECASE)
        return text


NO_STAFF_PRIVACY = StaffPrivacy("named", b"")


def build_privacy_error(setting: CounselorPrivacy, field: str) -> InvalidInput:
    """Return the error for a counselor filter or split that `setting` does not allow.

    The message omits the submitted value, so it does not reveal whether that is a real name.
    """
    if setting == "hidden":
        return InvalidInput(
            "This program hides its counselors from auditors, so nothing can be split or "
            "filtered by counselor.",
            field,
        )
    return InvalidInput(
        "This program shows auditors pseudonyms in place of counselors' names, and has no such "
        "pseudonym on record.",
        field,
    )
