"""An OpenLineage backend. Each event is one run, whose output is the table's new version."""

from __future__ import annotations

import logging
import os
import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import urljoin

from tablewatch._install import install_advice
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
    from openlineage.client.transport.http import HttpConfig, HttpTransport
    from requests import RequestException, Response, Session, Timeout
except ImportError:
    raise PluginError(
        "the OpenLineage sink needs openlineage-python",
        install_advice("tablewatch[openlineage]"),
    ) from None

_PRODUCER = f"pkg:pypi/tablewatch@{version('tablewatch')}"
_RUN_FACET = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunFacet"
_PLAIN_HEADERS = ("accept", "connection", "content-", "user-agent")


class OpenLineageSink(Sink):
    def __init__(self, url: str) -> None:
        backend, _, fragment = url.partition(":")[2].partition("#")
        namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "tablewatch"
        options = parse_options("OpenLineage", fragment, **retries.OPTIONS, namespace=namespace)
        self._namespace = options["namespace"]
        self._client = _client(backend.removeprefix("//"))
        transport = self._client.transport
        # The other transports return before the event is safe, or drop it if it fails.
        if not isinstance(transport, HttpTransport):
            raise ConfigError(
                f"OpenLineage's {transport.kind} transport cannot confirm an event",
                "Write openlineage:https://host or set OPENLINEAGE_URL, and leave "
                "OPENLINEAGE_DISABLED unset.",
            )
        address = HttpAddress("OpenLineage", urljoin(transport.url, transport.endpoint))
        self.identity = f"openlineage:{address.identity}"
        self._retries = retries.Retries(options, address)
        self._session = transport.config.session = Session()
        transport.config.timeout = self._retries.timeout
        self._client.transport = HttpTransport(transport.config)
        # The client would follow a redirect with a GET, and take a login page for success.
        self._session.hooks["response"].append(partial(_check, address))
        # Its own retries would sleep for as long as any Retry-After says.
        self._session.adapters.pop(transport.url, None)

    def __call__(self, event: Event | GroupEvent) -> None:
        states = event_v2.RunState.START, event_v2.RunState.COMPLETE
        run_events = [_run_event(event, state, self._namespace) for state in states]
        try:
            self._retries.run(*(partial(self._emit, each) for each in run_events))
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
    origin = HttpAddress("OpenLineage", backend).origin if backend else None
    # With no settings it warns that it will print events to the console, which is refused here.
    client_log = logging.getLogger("openlineage.client.client")
    client_log.addFilter(_not_about_console)
    try:
        if origin is None:
            return OpenLineageClient()
        # Given a transport, the client makes none from its settings, and merges none into it.
        base = re.sub(r"(/api/v1/lineage)?/*$", "", backend) + "/"
        client = OpenLineageClient(transport=HttpTransport(HttpConfig(base)))
        if isinstance(client.transport, HttpTransport):
            settings = _settings_for(origin, client.config.transport or {})
            client.transport = HttpTransport(HttpConfig.from_dict(settings | {"url": base}))
        return client
    except Exception as error:
        raise ConfigError(
            f"the OpenLineage client cannot be set up ({describe_error(error)})",
            "Check openlineage.yml and the OPENLINEAGE_ variables.",
        ) from None
    finally:
        client_log.removeFilter(_not_about_console)


def _settings_for(origin: str, configured: dict[str, Any]) -> dict[str, Any]:
    """The user's transport settings, less those that are meant for another host."""

    def applies(url: object) -> bool:
        with suppress(ConfigError):
            return not url or HttpAddress("OpenLineage", str(url).strip()).origin == origin
        return False

    ours = configured.get("type", "http") == "http" and applies(configured.get("url"))
    settings = dict(configured) if ours else {}
    if applies(os.environ.get("OPENLINEAGE_URL")):
        if key := os.environ.get("OPENLINEAGE_API_KEY", "").strip():
            settings["auth"] = {"type": "api_key", "apiKey": key}
        if endpoint := os.environ.get("OPENLINEAGE_ENDPOINT"):
            settings["endpoint"] = endpoint
    return settings


def _not_about_console(record: logging.LogRecord) -> bool:
    return "to console" not in record.getMessage()


def _check(address: HttpAddress, reply: Response, **_: object) -> None:
    def read(size: int) -> bytes:
        # The key or token may be in any header that the user has set.
        for name, value in reply.request.headers.items():
            if not name.lower().startswith(_PLAIN_HEADERS):
                address.secrets = address.secrets | set(str(value).split()[-1:])
        with reply:
            return bytes(next(reply.iter_content(size), b""))

    retries.check_status(reply.status_code, reply.headers.get("Retry-After"), read)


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
