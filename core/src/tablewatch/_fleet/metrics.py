"""What a running service serves: Prometheus metrics, a health check and the status page."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from tablewatch._fleet.jobs import GroupJob, TableJob
from tablewatch._fleet.service import Service
from tablewatch._fleet.status import commit_time
from tablewatch._fleet.web.server import Reply, plain, serve
from tablewatch._fleet.web.watches import StatePage
from tablewatch._install import install_advice

if TYPE_CHECKING:
    from prometheus_client import Metric

log = logging.getLogger("tablewatch")

_STALLED_SECONDS = 30
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _Metrics:
    """Reads the jobs when it is scraped, so that a poll costs nothing more."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        service = self._service
        polls = CounterMetricFamily("tablewatch_polls", "Polls of tables.", labels=["outcome"])
        for outcome, count in service.polls.copy().items():
            polls.add_metric([outcome], count)
        events = CounterMetricFamily("tablewatch_events", "Events delivered.", labels=["change"])
        for change, count in service.events.copy().items():
            events.add_metric([change], count)
        yield from (polls, events)
        yield CounterMetricFamily(
            "tablewatch_poll_seconds", "Time in polls and their deliveries.", service.poll_seconds
        )
        yield GaugeMetricFamily("tablewatch_healthy", "As /health says.", not _trouble(service))
        if service.keeper:
            replicas = service.keeper.leases.replicas
            yield GaugeMetricFamily("tablewatch_replicas", "Live replicas.", replicas)
        yield from self._tables()

    def _tables(self) -> Iterator[Metric]:
        from prometheus_client.core import GaugeMetricFamily

        def gauge(name: str, help: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tablewatch_{name}", help, labels=["name", "table"])

        failures = gauge("consecutive_failures", "Polls that have failed since the last good one.")
        pending = gauge("pending_events", "Events that the sink has not confirmed.")
        polled = gauge("last_good_poll_timestamp_seconds", "When the last good poll began.")
        committed = gauge("last_data_commit_timestamp_seconds", "The newest data commit's time.")
        now, clock, count = time.time(), time.monotonic(), 0
        for job in self._service.jobs:
            if not job.is_mine():
                continue
            labels = [job.name, job.url]
            failures.add_metric(labels, job.failures)
            if job.last_good is not None:
                polled.add_metric(labels, round(now - (clock - job.last_good), 3))
            if isinstance(job, TableJob | GroupJob):
                pending.add_metric(labels, len(job.checkpoint.pending))
            if isinstance(job, TableJob):
                count += 1
                if moment := commit_time(job.checkpoint):
                    committed.add_metric(labels, moment.timestamp())
        yield GaugeMetricFamily("tablewatch_tables", "Tables that this replica polls.", count)
        yield from (failures, pending, polled, committed)


def _trouble(service: Service) -> str | None:
    """A failing table or sink is none: restarting the process would not mend it."""
    if time.monotonic() - service.last_step > _STALLED_SECONDS:
        return "the loop has stalled"
    if service.keeper and not service.keeper.leases.is_current():
        return "the lease is not held: the state cannot be reached"
    return None


def _health(service: Service) -> Reply:
    trouble = _trouble(service)
    body = msgspec.json.encode({"healthy": not trouble, "reason": trouble}) + b"\n"
    return 503 if trouble else 200, {"Content-Type": "application/json"}, body


def _metrics_route(service: Service) -> Callable[[str], Reply]:
    try:
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
    except ImportError:
        missing = f"/metrics needs prometheus-client. {install_advice('tablewatch[metrics]')}"
        log.warning("%s", missing)
        return lambda query: plain(501, "/metrics needs core's metrics extra. See the log.")
    registry = CollectorRegistry()
    registry.register(_Metrics(service))
    ProcessCollector(registry=registry)
    return lambda query: (200, {"Content-Type": _PROMETHEUS_TEXT}, generate_latest(registry))


@contextmanager
def serve_metrics(service: Service, host: str, port: int) -> Iterator[None]:
    routes: dict[str, Callable[[str], Reply]] = {
        "/": StatePage(service.store, service.config),
        "/metrics": _metrics_route(service),
        "/health": lambda query: _health(service),
    }
    with serve(routes, host, port) as url:
        log.info("Serving %smetrics and /health, and the status page at %s", url, url)
        yield
