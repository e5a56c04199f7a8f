"""Run audits, model fits and exports in a child process, so that they never delay decisions."""

import asyncio
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextvars import ContextVar
from functools import partial
from multiprocessing.synchronize import Semaphore
from typing import Any, Concatenate

from starlette.requests import Request

from finalsay.analytics.cache_files import CACHE_BUILD_LOCK
from finalsay.errors import InvalidInput, StoreUnavailable
from finalsay.service import Service
from finalsay.settings import Settings
from finalsay.workers.processes import create_process_pool

type ServiceFactory = Callable[[Settings], Service]

# On a busy core this gives audits about 10% of the CPU. At 19, even a small audit can time out.
_NICENESS = 10
# A shorter job is never cancelled, since starting another process would cost more.
_DISCONNECT_POLL_SECONDS = 2

current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)
"""The request that a job serves. Set by the API and the console."""

# The child process's Service, opened by its first job.
_process_service: Service | None = None
# Available only while a job runs. Exiting while a result is being sent would hang the pool.
_exit_permit = threading.Semaphore(0)


class _JobProcess:
    """A child process that can be told to exit during a job."""

    def __init__(self) -> None:
        # Unlike setting an Event, releasing a semaphore cannot block on a process that has died.
        self._cancellation = multiprocessing.get_context("spawn").Semaphore(0)
        self.pool = create_process_pool(
            1, _NICENESS, partial(_exit_on_cancellation, self._cancellation)
        )

    async def cancel(self, job_future: asyncio.Future[Any]) -> None:
        """End the process, and wait until the job of `job_future` has stopped."""
        self._cancellation.release()
        await asyncio.gather(job_future, return_exceptions=True)
        self.pool.shutdown(wait=False)


class AuditWorker:
    """Runs jobs one at a time in a low-priority child process, which starts on first use."""

    def __init__(self, service: Service, service_factory: ServiceFactory) -> None:
        self._service, self._service_factory = service, service_factory
        self._process: _JobProcess | None = None
        self._job_lock = asyncio.Lock()

    async def run_job[**P, T](
        self, function: Callable[Concatenate[Service, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return `function(service, *args, **kwargs)`, computed in the child process.

        `function` must be defined at module level, and its arguments and result must be picklable.

        Raises:
            InvalidInput: If the client disconnected while the job was queued, or while it ran
                for a GET request. Other running jobs finish, because their requests write.
            StoreUnavailable: If the child process died while running the job.
        """
        settings = self._service.settings
        if settings.audits_in_process:
            return await asyncio.to_thread(function, self._service, *args, **kwargs)
        job = partial(
            _run_in_child_process, self._service_factory, settings, function, args, kwargs
        )
        # Jobs queue on this lock, not in the pool, so that an abandoned job can be dropped.
        async with self._job_lock:
            request = current_request.get()
            if request and await request.is_disconnected():
                raise InvalidInput("The connection closed before the queued job started.")
            # Retry once if the process already existed, since it may have died while idle.
            for _ in range(2 if self._process else 1):
                try:
                    result: T = await self._run_until_disconnect(job, request)
                    return result
                except BrokenProcessPool:
                    self._process = None
        raise StoreUnavailable("The audit process stopped, perhaps for lack of memory. Try again.")

    async def _run_until_disconnect(self, job: Callable[[], Any], request: Request | None) -> Any:
        process = self._process = self._process or _JobProcess()
        job_future = asyncio.wrap_future(process.pool.submit(job))
        while request and request.method == "GET":
            await asyncio.wait([job_future], timeout=_DISCONNECT_POLL_SECONDS)
            if job_future.done():
                break
            if await request.is_disconnected():
                self._process = None
                await process.cancel(job_future)
                raise InvalidInput("The connection closed, so the running job was cancelled.")
        return await job_future

    def close(self) -> None:
        if self._process:
            self._process.pool.shutdown(cancel_futures=True)


def _exit_on_cancellation(cancellation: Semaphore) -> None:
    """Start a thread that ends this process once `cancellation` is released.

    A cache file that is being built is finished first. Otherwise a caller whose timeout is shorter
    than that build could never get an answer.
    """

    def wait_and_exit() -> None:
        with cancellation, CACHE_BUILD_LOCK, _exit_permit:
            os._exit(0)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def _run_in_child_process(
    service_factory: ServiceFactory,
    settings: Settings,
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    """Call `function` with this process's Service, opening it on the first call."""
    global _process_service
    _process_service = _process_service or service_factory(settings)
    _exit_permit.release()
    try:
        return function(_process_service, *args, **kwargs)
    finally:
        _exit_permit.acquire()
