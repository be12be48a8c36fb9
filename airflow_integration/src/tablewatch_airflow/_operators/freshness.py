"""The operator that fails when a table is stale or its watch is broken."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch.plugin import Commit, Kind, parse_duration
from tablewatch_airflow._airflow.assets import declared_table, is_template
from tablewatch_airflow._airflow.compat import AirflowException, Asset, BaseOperator
from tablewatch_airflow._airflow.health import WATCH, Watch, WatchHealth, load_health
from tablewatch_airflow._connections.tables import open_table

_Name = Asset | str | os.PathLike[str]


class TableFreshnessOperator(BaseOperator):
    """Fails, naming each, if a table has had no data commit lately or a watch of it is broken.

    :param tables: Assets, paths or URLs. The watcher of a watched asset must be running.
    :param max_commit_age: Seconds, a `timedelta`, or text such as `6h`. With None, only the
        watches are checked, and no table is read.
    :param conn_id: By default, the connection of each table's watcher or producer.
    """

    template_fields: Sequence[str] = ("max_commit_age", "conn_id")
    ui_color = "#d6ecf3"

    def __init__(
        self,
        *,
        tables: _Name | Iterable[_Name],
        max_commit_age: timedelta | float | str | None = None,
        conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        given = [tables] if isinstance(tables, Asset | str | os.PathLike) else tables
        self._subjects = [subject for each in given for subject in _subjects(each)]
        self.max_commit_age = max_commit_age
        self.conn_id = conn_id
        if isinstance(max_commit_age, timedelta | int | float) or not is_template(max_commit_age):
            self._max_age()

    def execute(self, context: Any) -> None:
        if not self._subjects:
            raise ConfigError(f"the task {self.task_id} has no tables", "Give it at least one.")
        problems = [problem for each in self._subjects for problem in self._problems(each)]
        if problems:
            raise AirflowException("\n".join(dict.fromkeys(problems)))

    def _max_age(self) -> timedelta | None:
        return None if self.max_commit_age is None else parse_duration(self.max_commit_age)

    def _problems(self, subject: Watch) -> Iterator[str]:
        url, now, max_age = Table(subject.table).url, datetime.now(UTC), self._max_age()
        try:
            watches = load_health(url)
            yield from (f"{url}: {each}" for each in _broken(watches, subject.name, now))
            if max_age is None:
                return
            newest = sorted(watches.values(), key=lambda each: each.updated, reverse=True)
            known = [subject] if subject.name or not newest else newest
            conn_id = known[0].conn_id if self.conn_id is None else self.conn_id
            with open_table(subject.table, conn_id, format=known[0].format) as table:
                commit = _last_data_commit(table, now - max_age)
        except TablewatchError as error:
            yield str(error)
            return
        if commit and commit.timestamp and now - commit.timestamp <= max_age:
            self.log.info(
                "%s is fresh: version %s is from %s", url, commit.version, commit.timestamp
            )
        else:
            when = commit and commit.timestamp and commit.timestamp.astimezone(UTC)
            last = f", the last at {when:%Y-%m-%d %H:%M} UTC" if when else ""
            yield f"{url}: the table is stale: it has had no data commit for {max_age}{last}."


def _subjects(name: _Name) -> list[Watch]:
    if not isinstance(name, Asset):
        declared_table(name)
        return [Watch(os.fspath(name))]
    triggers = (each.trigger for each in getattr(name, "watchers", ()))
    watches = [getattr(each, WATCH) for each in triggers if hasattr(each, WATCH)]
    return watches or _subjects(name.uri)


def _broken(watches: dict[str, WatchHealth], required: str | None, now: datetime) -> Iterator[str]:
    if required is None:
        # Beside a watch that is running, one that is silent has been renamed or removed.
        watches = {
            name: each for name, each in watches.items() if not each.is_silent(now)
        } or watches
    elif required in watches:
        watches = {required: watches[required]}
    else:
        yield f"the watch {required} has never polled. Is a DAG on its asset unpaused?"
        return
    for name, each in watches.items():
        if problem := each.problem(now):
            yield f"the watch {name} {problem}"


def _last_data_commit(table: Table, since: datetime) -> Commit | None:
    """Maintenance does not make a table fresh. The search ends once it is past `since`."""
    limit = 16
    while True:
        commits = table.history(limit).commits
        data = next((each for each in reversed(commits) if each.kind == Kind.DATA), None)
        if data or len(commits) < limit or (commits[0].timestamp or since) < since:
            return data
        limit *= 8
