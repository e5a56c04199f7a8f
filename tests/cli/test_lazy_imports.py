"""Tests that commands import only what they use, since imports dominate start-up time."""

import subprocess
import sys

import pytest

from finalsay.app.service import open_service
from finalsay.settings import Settings
from tests.console.helpers import import_simulated_log
from tests.support.processes import build_environment

LIST_MODULES_SCRIPT = """
import atexit, sys
from finalsay.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
FORBIDDEN_MODULES = {
    "alembic",
    "sqlmodel",
    "sqlalchemy.orm",
    "sqlalchemy.dialects.postgresql",
    "psycopg",
}
FORBIDDEN_MODULES |= {"fastapi", "starlette", "jinja2", "httpx", "jwt", "altair", "vl_convert"}
FORBIDDEN_MODULES |= {"scipy.stats", "sklearn", "numba", "xgboost", "shap", "pandas", "fastexcel"}
NUMERIC_LIBRARIES = {"numpy", "polars", "scipy"}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("start-up")
    with open_service(Settings(home=directory / "home"), create=True) as service:
        import_simulated_log(service, directory)
        return service.settings


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("--help", {*NUMERIC_LIBRARIES, "sqlalchemy"}),
        ("programs", NUMERIC_LIBRARIES),
        ("verify", NUMERIC_LIBRARIES),
        ("audit past reliance", set()),
        ("audit past performance --by counselor --json", set()),
        ("rows past --out rows.csv", set()),
        ("export past --out export.csv", {"scipy"}),
        ("check past", set()),
    ],
)
def test_command_imports_no_unused_slow_library(settings, tmp_path, command, unused):
    result = subprocess.run(
        [sys.executable, "-c", LIST_MODULES_SCRIPT, *command.split()],
        env=build_environment(settings),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    loaded = set(result.stderr.split())
    assert "finalsay.cli" in loaded
    assert not loaded & (FORBIDDEN_MODULES | unused)
