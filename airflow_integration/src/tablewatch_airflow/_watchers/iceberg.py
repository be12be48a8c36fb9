"""A replacement for the Iceberg provider's trigger, with the same arguments and payload keys."""

from __future__ import annotations

from datetime import timedelta
from typing import Any
from urllib.parse import quote

from tablewatch import Checkpoint, ConfigError, Event, Observation, Table, TableError
from tablewatch_airflow._airflow.policy import make_policy
from tablewatch_airflow._watchers.trigger import TableChangeTrigger

# Where the provider's trigger keeps the last snapshot that it reported.
_WATERMARK = "snapshot_id"


class IcebergTableSnapshotTrigger(TableChangeTrigger):
    """Fires when a branch of an Iceberg table has a new data snapshot, at least once.

    :param table: `namespace.table`.
    :param iceberg_conn_id: The catalog's connection. Its id is also the catalog's name.
    :param last_seen_snapshot_id: With no checkpoint, act as if this one had been reported.

    The other arguments are those of `TableChangeTrigger`.
    """

    def __init__(
        self,
        *,
        table: str,
        iceberg_conn_id: str = "iceberg_default",
        branch: str = "main",
        poll_interval: timedelta | float | str = 60,
        last_seen_snapshot_id: int | None = None,
        checkpoint_key: str | None = None,
        **policy: Any,
    ) -> None:
        if "." not in table:
            raise ConfigError("the name has no namespace", "Write it as namespace.table.", table)
        super().__init__(
            f"iceberg://{iceberg_conn_id}/{table}?branch={quote(branch, safe='')}",
            conn_id=iceberg_conn_id,
            poll_interval=poll_interval,
            checkpoint_key=checkpoint_key,
            **policy,
        )
        self.table = table
        self.iceberg_conn_id = iceberg_conn_id
        self.branch = branch
        self.last_seen_snapshot_id = last_seen_snapshot_id

    def _arguments(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "iceberg_conn_id": self.iceberg_conn_id,
            "branch": self.branch,
            "poll_interval": self.poll_interval,
            "last_seen_snapshot_id": self.last_seen_snapshot_id,
            "checkpoint_key": self.checkpoint_key,
        }

    def _payload(self, event: Event) -> dict[str, Any]:
        return super()._payload(event) | {
            "table": self.table,
            "table_url": event.table,
            "branch": self.branch,
            "snapshot_id": _integer(event.version),
            "previous_snapshot_id": _integer(event.previous_version),
        }

    def _first_look(self, table: Table, checkpoint: Checkpoint) -> Observation | None:
        store = self._asset_store()
        seen = store.get(_WATERMARK) if store else None
        if seen is None:
            seen = self.last_seen_snapshot_id
        if seen is not None:
            policy = make_policy(self.policy | {"baseline_version": seen}, timers="polls")
            try:
                table.locate(str(seen))
            except TableError as error:
                # The provider's trigger fires when it does not know the head, and so does this.
                # If the table cannot be read at all, the look that follows raises as well.
                self.log.warning("Not resuming from snapshot %s: %s", seen, error)
            else:
                return table.observe(checkpoint, policy)
        return None


def _integer(version: str | None) -> int | None:
    return None if version is None else int(version)
