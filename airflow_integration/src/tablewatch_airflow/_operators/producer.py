"""The producer operator, whose checkpoint travels in the event that it publishes.

Airflow stores an asset event and its task's success in one transaction. So there is no moment at
which the checkpoint has moved and the event is unsent, or the other way round.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from tablewatch import Checkpoint, CheckpointError, ConfigError, Event, Policy, Table, advance
from tablewatch_airflow._airflow.assets import assets_among, find_asset, is_template, table_asset
from tablewatch_airflow._airflow.compat import (
    HAS_PARTITION_KEYS,
    AirflowSkipException,
    Asset,
    BaseOperator,
)
from tablewatch_airflow._airflow.events import access_fields, newest_first
from tablewatch_airflow._airflow.health import Reporter, Watch
from tablewatch_airflow._airflow.policy import ARGUMENTS, make_policy, plain
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._operators.partitions import partition_keys

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

# Each partition's event has its own copy of the extra, and a summary lists every partition.
_MOST_COPIES = 20


class TableVersionProducerOperator(BaseOperator):
    """Publishes one asset event if a table has a new data version, and is skipped otherwise.

    :param table: A path or URL.
    :param conn_id: The connection to its storage or catalog. By default, the environment's.
    :param format: Detected if not given.
    :param checkpoint_key: Marks this producer's events; `<dag_id>.<task_id>` by default.
    :param baseline_version: With no checkpoint, act as if this version had been published.
    :param max_history_rows: How many commits to look back through before publishing a gap.
    :param partition_by: Partition fields. The task returns the touched partitions as keys, and
        on Airflow 3.3 publishes them.
    :param skip_if_unchanged: With False it succeeds instead, still without an event.
    :param outlets: By default, the table's asset.

    The other arguments are those of `tablewatch.Policy`.
    """

    __module__ = "tablewatch_airflow._operator"
    template_fields: Sequence[str] = ("table", "conn_id", "checkpoint_key", "baseline_version")
    ui_color = "#d6ecf3"

    #: The field of an event's extra that holds the checkpoint key.
    _key_field: ClassVar[str] = "checkpoint_key"

    def __init__(
        self,
        *,
        table: str | os.PathLike[str],
        conn_id: str | None = None,
        format: str | None = None,
        checkpoint_key: str | None = None,
        baseline_version: str | int | None = None,
        max_history_rows: int = 1000,
        on_recreation: str = "publish",
        on_gap: str = "publish",
        every_commit: bool = False,
        kinds: Iterable[str] | None = None,
        ignored_operations: Iterable[str] | None = None,
        ignored_writers: Iterable[str] = (),
        ignored_user_metadata: Iterable[str] = (),
        quiet_period: timedelta | float | str = 0,
        max_wait: timedelta | float | str | None = None,
        min_gap: timedelta | float | str = 0,
        summary: bool = False,
        by: Iterable[str] = (),
        partition_by: str | Sequence[str] = (),
        skip_if_unchanged: bool = True,
        max_active_tis_per_dag: int | None = 1,
        **kwargs: Any,
    ) -> None:
        # Nothing locks the checkpoint, so runs that overlapped would publish duplicates.
        super().__init__(max_active_tis_per_dag=max_active_tis_per_dag, **kwargs)
        self.table = os.fspath(table) if isinstance(table, os.PathLike) else table
        self.conn_id = conn_id
        self.format = format
        self.checkpoint_key = checkpoint_key
        self.baseline_version = baseline_version
        self.max_history_rows = max_history_rows
        self.on_recreation = on_recreation
        self.on_gap = on_gap
        self.every_commit = every_commit
        self.kinds = plain(kinds)
        self.ignored_operations = plain(ignored_operations)
        self.ignored_writers = plain(ignored_writers)
        self.ignored_user_metadata = plain(ignored_user_metadata)
        self.quiet_period = quiet_period
        self.max_wait = max_wait
        self.min_gap = min_gap
        self.summary = summary
        self.by = plain(by)
        self.partition_by = [partition_by] if isinstance(partition_by, str) else [*partition_by]
        self.skip_if_unchanged = skip_if_unchanged
        self._published: Event | None = None

        self._policy()  # A wrong argument is an import error, not a failure of every run.
        self._asset = self._choose_asset()
        if self._asset not in self.outlets:
            self.outlets = [*self.outlets, self._asset]
        if self._asset not in self.inlets:
            self.inlets = [*self.inlets, self._asset]
        self._alias = None
        if self.partition_by and HAS_PARTITION_KEYS:
            from airflow.sdk import AssetAlias

            self._alias = AssetAlias(f"unpartitioned {self._asset.name}")
            self.outlets = [*self.outlets, self._alias]

    def execute(self, context: Any) -> list[str] | None:
        """With `partition_by`, the result is the list of partition keys."""
        name = self.checkpoint_key or f"{self.dag_id}.{self.task_id}"
        watch = Watch(self.table, name, self._connection_id(), self.format)
        health = Reporter(watch)
        try:
            with self._open_table() as table:
                events, checkpoint = self._look(table, self._load_checkpoint(context, table.url))
                wanted = events and self.partition_by
                keys = partition_keys(events[0], table, self.partition_by) if wanted else []
        except Exception as error:
            health.failed(error)
            raise
        health.polled(checkpoint, events)
        if not events:
            return self._unchanged(f"{table.url} has no new data version to publish")
        event = self._published = events[0]
        extra = self._extra(event) | {self._key_field: name, "checkpoint": checkpoint.to_dict()}
        self._publish(context["outlet_events"], extra, keys)
        self.log.info("Publishing %s", event.to_json())
        return keys if self.partition_by else None

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        from airflow.providers.openlineage.extractors import OperatorLineage

        from tablewatch_airflow._lineage.events import output_dataset

        # Without a dataset of ours, the provider would show the checkpoint's inlet as an input.
        dataset = output_dataset(self._asset.uri, Table(self.table).url, self._published)
        return OperatorLineage(outputs=[dataset])

    def get_openlineage_facets_on_complete(
        self, task_instance: object
    ) -> OperatorLineage[Any, Any]:
        return self.get_openlineage_facets_on_start()

    def _look(self, table: Table, checkpoint: Checkpoint) -> tuple[tuple[Event, ...], Checkpoint]:
        while True:
            events, checkpoint, more = advance(table, checkpoint, self._policy(), single=True)
            if events or not more:
                return events, checkpoint

    def _unchanged(self, reason: str) -> list[str] | None:
        # A task that succeeds emits an event on each outlet, whether it set an extra or not.
        if self.skip_if_unchanged:
            raise AirflowSkipException(reason)
        self.log.info("%s", reason)
        self.outlets = []  # Airflow takes them from this copy of the task, once it has run.
        return [] if self.partition_by else None

    def _publish(self, outlet_events: Any, extra: dict[str, Any], keys: list[str]) -> None:
        own = outlet_events[self._asset]
        own.extra = extra
        if keys and self._alias:
            # An event with a key starts only partitioned DAGs. One through an alias has no key.
            outlet_events[self._alias].add(self._asset, extra=extra)
            own.add_partitions(keys)
            if len(keys) > _MOST_COPIES:
                own.extra = {name: value for name, value in extra.items() if name != "summary"}

    def _connection_id(self) -> str | None:
        return self.conn_id

    def _open_table(self) -> Table:
        return open_table(self.table, self.conn_id, format=self.format)

    def _extra(self, event: Event) -> dict[str, Any]:
        """What consumers see. A subclass may add fields, and keeps the event's own as they are."""
        return event.to_dict() | access_fields(self.table, self._connection_id())

    def _policy(self) -> Policy:
        # Nothing is stored on a skip, so the timers cannot count from earlier runs.
        arguments = {name: getattr(self, name, None) for name in ARGUMENTS}
        arguments["summary"] = self.summary or bool(self.partition_by)
        return make_policy(arguments, timers="commits")

    def _choose_asset(self) -> Asset:
        assets = assets_among(self.outlets)
        if not is_template(self.table):
            own = table_asset(self.table)
            if found := find_asset(self.table, assets or [own]):
                return found
        if len(assets) != 1:
            raise ConfigError(
                f"the task {self.task_id} cannot tell which asset stands for the table",
                "Give exactly one asset in outlets, or include table_asset(table).",
                self.table,
            )
        return assets[0]

    def _load_checkpoint(self, context: Mapping[str, Any], table: str) -> Checkpoint:
        key = self.checkpoint_key or f"{self.dag_id}.{self.task_id}"
        for record in newest_first(context, self._asset):
            extra = record.extra
            if isinstance(extra, Mapping) and extra.get(self._key_field) == key:
                checkpoint = _checkpoint_in(extra, record.id, table)
                if checkpoint.table == table:
                    return replace(checkpoint, name=key)
        self.log.info("The asset has no event with the checkpoint key %s", key)
        return Checkpoint.blank(table, key)


def _checkpoint_in(extra: Mapping[str, Any], record_id: int, table: str) -> Checkpoint:
    try:
        checkpoint = Checkpoint.from_dict(extra.get("checkpoint", {}))
        last = checkpoint.last
        if not (last and checkpoint.position and last.version == extra.get("version")):
            raise CheckpointError("the checkpoint is corrupt (it does not match its event)")
    except CheckpointError as error:
        raise CheckpointError(
            f"in asset event {record_id}, {error.problem}",
            "Use the release that wrote it, or give the task a new checkpoint_key to enroll again.",
            table,
        ) from None
    return checkpoint
