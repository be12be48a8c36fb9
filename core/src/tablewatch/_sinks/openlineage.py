"""An OpenLineage backend. Each event is one run, whose output is the table's new version."""

from __future__ import annotations

import logging
import os
import re
import uuid
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urljoin

from tablewatch._model.errors import ConfigError, PluginError
from tablewatch._model.event import Change, Event, GroupEvent
from tablewatch._model.text import describe_error
from tablewatch._plugins.sink import Sink
from tablewatch._sinks import retries
from tablewatch._sinks.refusal import refusal
from tablewatch._sinks.retries import RequestError
from tablewatch._sinks.urls import HttpAddress, parse_options
from tablewatch.lineage import dataset_name

try:
    from openlineage.client import OpenLineageClient, event_v2
    from openlineage.client.facet_v2 import dataset_version_dataset, storage_dataset
    from openlineage.client.facet_v2 import lifecycle_state_change_dataset as lifecycle
    from openlineage.client.transport.http import HttpTransport
    from requests import RequestException, Response, Session, Timeout
except ImportError:
    raise PluginError(
        "the OpenLineage sink needs openlineage-python",
        "Install the package tablewatch[openlineage].",
    ) from None

_PRODUCER = f"pkg:pypi/tablewatch@{version('tablewatch')}"
_RUN_FACET = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunFacet"


class OpenLineageSink(Sink):
    def __init__(self, url: str) -> None:
        backend, _, fragment = url.partition(":")[2].partition("#")
        namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "tablewatch"
        options = parse_options("OpenLineage", fragment, **retries.OPTIONS, namespace=namespace)
        self._namespace = options["namespace"]
        self._retries = retries.Retries(options)
        self._client = _client(backend.removeprefix("//"))
        transport = self._client.transport
        # The other transports return before the event is safe, or drop it if it fails.
        if not isinstance(transport, HttpTransport):
            raise ConfigError(
                f"OpenLineage's {transport.kind} transport cannot confirm an event",
                "Write openlineage:https://host or set OPENLINEAGE_URL, and leave "
                "OPENLINEAGE_DISABLED unset.",
            )
        self._session = transport.config.session = Session()
        transport.config.timeout = self._retries.timeout
        self._client.transport = HttpTransport(transport.config)
        # The client would follow a redirect with a GET, and take a login page for success.
        self._session.hooks["response"].append(_check)
        # Its own retries would sleep for as long as any Retry-After says.
        self._session.adapters.pop(transport.url, None)
        address = HttpAddress("OpenLineage", urljoin(transport.url, transport.endpoint))
        self.identity = f"openlineage:{address.identity}"

    def __call__(self, event: Event | GroupEvent) -> None:
        try:
            for state in (event_v2.RunState.START, event_v2.RunState.COMPLETE):
                self._retries.run(partial(self._emit, _run_event(event, state, self._namespace)))
        except RequestError as error:
            raise refusal(self, event, error.reason, error.advice) from None

    def close(self) -> None:
        self._session.close()

    def _emit(self, run_event: event_v2.RunEvent) -> None:
        try:
            self._client.emit(run_event)
        except Timeout:
            raise RequestError("timed out") from None
        except RequestException as error:
            # Its text quotes the URL.
            raise RequestError(type(error).__name__) from None
        except (OSError, RuntimeError, ValueError) as error:
            raise RequestError(describe_error(error), "Check the client's settings.") from None


def _client(backend: str) -> OpenLineageClient:
    config = None
    if backend:
        HttpAddress("OpenLineage", backend)
        base = re.sub(r"(/api/v1/lineage)?/*$", "", backend)
        transport: dict[str, Any] = {"type": "http", "url": f"{base}/"}
        if key := os.environ.get("OPENLINEAGE_API_KEY", "").strip():
            transport["auth"] = {"type": "api_key", "apiKey": key}
        if endpoint := os.environ.get("OPENLINEAGE_ENDPOINT"):
            transport["endpoint"] = endpoint
        config = {"transport": transport}
    # With no settings it warns that it will print events to the console, which is refused here.
    client_log = logging.getLogger("openlineage.client.client")
    client_log.addFilter(_not_about_console)
    try:
        return OpenLineageClient(config=config)
    except Exception as error:
        raise ConfigError(
            f"the OpenLineage client cannot be set up ({describe_error(error)})",
            "Check openlineage.yml and the OPENLINEAGE_ variables.",
        ) from None
    finally:
        client_log.removeFilter(_not_about_console)


def _not_about_console(record: logging.LogRecord) -> bool:
    return "to console" not in record.getMessage()


def _check(reply: Response, **_: object) -> None:
    try:
        retries.check_status(reply.status_code, reply.headers.get("Retry-After"))
    except RequestError:
        reply.close()
        raise


def _run_event(
    event: Event | GroupEvent, state: event_v2.RunState, namespace: str
) -> event_v2.RunEvent:
    inputs, outputs = [], []
    if isinstance(event, Event):
        dataset = dataset_name(event.location or event.table)
        job = f"{event.name}.{dataset.namespace}/{dataset.name.lstrip('/')}"
        outputs = [event_v2.OutputDataset(*dataset, facets=_facets(event))]
    else:
        job = event.name
        folders = {each.table: each.location for each in event.events}
        for table, pinned in event.versions.items():
            dataset = dataset_name(folders.get(table) or table)
            inputs.append(event_v2.InputDataset(*dataset, facets=_version_facet(pinned)))
    # A redelivery is the same run.
    run_id = uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}\n{event.name}\n{event.dedup_id}")
    facet: Any = {"_producer": _PRODUCER, "_schemaURL": _RUN_FACET, **event.to_dict()}
    return event_v2.RunEvent(
        eventType=state,
        eventTime=datetime.now(UTC).isoformat(),
        producer=_PRODUCER,
        run=event_v2.Run(str(run_id), {"tablewatch_event": facet}),
        job=event_v2.Job(namespace, job),
        inputs=inputs,
        outputs=outputs,
    )


def _facets(event: Event) -> dict[str, Any]:
    facets = _version_facet(event.version)
    facets["storage"] = storage_dataset.StorageDatasetFacet(event.format, producer=_PRODUCER)
    if event.change == Change.RECREATED:
        facets["lifecycleStateChange"] = lifecycle.LifecycleStateChangeDatasetFacet(
            lifecycle.LifecycleStateChange.CREATE, producer=_PRODUCER
        )
    return facets


def _version_facet(pinned: str | None) -> dict[str, Any]:
    if pinned is None:
        return {}
    facet = dataset_version_dataset.DatasetVersionDatasetFacet(pinned, producer=_PRODUCER)
    return {"version": facet}


def open_sink(url: str) -> Sink:
    return OpenLineageSink(url)
