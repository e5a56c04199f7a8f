"""Identify a table file, both for reading it and in error messages."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class TableSource:
    """A file to read. Its string form is the name that error messages use."""

    path: Path
    display_name: str | None = None
    """Replaces `path` in messages, for a temporary copy whose path means nothing to the user."""

    def __str__(self) -> str:
        return self.display_name or str(self.path)
