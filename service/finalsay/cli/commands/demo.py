"""`finalsay demo`."""

import shlex
from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_json, print_line, print_stderr, show_progress
lazy from finalsay.demo import building, server
lazy from finalsay.demo.server import DemoInfo


def run_demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    as_json: AsJson = False,
) -> None:
    """Serve two example programs with a year of simulated history."""
    print_stderr("Building two example programs, with a year of simulated history…")
    # Fail on an occupied port before the slow build.
    server.require_free_port(port)
    with server.create_temporary_home() as settings:
        with show_progress("Simulating") as on_progress:
            keys = building.build(settings, progress=on_progress)
        server.serve_demo(settings, keys, port, print_json if as_json else _print_banner)


def _print_banner(info: DemoInfo) -> None:
    keys = "\n".join(f"  {role:<11}{key}" for role, key in info.keys.items())
    links = "\n".join(f"  as {role}: {link}" for role, link in info.links.items())
    home = shlex.quote(str(info.home))
    print_line(f"""
finalsay is serving jobseekers and credit at {info.url}
Every case, counselor and outcome in them is simulated.

Open the console, which says what to try. These links work for half an hour:
{links}

The API's reference: {info.url}/docs

Keys:
{keys}

Assess a case:
  {info.assess}

Ask whether explanations flatter the counselors:
  {info.audit}

Or audit from another terminal:
  FINALSAY_DATABASE_URL= FINALSAY_HOME={home} finalsay audit jobseekers reliance

Ctrl+C stops the demo and removes its data.""")
