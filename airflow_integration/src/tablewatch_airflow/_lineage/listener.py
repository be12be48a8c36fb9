"""Hands watchers' asset events to a thread that reports them to OpenLineage.

Airflow calls the hook in the process that stores every trigger's events, inside its transaction.
So the hook must neither raise nor wait.
"""

from __future__ import annotations

import logging
import queue
import threading
from datetime import UTC, datetime
from typing import Any

from pluggy import HookimplMarker

log = logging.getLogger(__name__)
hookimpl = HookimplMarker("airflow")

_QUEUE_SIZE = 100


class LineageListener:
    def __init__(self) -> None:
        self._queue: queue.Queue[tuple[Any, datetime]] = queue.Queue(_QUEUE_SIZE)
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    # Optional, because Airflow has this hook only from 3.2.
    @hookimpl(optionalhook=True)
    def on_asset_event_emitted(self, asset_event: Any) -> None:
        try:
            from_watcher = (asset_event.extra or {}).get("from_trigger")
            if from_watcher and asset_event.source_task_id is None and _enabled():
                self._queue.put_nowait((asset_event, datetime.now(UTC)))
                self._start()
        except queue.Full:
            log.warning(
                "Dropped the lineage of an event of %s: %d are waiting to be sent",
                asset_event.asset.name,
                _QUEUE_SIZE,
            )
        except Exception:
            log.warning("Could not queue the lineage of an asset event", exc_info=True)

    def _start(self) -> None:
        with self._starting:
            # A fork keeps the object and loses the thread.
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(
                    target=self._send, name="tablewatch-lineage", daemon=True
                )
                self._thread.start()

    def _send(self) -> None:
        adapter = None
        while True:
            asset_event, time = self._queue.get()
            try:
                from airflow.providers.openlineage.plugins.adapter import OpenLineageAdapter

                from tablewatch_airflow._lineage.events import run_events

                # The provider's adapter has its transport settings, and masks secrets.
                adapter = adapter or OpenLineageAdapter()
                for event in run_events(asset_event, time):
                    adapter.emit(event)
            except Exception:
                log.warning("Could not send the lineage of an asset event", exc_info=True)


def _enabled() -> bool:
    try:
        from airflow.providers.openlineage import conf
    except ImportError:
        return False
    # Selective lineage is opted into by DAG and by task, and a watcher has neither.
    if conf.is_disabled() or conf.selective_enable():
        return False
    # With OpenLineage enabled, the provider's own plugin has already imported this.
    from airflow.providers.openlineage.plugins.listener import OpenLineageListener

    return not hasattr(OpenLineageListener, "on_asset_event_emitted")
