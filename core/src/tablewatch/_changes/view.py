"""A view of a table: some of its columns, and the rows that meet a condition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tablewatch._model.errors import ConfigError
from tablewatch._model.text import describe_error
from tablewatch._rows.summary import find_column
from tablewatch.rows import ChangePlanner, Condition, Plan

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class View:
    """Rows are put through the view before they are netted, which gives the view's own change."""

    def __init__(
        self,
        table: pa.Schema,
        columns: Sequence[str] | None,
        where: Condition | None,
        key: Sequence[str],
    ) -> None:
        keys = [find_column(table, name, "key column").name for name in key]
        chosen = table.names if columns is None else [find_column(table, n).name for n in columns]
        if not chosen and columns is not None:
            raise ConfigError("no column is chosen", "Name at least one, or leave the list out.")
        shown = list(dict.fromkeys([*(name for name in keys if name not in chosen), *chosen]))
        self._where = where
        self._tested = pa.schema(
            dict.fromkeys(find_column(table, n) for n in where.columns) if where else ()
        )
        read = dict.fromkeys([*shown, *self._tested.names])
        #: The columns that the view has, and those that must be read for it.
        self.schema, self.read = (
            table if columns is None else pa.schema(map(table.field, names), table.metadata)
            for names in (shown, read)
        )
        self.key = list(dict.fromkeys(map(shown.index, keys)))
        self.is_narrow = len(self.read) < len(table)
        if where:
            self.apply(
                pa.RecordBatch.from_pylist([], self.read)
            )  # A wrong one fails before any row.

    def narrow(self, planner: ChangePlanner, plan: Plan) -> Plan:
        """The plan without the columns, partitions and files that the view has no use for."""
        splits, other = plan.splits, plan.fallback
        if self._where and splits:
            from tablewatch._changes.pruning import prune

            splits = prune(self._db, self._where, self._tested, planner, plan)

        def fallback() -> Plan | None:
            found = other and other()
            return found and self.narrow(planner, found)

        schema = plan.schema if self.read.names == plan.schema.names else self.read
        return replace(plan, schema=schema, splits=splits, fallback=other and fallback)

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """From a batch of the columns that are read, in types that can be cast to theirs."""
        if not batch.schema.equals(self.read):
            pairs = zip(batch.columns, self.read.types, strict=True)
            batch = pa.RecordBatch.from_arrays([a.cast(to) for a, to in pairs], schema=self.read)
        if self._where:
            import duckdb

            # DuckDB only says which rows stay, so no value passes through its types.
            tested = {f"c{number}": batch[name] for number, name in enumerate(self._tested.names)}
            self._db.register("batch", pa.table(tested or {"any": pa.nulls(len(batch))}))
            try:
                stays = pa.RecordBatchReader.from_stream(self._db.sql(self._query)).read_all()
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                raise ConfigError(
                    f"the condition {self._where.text!r} fails: {describe_error(error)}",
                    "Compare each column with a value of its type.",
                ) from None
            batch = batch.filter(stays.column(0).combine_chunks())
        return batch.select(range(len(self.schema))) if len(self.read) > len(self.schema) else batch

    @cached_property
    def _query(self) -> str:
        assert self._where

        def alias(name: str) -> str:
            return f"c{self._tested.names.index(find_column(self._tested, name).name)}"

        return f"SELECT {self._where.render('duckdb', alias, lambda path: False)} FROM batch"

    @cached_property
    def _db(self) -> DuckDBPyConnection:
        import duckdb

        db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        return db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
