"""Prometheus metrics and a health check over HTTP."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

import msgspec

from tablewatch._fleet.jobs import GroupJob, TableJob
from tablewatch._fleet.service import Service
from tablewatch._fleet.status import commit_time
from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, TablewatchError

try:
    from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector
except ImportError:
    raise ConfigError(
        "metrics need prometheus-client", install_advice("tablewatch[metrics]")
    ) from None

log = logging.getLogger("tablewatch")

_STALLED_SECONDS = 30
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _Metrics(Collector):
    """Reads the jobs when it is scraped, so that a poll costs nothing more."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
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


@contextmanager
def serve_metrics(service: Service, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Metrics(service))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(200, _PROMETHEUS_TEXT, generate_latest(registry))
            elif path == "/health":
                trouble = _trouble(service)
                body = msgspec.json.encode({"healthy": not trouble, "reason": trouble})
                self._reply(503 if trouble else 200, "application/json", body + b"\n")
            else:
                self._reply(404, "text/plain", b"There are /metrics and /health.\n")

        def _reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # HTTPServer's own looks the host's name up, which can take many seconds.
        server_bind = TCPServer.server_bind

        def handle_error(self, request: object, client_address: object) -> None:
            log.debug("A request for metrics failed.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except (OSError, UnicodeError) as error:
        raise TablewatchError(
            f"metrics cannot be served at {host}:{port} ({error})", "Give another address."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving http://%s:%d/metrics and /health.", shown, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
