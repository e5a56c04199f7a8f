"""Validate output paths, and write output files atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import shutil
lazy from tempfile import TemporaryDirectory, TemporaryFile

from finalsay.errors import Conflict, InvalidInput
lazy from finalsay.charts import validate_chart_suffix


def require_writable(path: Path) -> None:
    """Raise `InvalidInput` if `path` cannot be written or is an SQLite file.

    Call this first, so that a command fails before it does any work or logs anything.
    """
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise InvalidInput(f"{path}: name a file in a directory that exists.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InvalidInput(f"{path} is read-only. Name another file.")
    if has_content(path):
        with path.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise InvalidInput(f"{path} exists, and is a database or a backup. Name another.")
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InvalidInput(f"{path}: its directory cannot be written ({error.strerror}).") from None


def require_chart_path(path: Path, force: bool) -> None:
    """Raise an error unless a chart can be written to `path`. Overwriting requires `force`."""
    validate_chart_suffix(path)
    require_writable(path)
    if has_content(path) and not force:
        raise Conflict(f"{path} exists. Name another file, or pass --force.")


def has_content(path: Path) -> bool:
    """Return whether `path` is non-empty. Scripts often create an empty file to reserve a name."""
    return path.exists() and path.stat().st_size > 0


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, keeping its mode, if the block succeeds."""
    target = path.resolve()
    with TemporaryDirectory(dir=target.parent, prefix=".finalsay-") as directory:
        temp_path = Path(directory, path.name)
        if target.exists():
            temp_path.touch()
            shutil.copymode(target, temp_path)
        yield temp_path
        with temp_path.open("rb+") as file:
            os.fsync(file.fileno())
        temp_path.replace(target)
