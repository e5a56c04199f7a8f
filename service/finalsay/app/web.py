"""Assemble the ASGI application from the API routers, the console and the middleware."""

import asyncio
import gc
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from finalsay.api import (
    alerts,
    assessments,
    audits,
    cases,
    downloads,
    events,
    health,
    metrics,
    model_guide,
    models,
    notices,
    programs,
    surveys,
    training,
)
from finalsay.api.fast_path import build_stack_with_fast_path
from finalsay.api.problems import install_problem_handlers, wrap_body_limit_errors
from finalsay.api.routing import MAX_BODY_BYTES
from finalsay.app.observability import ObservabilityMiddleware
from finalsay.app.service import open_service
from finalsay.console.application import build_console_routes
from finalsay.db.locking import ThreadPool
from finalsay.service import Service
from finalsay.workers.monitor_checks import run_monitors_periodically
from finalsay.workers.server import Server

# Routes are matched in order, so the busiest come first.
_ROUTERS = [
    assessments.router,
    notices.router,  # Must precede the route for a case, whose path parameter matches `/notice`.
    cases.router,
    model_guide.router,
    audits.router,
    alerts.router,
    events.router,
    downloads.router,
    training.router,
    models.router,
    programs.router,
    surveys.router,
    health.router,
    metrics.router,
]


def create_app(
    service: Service | None = None, demo_keys: Mapping[str, str] | None = None
) -> FastAPI:
    """Return the ASGI application.

    Args:
        service: Opened from the environment's settings if None.
        demo_keys: Key ids by role, which enable the demo's role switching.
    """
    server = Server(service or open_service(create=True), open_service)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPool())
        await server.load_models()
        # Exempt long-lived library objects: a full collection of them pauses every request.
        gc.freeze()
        monitor_task = asyncio.create_task(run_monitors_periodically(server))
        server.webhooks.start()
        yield
        monitor_task.cancel()
        gc.unfreeze()
        await server.close()
        server.service.ledger.database.close()

    app = FastAPIOffline(
        title="finalsay",
        summary="A model advises, a person has the final say, and the two are audited together.",
        version=version("finalsay"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
        max_body_size=MAX_BODY_BYTES,
        redirect_slashes=False,
        # Telemetry would record paths and bodies, which contain personal data.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.server = server
    app.router.routes[:0] = [route for router in _ROUTERS for route in router.routes]
    app.router.routes += build_console_routes(server, demo_keys)
    install_problem_handlers(app)
    stack = wrap_body_limit_errors(build_stack_with_fast_path(app))
    if origins := server.service.settings.cors_origins:
        # Outside the body size limit, so that a browser can also read a 413 response.
        stack = CORSMiddleware(
            stack,
            allow_origins=origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["Authorization", "Content-Type", "Idempotency-Key"],
            expose_headers=["Retry-After", "X-Request-ID", "X-Next-Cursor", "X-Has-More"],
        )
    # Applied last, so that it also wraps the middleware that sends 500 responses.
    app.middleware_stack = ObservabilityMiddleware(stack)
    return app
