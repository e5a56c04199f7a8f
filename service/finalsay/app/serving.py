"""Run the ASGI application under uvicorn, in one process or several."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
lazy import fcntl

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from finalsay.api.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from finalsay.app.logs import build_log_config
from finalsay.app.protocol import HeaderLimitProtocol
from finalsay.app.service import open_service
from finalsay.app.web import create_app
from finalsay.auth.role_map import parse_role_map
from finalsay.errors import FinalsayError, InvalidInput
from finalsay.gc_thresholds import GcThreshold, set_gc_threshold
from finalsay.settings import Settings, read_settings

_log = logging.getLogger(__name__)


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise InvalidInput if `host` and `port` cannot be bound."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        # `create_server` appends the address to `strerror`. A DNS error has no system errno.
        is_dns_error = isinstance(error, socket.gaierror)
        cause = os.strerror(error.errno) if error.errno and not is_dns_error else error.strerror
        raise InvalidInput(
            f"Cannot use port {port} on {host}: {cause}. Choose another with --port."
        ) from None


def serve(host: str, port: int, worker_count: int, on_listening: Callable[[str], None]) -> None:
    """Serve the service configured by the environment until SIGTERM or SIGINT.

    `on_listening` is called with the server's URL once the socket is bound.
    """
    settings = read_settings()
    # uvicorn raises the signal again once it has finished; a clean stop should exit with 0.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with open_listener(host, port) as listener, suppress(KeyboardInterrupt):
        # Check the settings and database here, so that an error is not repeated by every worker.
        parse_role_map(settings)
        with open_service(settings, create=True):
            config = build_server_config(
                f"{__name__}:{create_worker_app.__name__}", settings, worker_count
            )
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        _log.info("Serving at %s", url)
        on_listening(url)
        if worker_count == 1:
            uvicorn.Server(config).run([listener])
        else:
            _supervise_workers(config, listener)


def create_worker_app() -> FastAPI:
    """Configure this server process and return its application. uvicorn calls this factory."""
    logging.captureWarnings(True)
    set_gc_threshold(GcThreshold.SERVER)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_terminate_with_parent, args=(parent,), daemon=True).start()
    try:
        return create_app()
    except FinalsayError as error:
        # Not STARTUP_FAILURE: the supervisor must keep retrying while the database is down.
        _log.error("%s", error)
        sys.exit(1)


def build_server_config(
    app_factory: Callable[[], FastAPI] | str, settings: Settings, worker_count: int = 1
) -> uvicorn.Config:
    """Return the uvicorn configuration. Several workers require an import string as factory."""
    return uvicorn.Config(
        app_factory,
        factory=True,
        workers=worker_count,
        http=HeaderLimitProtocol,
        ws="none",
        lifespan="on",
        log_config=build_log_config(settings.log_level),
        # uvicorn's access log would contain case ids.
        access_log=False,
        server_header=False,
        forwarded_allow_ips=settings.trusted_proxies,
        # Longer than a proxy usually keeps an idle connection, so that the proxy closes first.
        timeout_keep_alive=75,
        timeout_lame_duck=settings.shutdown_delay_seconds,
        timeout_graceful_shutdown=settings.shutdown_timeout_seconds,
        # Loading a large model on a busy machine is not a hang.
        timeout_worker_healthcheck=60,
    )


def _supervise_workers(config: uvicorn.Config, listener: socket.socket) -> None:
    """Run the worker processes with a shared Prometheus directory until they stop."""
    with create_metrics_directory() as metrics_directory:
        os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


@contextmanager
def create_metrics_directory() -> Iterator[str]:
    """Yield a temporary directory, locked so that systemd-tmpfiles does not delete old files."""
    with TemporaryDirectory(prefix="finalsay-metrics-") as directory, ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield directory


class _Supervisor(Multiprocess):
    """A uvicorn supervisor that closes its listening sockets at shutdown."""

    def terminate_all(self) -> None:
        super().terminate_all()
        # Otherwise new connections would queue for workers that have exited.
        for listener in self.sockets:
            listener.close()


def _terminate_with_parent(parent: BaseProcess) -> None:
    """Send this process SIGTERM when `parent` exits, so that no orphan keeps the port bound."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
