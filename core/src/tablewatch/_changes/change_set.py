"""The reference to a range of a table's versions. Only reading it needs pyarrow and DuckDB."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import force_setattr, replace

from tablewatch._changes.span import AnyEvent, recreation, span_of
from tablewatch._changes.summary import summarize
from tablewatch._install import install_advice
from tablewatch._model.errors import ChangeSetError, ConfigError, PluginError
from tablewatch._model.text import printable
from tablewatch._model.times import parse_time
from tablewatch._plugins.registry import Plugins
from tablewatch._tables.table import Table
from tablewatch.rows import RELOAD

if TYPE_CHECKING:
    import pyarrow as pa

# Version 2 adds `unconfirmed`, which a release that knows only version 1 would pass over.
_NEWEST_SCHEMA = 2


class ChangeSet(msgspec.Struct, frozen=True, kw_only=True):
    """The rows that changed after one version, up to and including another.

    It is only a reference, with no credentials and no file lists. DuckDB, Polars, pandas and
    pyarrow take it as an Arrow stream; `read` gives the same stream, with options.
    """

    schema: int = 1
    table: str
    format: str
    #: Reading fails if the table has another id. None skips the check.
    table_id: str | None
    #: None starts from nothing, so the rows are the whole table.
    from_version: str | None
    #: None is a table without commits.
    to_version: str | None
    #: Why no rows can lead from `from_version` to `to_version`. Only `full()` can then be read.
    reload_reason: str | None = None
    #: The ends of earlier ranges from `from_version`, which the consumer may have applied in whole,
    #: in part or not at all. The rows are then right from any of those states.
    unconfirmed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "unconfirmed", tuple(map(str, self.unconfirmed)))
        force_setattr(self, "schema", 2 if self.unconfirmed else 1)

    @classmethod
    def from_event(cls, event: AnyEvent, *, table: str | os.PathLike[str] | None = None) -> Self:
        """The change that an event, or its dict, announces. `table` picks a group's member."""
        return cls.from_events([event], table=table)

    @classmethod
    def from_events(
        cls, events: Iterable[AnyEvent], *, table: str | os.PathLike[str] | None = None
    ) -> Self:
        """The change that a watch's events announce together, in any order and with duplicates.

        They must leave no hole. `table` picks one table's events from among others.
        """
        return cls(**span_of(events, table)._asdict())

    @classmethod
    def between(
        cls,
        table: str | os.PathLike[str] | Table,
        from_version: str | int | None,
        to_version: str | int | None = None,
        *,
        table_id: str | None = None,
    ) -> Self:
        """The change between two versions; by default up to the head, which is fixed now.

        :param table_id: The `table_id` that was stored with `from_version`. If the table has been
            recreated since, the change set has a `reload_reason`.
        """
        if not isinstance(table, Table):
            with Table(table) as opened:
                return cls.between(opened, from_version, to_version, table_id=table_id)
        with table.named_errors():
            end = (
                table.reader.read(None).head
                if to_version is None
                else table.locate(str(to_version))
            )
            if end is None:
                head = table.reader.read(None).head
                raise ChangeSetError(
                    f"there is no version {to_version}: the head is {head.version}",
                    "Pick one from `tablewatch history`.",
                )
        old, new = None if from_version is None else table_id, end.table_id
        return cls(
            reload_reason=recreation(old, new) if old and new and old != new else None,
            table=table.url,
            format=table.format,
            table_id=end.table_id,
            from_version=None if from_version is None else str(from_version),
            to_version=end.version,
        )

    @classmethod
    def during(
        cls,
        table: str | os.PathLike[str] | Table,
        since: datetime | date | str | None,
        until: datetime | date | str | None = None,
    ) -> Self:
        """From the table as it stood at one time to the table at another, by default now.

        A time without a zone is UTC. A `since` of None gives the whole table at `until`.
        """
        if not isinstance(table, Table):
            with Table(table) as opened:
                return cls.during(opened, since, until)
        first, last = (None if each is None else parse_time(each) for each in (since, until))
        with table.named_errors():
            if first and last and first > last:
                raise ConfigError(f"{since} comes after {until}", "Give the earlier time first.")
            # The start is fixed first, so that a commit in between cannot put it past the end.
            start = first and table.reader.locate_time(first)
            end = table.reader.locate_time(last) if last else table.reader.read(None).head
        return cls(
            table=table.url,
            format=table.format,
            table_id=end.table_id,
            from_version=start.version if start else None,
            to_version=end.version,
        )

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Load what `to_dict` gave, passing over fields that this release does not know."""
        schema = fields.get("schema") if isinstance(fields, Mapping) else None
        if isinstance(schema, int) and schema > _NEWEST_SCHEMA:
            raise ConfigError(
                f"this change set has schema {schema}; this release reads up to {_NEWEST_SCHEMA}",
                "Upgrade tablewatch.",
            )
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            raise _not_a_change_set(error) from None

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            return cls.from_dict(msgspec.json.decode(text))
        except (msgspec.DecodeError, UnicodeError) as error:
            raise _not_a_change_set(error) from None

    def to_dict(self) -> dict[str, Any]:
        """The reference as plain JSON types."""
        fields = msgspec.structs.asdict(self)
        versions = list(fields.pop("unconfirmed"))
        # Before msgspec 0.21, `replace` skips `__post_init__`, and so leaves `schema` as it was.
        return fields | ({"schema": 2, "unconfirmed": versions} if versions else {"schema": 1})

    def to_json(self) -> str:
        return printable(msgspec.json.encode(self.to_dict()).decode())

    @property
    def is_full(self) -> bool:
        """Whether the rows are the whole table, and so replace what the consumer holds."""
        return self.from_version is None

    def full(self) -> Self:
        """The whole table at `to_version`, as inserts."""
        return replace(self, schema=1, from_version=None, reload_reason=None, unconfirmed=())

    def read(
        self,
        *,
        key: str | Sequence[str] = (),
        per_commit: bool = False,
        columns: str | Sequence[str] | None = None,
        where: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        plugins: Plugins | None = None,
    ) -> pa.RecordBatchReader:
        """Stream the net change: the columns of `to_version`, then `_change_type`.

        :param key: Columns by which a delete and an insert become an update.
        :param per_commit: Net each commit on its own, oldest first, and add `_commit_version`
            (text) and `_commit_timestamp`. Within a commit, rows come in no fixed order.
        :param columns: Only these, and the key. A row in which none of them changed is not given.
        :param where: Only the rows that meet this SQL condition. One that ceases to is a delete.
        :param storage_options: As for `Table`, like `options` and `plugins`.
        """
        check_readable(self, where)
        from tablewatch._changes.reading import Wanted, read_changes

        table = self._open(storage_options, options, plugins)
        chosen = None if columns is None else as_names(columns)
        return read_changes(self, table, Wanted(as_names(key), per_commit, chosen, where))

    def summary(
        self,
        by: str | Sequence[str] = (),
        *,
        storage_options: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        plugins: Plugins | None = None,
    ) -> dict[str, Any]:
        """What the change touched, from metadata alone, in JSON types. None is "assume anything".

        :param by: Columns for which to give the least and greatest value of the changed rows.
        """
        with self._open(storage_options, options, plugins) as table:
            return summarize(self, table, as_names(by))

    def _open(
        self,
        storage_options: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
        plugins: Plugins | None,
    ) -> Table:
        return Table(
            self.table,
            format=self.format,
            storage_options=storage_options,
            options=options,
            plugins=plugins,
        )

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.read().__arrow_c_stream__(requested_schema)


def check_readable(changes: ChangeSet, where: str | None) -> None:
    """Fail for what is known without looking at the table."""
    if changes.reload_reason:
        raise ChangeSetError(changes.reload_reason, RELOAD, changes.table)
    check_libraries(where)


def check_libraries(where: str | None) -> None:
    for library in ("pyarrow", "duckdb", *([] if where is None else ["sqlglot"])):
        if find_spec(library) is None:
            raise PluginError(
                f"reading rows needs {library}", install_advice("tablewatch[changes]")
            )


def as_names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _not_a_change_set(error: Exception) -> ConfigError:
    return ConfigError(f"this is not a change set: {error}", "Pass it as it was stored.")
