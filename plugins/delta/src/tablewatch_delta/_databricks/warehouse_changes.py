"""Changed rows through a SQL warehouse: `table_changes`, or time travel for the whole table."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch.plugin import Commit, Kind
from tablewatch.rows import RELOAD, ChangeReader, Difference, Plan, Side, Step, Summary, split_feed
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.classifier import added_by_history_row, classify_history_row
from tablewatch_delta._databricks.describe import describe_detail
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._databricks.sql_errors import explain
from tablewatch_delta._databricks.warehouse import Warehouse
from tablewatch_delta._databricks.warehouse_reader import Page
from tablewatch_delta._log import parse_version

if TYPE_CHECKING:
    from databricks.sql.client import Cursor

_BATCH_ROWS = 65_536


class WarehouseChangeReader(ChangeReader):
    def __init__(self, warehouse: Warehouse, name: TableName) -> None:
        self._warehouse = warehouse
        self._name = name
        self._schemas: dict[str, pa.Schema] = {}

    def difference(self, start: str | None, end: str | None, columns_at: str | None) -> Difference:
        first, last = self._range(start, end)
        table_id, schema = self._page.detail.id, self._schema(columns_at)
        if first > last:
            self._confirm_id()
            return Difference(table_id, schema, one_sided=True)
        source = self._version(last) if start is None else self._feed(first, last)
        if columns_at == end:
            # Planning alone finds a feed that was off, and costs little if no row is ever read.
            _check_columns(self._columns(source), schema)
        batches = self._batches(source, schema, feed=start is not None)
        return Difference(table_id, schema, batches, one_sided=start is None)

    def steps(self, start: str | None, end: str) -> list[Step]:
        first, last = self._range(start, end)
        if start is None:
            self._page.reach(last)
            commit = self._page.commits.get(last)
            return [Step(None, end, commit.timestamp if commit else None)]
        commits = self._commits(first, last)
        if commits:
            # Steps match columns by name, which is right only if the feed accepts the whole range.
            _check_columns(self._columns(self._feed(first, last)), self._schema(end))
        # A commit whose metrics are all zero is still asked for: the feed knows better.
        return [
            Step(str(version - 1), str(version), commit.timestamp)
            for version, commit in enumerate(commits, first)
            if classify_history_row(commit).kind in (Kind.DATA, Kind.NOOP)
        ]

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        """History proves the counts of appends, and that maintenance touched no row."""
        first, last = self._range(start, end)
        table_id = self._page.detail.id
        # With no splits, this says that nothing changed, and refuses a column that is not there.
        nothing = Summary.of(Plan(table_id, self._schema(end) if by else pa.schema([])), by)
        if start is None:
            return Summary(table_id=table_id)
        commits = self._commits(first, last)
        if all(classify_history_row(each).kind is Kind.MAINTENANCE for each in commits):
            return nothing
        added = [counts for counts in map(added_by_history_row, commits) if counts]
        if len(added) < len(commits):
            return Summary(table_id=table_id)
        files, rows = map(sum, zip(*added, strict=True))
        return Summary(table_id=table_id, net_rows=rows, files_added=files, files_removed=0)

    def close(self) -> None:
        self._warehouse.close()

    @cached_property
    def _page(self) -> Page:
        return Page(self._warehouse, self._name, None, 1)

    def _range(self, start: str | None, end: str | None) -> tuple[int, int]:
        """The first and last commit: `table_changes` includes both."""
        before, last = (-1 if each is None else parse_version(each) for each in (start, end))
        if last < before:
            raise ChangeSetError(f"version {end} precedes version {start}", "Swap the two.")
        # `table_changes` can be set to cut a range short instead of refusing it.
        if last > self._page.head:
            raise ChangeSetError(
                f"the table is at version {self._page.head}, and has no version {end}",
                "Pick one from `tablewatch history`.",
            )
        return before + 1, last

    def _commits(self, first: int, last: int) -> list[Commit]:
        self._page.reach(first)
        try:
            return [self._page.commits[version] for version in range(first, last + 1)]
        except KeyError:
            raise ChangeSetError(
                f"commits after version {first - 1} have expired", RELOAD
            ) from None

    def _version(self, version: int) -> str:
        return f"{self._name.identifier} VERSION AS OF {version:d}"

    def _feed(self, first: int, last: int) -> str:
        return f"table_changes({self._name.literal}, {first:d}, {last:d})"

    def _schema(self, version: str | None) -> pa.Schema:
        number = self._page.head if version is None else parse_version(version)
        return self._columns(self._version(number))

    def _columns(self, source: str) -> pa.Schema:
        def fetch(cursor: Cursor) -> pa.Schema:
            with cursor:
                return cursor.fetchall_arrow().schema

        if source not in self._schemas:
            schema = self._warehouse.run(f"SELECT * FROM {source} LIMIT 0", fetch)
            self._schemas[source] = pa.schema([(each.name, _in_utc(each.type)) for each in schema])
        return self._schemas[source]

    def _confirm_id(self) -> None:
        if describe_detail(self._warehouse, self._name).id != self._page.detail.id:
            raise errors.keeps_changing()

    def _batches(
        self, source: str, schema: pa.Schema, feed: bool
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        cursor, rows = self._warehouse.run(
            f"SELECT * FROM {source}", lambda cursor: (cursor, cursor.fetchmany_arrow(_BATCH_ROWS))
        )
        self._confirm_id()
        if rows.num_rows and source in self._schemas:
            _check_columns(rows.schema, self._schemas[source])
        while rows.num_rows:
            for batch in rows.to_batches():
                names = set(batch.schema.names)
                # A column that an earlier step lacks was added later.
                columns = [
                    batch[field.name] if field.name in names else pa.nulls(len(batch), field.type)
                    for field in schema
                ]
                own = pa.record_batch(columns, names=schema.names)
                yield from split_feed(own, batch["_change_type"]) if feed else [(Side.ADDED, own)]
            try:
                rows = cursor.fetchmany_arrow(_BATCH_ROWS)
            except Exception as error:
                # Rows have been handed on, so the query cannot be run again.
                raise explain(error, self._warehouse.name) from None
        cursor.close()


def _check_columns(found: pa.Schema, wanted: pa.Schema) -> None:
    """The feed may have today's columns rather than those of the range."""
    if lost := set(wanted.names) - set(found.names):
        raise ChangeSetError(f"the change feed no longer has the column {min(lost)!r}", RELOAD)


def _in_utc(type: pa.DataType) -> pa.DataType:
    """A warehouse labels instants with its session's time zone."""
    return pa.timestamp(type.unit, "UTC") if pa.types.is_timestamp(type) and type.tz else type
