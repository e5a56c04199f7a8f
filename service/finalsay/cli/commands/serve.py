"""`finalsay serve`."""

from typing import Annotated

import typer

from finalsay.cli.output import AsJson, print_json
lazy from finalsay.app import serving


def run_server(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes; one a core is plenty.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Serve the API and the console."""
    serving.serve(host, port, workers, lambda url: print_json({"url": url}) if as_json else None)
