"""External prerequisites. A test that lacks one is skipped, or fails in CI."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def skip_missing(prerequisite):
    """Skip the current test because `prerequisite` is missing, or fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {prerequisite}")
    pytest.skip(f"needs {prerequisite}")


def get_shared_path(relative_path):
    """Return the path of a real data or reference file, such as "data/credit.csv"."""
    path = SHARED / relative_path
    if not path.exists():
        skip_missing(f"../shared/{relative_path}")
    return path
