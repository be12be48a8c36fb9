"""`apply`: opens the source, the target and the engine, and tries until no other run is first."""

from __future__ import annotations

import logging
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from tablewatch import ChangeSetError, ConfigError, Table, TableNotFoundError, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch.targets import CommitConflictError
from tablewatch_cdc._model.conditions import Condition
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Lateness, Names, Options, parse_lateness, parse_names
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._target.address import is_file, is_free

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from tablewatch_cdc._engines.base import Engine
    from tablewatch_cdc._model.state import TargetState
    from tablewatch_cdc._sources.base import Rows

log = logging.getLogger("tablewatch")

_ATTEMPTS = 30
_DEFAULT_FORMAT = "delta"


def apply(
    source: str | os.PathLike[str] | Table | DataFrame,
    target: str | os.PathLike[str] | Table,
    *,
    keys: Names,
    scd: int = 1,
    sequence_by: Names = (),
    delete_when: str | None = None,
    truncate_when: str | None = None,
    columns: Names | None = None,
    except_columns: Names = (),
    track: Names | None = None,
    track_except: Names = (),
    ignore_null_updates: bool = False,
    max_lateness: Lateness | None = None,
    resync: bool = False,
    target_format: str | None = None,
    engine: str | SparkSession = "duckdb",
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Apply what is new in the source to an SCD table, which is created on first use.

    :param source: A table, a Parquet or JSON-lines file, or a Spark DataFrame.
    :param keys: The columns that identify a row.
    :param scd: 1 keeps each key's latest row; 2 keeps its history.
    :param sequence_by: The columns that order a feed's records. Without any, the source is a
        table whose own commits are the history.
    :param delete_when: A SQL condition under which a record deletes its key.
    :param truncate_when: A SQL condition under which a record deletes every key (SCD1).
    :param columns: The only columns to keep, besides the keys.
    :param except_columns: Columns to leave out.
    :param track: The only columns whose changes open a new row (SCD2).
    :param track_except: Columns whose changes do not.
    :param ignore_null_updates: A null in an update leaves the old value.
    :param max_lateness: Reject changes this far below the highest sequence of earlier runs: a
        number, or a duration for a sequence of times. It bounds the auxiliary table.
    :param resync: Read the whole source table, and compare it with the target.
    :param target_format: For a new target in a folder: `delta`, the default, or `iceberg`.
    :param engine: `duckdb`, `spark`, or a SparkSession.
    :param storage_options: As for `Table`, for a source or target that is given by name.
    """
    options = Options(
        keys=parse_names(keys),
        scd=scd,
        sequence_by=parse_names(sequence_by),
        delete_when=None if delete_when is None else Condition(delete_when),
        truncate_when=None if truncate_when is None else Condition(truncate_when),
        columns=None if columns is None else parse_names(columns),
        except_columns=parse_names(except_columns),
        track=None if track is None else parse_names(track),
        track_except=parse_names(track_except),
        ignore_null_updates=ignore_null_updates,
        max_lateness=parse_lateness(max_lateness),
        resync=resync,
    )
    with ExitStack() as stack:

        def opened(table: Any) -> Any:
            if not isinstance(table, str | os.PathLike):
                return table
            return stack.enter_context(Table(table, storage_options=storage_options))

        origin, table = opened(source), opened(target)
        if isinstance(origin, Table):
            if origin.url == table.url:
                raise ConfigError("the source is the target", "Name another target.", table.url)
        elif not hasattr(origin, "sparkSession"):
            raise ConfigError(f"a {type(origin).__name__} is not a source", "Give a path or URL.")
        elif isinstance(engine, str):
            engine = origin.sparkSession
        with _errors(table.url):
            return _apply(origin, table, _target_format(table, target_format), options, engine)


def _apply(source: Any, table: Table, format: str, options: Options, engine: Any) -> Summary:
    from tablewatch_cdc._run import Run

    start = _starter(engine)
    writer = table.plugins.part("target_writer", format).open(table)
    summary = Summary(target=table.url, format=format)
    whole = options.resync
    for attempt in range(_ATTEMPTS):
        try:
            run = Run(writer, options, start, summary)
            if rows := _read(source, options, run.state, whole):
                run.apply(rows)
        except CommitConflictError:
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
        except ChangeSetError as error:
            if whole:
                raise
            log.warning("%s: reading the whole table, since %s", source.url, error.problem)
            whole = True
        else:
            return summary
    raise ApplyError(
        f"other writers committed first {_ATTEMPTS} times in a row", "Nothing is lost; run again."
    )


def _read(source: Any, options: Options, state: TargetState | None, whole: bool) -> Rows | None:
    if isinstance(source, Table) and not is_file(source):
        from tablewatch_cdc._sources.tables import read_table

        return read_table(source, options, state, whole)
    if not options.sequence_by:
        raise ConfigError(
            "only a table has commits to order its changes by",
            "Name the column that orders the records with --sequence-by.",
        )
    if isinstance(source, Table):
        from tablewatch_cdc._sources.files import read_file

        return read_file(source, options, state)
    from tablewatch_cdc._engines.spark import FrameRows

    return FrameRows(source, options)


def _starter(engine: Any) -> Callable[[], Engine]:
    if engine == "duckdb":
        from tablewatch_cdc._engines.duckdb import DuckDBEngine

        return DuckDBEngine
    if engine != "spark" and not hasattr(engine, "createDataFrame"):
        raise ConfigError(f"the engine is {engine!r}", "Use duckdb, spark or a SparkSession.")
    from tablewatch_cdc._engines.spark import SparkEngine

    return lambda: SparkEngine(None if engine == "spark" else engine)


def _target_format(table: Table, given: str | None) -> str:
    # Looked at first, so that a table which another run creates meanwhile is found below.
    free = is_free(table)
    try:
        found = table.format
    except TableNotFoundError:
        if not free:
            raise ApplyError(
                "the target exists and is not a table", "Name a new or empty folder."
            ) from None
        return (given or _DEFAULT_FORMAT).lower()
    if given and given.lower() != found:
        raise ConfigError(f"the target is a {found} table", "Leave --target-format out.")
    return found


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
