"""The sensor that waits for a data version past a given one, and its trigger."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from tablewatch import Checkpoint, ConfigError, TablewatchError, advance
from tablewatch.plugin import describe_error
from tablewatch_airflow._airflow.assets import declared_table, is_template
from tablewatch_airflow._airflow.compat import (
    AirflowException,
    BaseSensorOperator,
    PokeReturnValue,
    conf,
)
from tablewatch_airflow._airflow.policy import ARGUMENTS, make_policy, plain_policy
from tablewatch_airflow._airflow.triggerer import backoff, in_thread
from tablewatch_airflow._connections.tables import open_table

# A deferred task fails once its table has been unreadable this many times in a row.
_TRIES = 5


class TableVersionSensor(BaseSensorOperator):
    """Waits for a data version past `after_version`, and returns its event as a dict.

    :param table: A path or URL.
    :param after_version: None waits for the table to have any version.
    :param conn_id: The connection to its storage or catalog. By default, the environment's.
    :param deferrable: Wait in the triggerer. By default, `[operators] default_deferrable`.

    The other arguments are those of `TableVersionProducerOperator`, and of any sensor.
    """

    __module__ = "tablewatch_airflow._sensor"
    template_fields: Sequence[str] = ("table", "conn_id", "after_version")

    def __init__(
        self,
        *,
        table: str | os.PathLike[str],
        after_version: str | int | None,
        conn_id: str | None = None,
        format: str | None = None,
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        max_history_rows: int = 1000,
        on_recreation: str = "publish",
        on_gap: str = "publish",
        kinds: Iterable[str] | None = None,
        ignored_operations: Iterable[str] | None = None,
        ignored_writers: Iterable[str] | None = None,
        ignored_user_metadata: Iterable[str] | None = None,
        quiet_period: timedelta | float | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = os.fspath(table) if isinstance(table, os.PathLike) else table
        if not is_template(self.table):
            declared_table(self.table, format)
        self.after_version = after_version
        self.conn_id = conn_id
        self.format = format
        self.deferrable = deferrable
        given = locals()
        self._policy = plain_policy({name: given[name] for name in ARGUMENTS if name in given})
        self._trigger: TableVersionTrigger | None = None

    def poke(self, context: Any) -> PokeReturnValue:
        self._trigger = self._trigger or TableVersionTrigger(
            table=self.table,
            conn_id=self.conn_id,
            format=self.format,
            policy=plain_policy(self._policy | {"baseline_version": self.after_version}),
            interval=self.poke_interval,
        )
        event = self._trigger.look()
        if event is None and self.deferrable:
            timeout = timedelta(seconds=self.timeout)
            self.defer(trigger=self._trigger, method_name="execute_complete", timeout=timeout)
        return PokeReturnValue(is_done=event is not None, xcom_value=event)

    def execute_complete(self, context: Any, event: Mapping[str, Any]) -> Mapping[str, Any]:
        if "error" in event:
            # soft_fail and never_fail act on this class of error.
            raise AirflowException(event["error"])
        return event


class TableVersionTrigger(BaseTrigger):
    """The sensor's wait. Its checkpoint is in memory only: a new one starts from the baseline."""

    def __init__(
        self,
        *,
        table: str,
        conn_id: str | None,
        format: str | None,
        policy: dict[str, Any],
        interval: float,
        checkpoint: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.table = table
        self.conn_id = conn_id
        self.format = format
        self.policy = policy
        self.interval = interval
        self.checkpoint = checkpoint

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("table", "conn_id", "format", "policy", "interval", "checkpoint")
        arguments = {name: getattr(self, name) for name in names}
        return "tablewatch_airflow._sensor.TableVersionTrigger", arguments

    def look(self) -> dict[str, Any] | None:
        """The event that ends the wait, if there is one. Blocks."""
        policy = make_policy(self.policy, timers="commits")
        with open_table(self.table, self.conn_id, format=self.format) as table:
            checkpoint = Checkpoint.blank(table.url)
            if self.checkpoint:
                checkpoint = Checkpoint.from_dict(self.checkpoint)
            events, checkpoint, _ = advance(table, checkpoint, policy)
        if events:
            return events[0].to_dict()
        self.checkpoint = checkpoint.to_dict()
        return None

    async def run(self) -> AsyncIterator[TriggerEvent]:
        failures = 0
        while True:
            try:
                outcome, failures = await in_thread(self.look), 0
            except Exception as error:
                failures += 1
                text = str(error) if isinstance(error, TablewatchError) else describe_error(error)
                self.log.warning("%s", text)
                hopeless = failures >= _TRIES or isinstance(error, ConfigError)
                outcome = {"error": text} if hopeless else None
            if outcome:
                yield TriggerEvent(outcome)
                return
            await asyncio.sleep(backoff(self.interval, failures))
