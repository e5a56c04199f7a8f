"""Serve the demo from a temporary home."""

import json
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import uvicorn

from finalsay.app.service import open_service
from finalsay.app.serving import build_server_config, open_listener
from finalsay.app.web import create_app
from finalsay.auth.roles import Role
from finalsay.console.application import build_demo_link
from finalsay.demo.building import DEMO_COUNSELOR
from finalsay.demo.examples import JOBSEEKERS
from finalsay.settings import Settings

HOST = "127.0.0.1"
_CONSOLE_ROLES = (Role.COUNSELOR, Role.SUPERVISOR, Role.AUDITOR)


@dataclass(frozen=True)
class DemoInfo:
    """The addresses, credentials and example commands of a running demo."""

    url: str
    home: Path
    keys: dict[Role, str]
    links: dict[Role, str]
    """A console sign-in link for each role."""
    assess: str
    """A curl command that assesses a case."""
    audit: str
    """A curl command that runs an audit."""


@contextmanager
def create_temporary_home() -> Iterator[Settings]:
    """Yield default settings that ignore the environment, with a home that is removed on exit."""
    # The default SIGTERM handler would terminate the process without removing the home.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with TemporaryDirectory(prefix="finalsay-demo-") as home:
        yield Settings.model_construct(home=Path(home), log_level="warning")


def require_free_port(port: int) -> None:
    """Raise an error if `port` cannot be bound."""
    open_listener(HOST, port).close()


def serve_demo(
    settings: Settings, keys: dict[Role, str], port: int, announce: Callable[[DemoInfo], None]
) -> None:
    """Call `announce` once the port accepts connections, and serve until stopped."""
    service = open_service(settings)
    key_ids = {str(role): service.keys.authenticate(keys[role]).id for role in _CONSOLE_ROLES}
    config = build_server_config(lambda: create_app(service, key_ids), settings)
    with open_listener(HOST, port) as listener:
        url, secret = (
            f"http://{HOST}:{listener.getsockname()[1]}",
            service.decisions.secrets.sign_in,
        )
        links = {role: build_demo_link(url, secret, key_ids[role]) for role in _CONSOLE_ROLES}
        announce(_build_demo_info(url, settings.home, keys, links))
        uvicorn.Server(config).run([listener])


def _build_demo_info(
    url: str, home: Path, keys: dict[Role, str], links: dict[Role, str]
) -> DemoInfo:
    program = JOBSEEKERS.load_program()
    case = JOBSEEKERS.population(np.random.default_rng(0), np.ones(1)).table
    body = {
        "case_id": "first-try",
        "counselor": DEMO_COUNSELOR,
        "office": "o2",
        "features": case.select(list(program.features)).row(0, named=True),
    }

    def format_curl_command(role: Role, route: str, *options: str) -> str:
        address = f"{url}/v1/programs/{program.name}/{route}"
        bearer = f"Authorization: Bearer {keys[role]}"
        return shlex.join(["curl", "-s", address, "-H", bearer, *options])

    post_options = ("-H", "Content-Type: application/json", "-d", json.dumps(body))
    assess = format_curl_command(Role.FRONTEND, "assessments", *post_options)
    audit = format_curl_command(Role.AUDITOR, "audits/confidence-by-overlap")
    return DemoInfo(url, home, keys, links, assess, audit)
