"""The pytest plugin behind `make test-fast`.

It skips a test when the test starts a subprocess or a browser or reads the shared data. It also
skips simulations: files named for them, and tests that have a `long` variant.
"""

import subprocess
import traceback

import pytest

from tests.support import browser, prerequisites

_TESTS = str(prerequisites.ROOT / "tests")


def _skip(*_):
    pytest.skip("starts a process or a browser, or reads the shared data")


def pytest_configure():
    original_init = subprocess.Popen.__init__

    def skip_if_called_by_test(*arguments, **options):
        files = [frame.filename for frame in traceback.extract_stack()[:-1]]
        caller = next(file for file in reversed(files) if file != subprocess.__file__)
        if caller.startswith(_TESTS):
            _skip()
        original_init(*arguments, **options)

    # This covers PostgreSQL, real servers and the real command line.
    subprocess.Popen.__init__ = skip_if_called_by_test
    browser.launch_chromium = prerequisites.get_shared_path = _skip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    long_functions = {item.function for item in items if item.get_closest_marker("long")}
    for item in items:
        if item.function in long_functions or "simulation" in item.path.name:
            item.add_marker(pytest.mark.skip("a simulation"))
