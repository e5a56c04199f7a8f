"""Prometheus metrics. Labels contain route templates and program names, never a case id."""

import asyncio
import os
from collections.abc import Iterator
from functools import cache

from fastapi import Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from finalsay.api.routing import InjectedContext, allow, create_guarded_router
from finalsay.auth.roles import Action
from finalsay.errors import Forbidden
from finalsay.monitoring.alerts import STATUS_ORDER, load_alerts
from finalsay.service import Service

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_PROCESS_REGISTRY = CollectorRegistry()
_REQUEST_COUNTER = Counter(
    "finalsay_http_requests",
    "Requests answered.",
    ["method", "route", "status"],
    registry=_PROCESS_REGISTRY,
)
_DURATION_HISTOGRAM = Histogram(
    "finalsay_http_request_duration_seconds",
    "Time from a request's headers to the end of its reply.",
    ["method", "route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
    registry=_PROCESS_REGISTRY,
)

router = create_guarded_router("Health", prefix="")


def record_request(method: str, route: str, status: int, seconds: float) -> None:
    """Add one request to the request counter and the duration histogram."""
    requests, durations = _get_series(method, route, status)
    requests.inc()
    durations.observe(seconds)


@cache
def _get_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUEST_COUNTER.labels(method, route, status), _DURATION_HISTOGRAM.labels(method, route)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
@allow(Action.READ_METRICS)
async def read_metrics(context: InjectedContext) -> Response:
    """In Prometheus's text format, summed over this server's workers."""
    if context.identity.program is not None:
        raise Forbidden("Metrics cover every program, and this key is for one only.")
    text = await asyncio.to_thread(generate_latest, _ServiceCollector(context.service))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


class _ServiceCollector(Collector):
    """Collects the HTTP metrics of all server processes and the per-program gauges."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
            yield from MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        else:
            yield from _PROCESS_REGISTRY.collect()
        yield from self._collect_database_metrics()

    def _collect_database_metrics(self) -> list[Metric]:
        entries = GaugeMetricFamily(
            "finalsay_ledger_entries", "The ledger's last position.", labels=["program"]
        )
        suspended = GaugeMetricFamily(
            "finalsay_model_suspended", "1 while the model is suspended.", labels=["program"]
        )
        alerts = GaugeMetricFamily(
            "finalsay_alerts", "The monitors' alerts.", labels=["program", "status"]
        )
        ledger, registry = self._service.ledger, self._service.registry
        for program in ledger.list_programs():
            entries.add_metric([program], ledger.read_head(program)[0])
            suspended.add_metric([program], registry.load_state(program).suspended)
            statuses = [alert.status for alert in load_alerts(ledger, program)]
            for status in STATUS_ORDER:
                alerts.add_metric([program, status], statuses.count(status))
        return [entries, alerts, suspended]
