"""Locate the data directories that ship with the package."""

from pathlib import Path
from typing import Literal

_PACKAGE_DIRECTORY = Path(__file__).parent


def get_bundled_directory(name: Literal["migrations", "models"]) -> Path:
    """Return the directory `name`: inside the package in a wheel, at the root in a checkout."""
    wheel_path = _PACKAGE_DIRECTORY / "_bundled" / name
    return wheel_path if wheel_path.is_dir() else _PACKAGE_DIRECTORY.parents[1] / name
