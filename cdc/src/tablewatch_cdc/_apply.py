"""`apply`: opens the source, the target and the engine, and tries until no other run is first."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch.targets import CommitConflictError
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.groups import Csv, Dumps, Shape, Validity, flattened
from tablewatch_cdc._model.options import Lateness, Names, Options
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._target.address import target_format

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from tablewatch_cdc._engines.base import Engine
    from tablewatch_cdc._sources.base import Source

_ATTEMPTS = 30


def apply(
    source: str | os.PathLike[str] | Table | DataFrame,
    target: str | os.PathLike[str] | Table,
    *,
    keys: Names,
    scd: int = 1,
    sequence_by: Names = (),
    sequence_as: str | None = None,
    delete_when: str | None = None,
    truncate_when: str | None = None,
    columns: Names | None = None,
    except_columns: Names = (),
    track: Names | None = None,
    track_except: Names = (),
    ignore_null_updates: bool = False,
    max_lateness: Lateness | None = None,
    resync: bool = False,
    partition_by: Names = (),
    merge_on_read: bool = False,
    feed: str | None = None,
    tiebreak: Names = (),
    from_version: str | int | None = None,
    shape: Shape | None = None,
    csv: Csv | None = None,
    dumps: Dumps | None = None,
    validity: Validity | None = None,
    target_format: str | None = None,
    engine: str | SparkSession = "duckdb",
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Apply what is new in the source to an SCD table, which is created on first use.

    The options are the flags of `tablewatch apply`, which `--help` describes. `keys`, `columns`
    and `except_columns` are `--key`, `--column` and `--except`.

    :param source: A table, a Parquet or JSON-lines file, or a Spark DataFrame.
    :param target_format: For a new target in a folder: `delta`, the default, `iceberg`, or a
        plugin's.
    :param engine: `duckdb`, `spark`, or a SparkSession.
    :param storage_options: As for `Table`, for a source or target that is given by name.
    """
    options = Options.parse(locals() | flattened(shape, csv, dumps, validity))
    with ExitStack() as stack:

        def opened(table: Any) -> Any:
            if not isinstance(table, str | os.PathLike):
                return table
            return stack.enter_context(Table(table, storage_options=storage_options))

        return Applier(opened(source), opened(target), options, target_format, engine).run()


class Applier:
    """One source and one target, for as many runs as `--follow` makes."""

    def __init__(
        self, origin: Any, target: Table, options: Options, format: str | None, engine: Any
    ) -> None:
        if isinstance(origin, Table):
            if origin.url == target.url:
                raise ConfigError("the source is the target", "Name another target.", target.url)
        elif not hasattr(origin, "sparkSession"):
            raise ConfigError(f"a {type(origin).__name__} is not a source", "Give a path or URL.")
        elif isinstance(engine, str):
            engine = origin.sparkSession
        self._origin, self._target, self._options = origin, target, options
        self._format, self._engine = format, engine
        #: The source, if the last run applied all of it.
        self._applied: Source | None = None

    def is_idle(self) -> bool:
        """Whether a run would find nothing new, judging by one look at the source alone."""
        source, self._applied = self._applied, None
        if source and source.is_idle():
            self._applied = source
        return bool(self._applied)

    def run(self) -> Summary:
        from tablewatch_cdc._pipeline import Pipeline
        from tablewatch_cdc._sources.opening import open_source

        target, options = self._target, self._options
        with _errors(target.url):
            format, start = target_format(target, self._format), _starter(self._engine)
            writer = target.plugins.part("target_writer", format).open(target)
            summary = Summary(target=target.url, format=format)
            source = open_source(self._origin, options)
            for attempt in range(_ATTEMPTS):
                try:
                    Pipeline(writer, options, start, summary).run(source)
                except CommitConflictError:
                    time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
                else:
                    self._applied, self._options = source, replace(options, resync=False)
                    return summary
            raise ApplyError(
                f"other writers committed first {_ATTEMPTS} times in a row",
                "Nothing is lost; run again.",
            )


def _starter(engine: Any) -> Callable[[], Engine]:
    if engine == "duckdb":
        from tablewatch_cdc._engines.duckdb import DuckDBEngine

        return DuckDBEngine
    if engine != "spark" and not hasattr(engine, "createDataFrame"):
        raise ConfigError(f"the engine is {engine!r}", "Use duckdb, spark or a SparkSession.")
    from tablewatch_cdc._engines.spark import SparkEngine

    return lambda: SparkEngine(None if engine == "spark" else engine)


@contextmanager
def _errors(target: str) -> Iterator[None]:
    try:
        yield
    except TablewatchError as error:
        error.table = error.table or target
        raise
    except Exception as error:
        # The cause is cut off because its text has not been redacted.
        raise ApplyError(
            f"the changes cannot be applied: {describe_error(error)}",
            "Nothing is lost; run again once that is fixed.",
            target,
        ).with_traceback(error.__traceback__) from None
