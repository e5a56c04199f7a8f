"""Run the real command line and the real server as subprocesses."""

import json
import os
import subprocess
import sys
import tempfile
import time

import httpx

from tests.support.postgres import find_free_port

COMMAND = [sys.executable, "-m", "finalsay"]


def build_environment(settings, **variables):
    """Return the environment that points a subprocess at the database of `settings`."""
    url = settings.database_url
    database_variables = {"FINALSAY_DATABASE_URL": url.get_secret_value()} if url else {}
    return {**os.environ, "FINALSAY_HOME": str(settings.home), **database_variables, **variables}


def run_cli(settings, *arguments, check=True, **options):
    """Run a command, and assert that it prints no traceback and, if `check`, that it succeeds."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=build_environment(settings),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert not check or result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run_cli_json(settings, *arguments):
    return json.loads(run_cli(settings, *arguments, "--json").stdout)


class ServerProcess:
    """A context manager that runs `finalsay serve` on a free loopback port."""

    def __init__(self, settings, *arguments, port=None, **variables):
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--port", str(self.port), *arguments],
                env=build_environment(settings, **variables),
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )
        except BaseException:
            # `make test-fast` skips a test at this point.
            self._output.close()
            raise
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    @property
    def output(self):
        # The server shares this file's offset, so reading must not move it.
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode()

    def __enter__(self):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                if self.client.get("/health/ready").is_success:
                    return self
            except httpx.TransportError:
                pass
            time.sleep(0.05)
        output = self.output
        self.__exit__()
        raise AssertionError(f"The server did not start:\n{output}")

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.process.wait(60)
        self._output.close()
