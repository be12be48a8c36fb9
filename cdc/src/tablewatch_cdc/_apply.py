"""`apply`: opens the source, the target and the engine, and tries until no other run is first."""

from __future__ import annotations

import os
import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from tablewatch import ConfigError, Table, TableNotFoundError, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch.targets import CommitConflictError
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.groups import Csv, Dumps, Shape, Validity, flattened
from tablewatch_cdc._model.options import Lateness, Names, Options, plain
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._target.address import is_landing, target_format

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from tablewatch_cdc._engines.base import Engine
    from tablewatch_cdc._sources.base import Source
    from tablewatch_cdc._target.stored import StoredTable

_ATTEMPTS = 30


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def apply(
    source: str | os.PathLike[str] | Table | DataFrame | ArrowStream | BinaryIO,
    target: str | os.PathLike[str] | Table,
    *,
    keys: Names | None = None,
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
    seed: str | os.PathLike[str] | Table | None = None,
    shape: Shape | Mapping[str, Any] | None = None,
    csv: Csv | Mapping[str, Any] | None = None,
    dumps: Dumps | Mapping[str, Any] | None = None,
    validity: Validity | Mapping[str, Any] | None = None,
    target_format: str | None = None,
    engine: str | SparkSession = "duckdb",
    storage_options: Mapping[str, Any] | None = None,
) -> Summary:
    """Apply what is new in the source to an SCD table, which is created on first use.

    The options are the flags of `tablewatch apply`, which `--help` describes. `keys`, `columns`
    and `except_columns` are `--key`, `--column` and `--except`. Without `keys`, the target's
    stored options apply, amended by those arguments that are not at their defaults.

    :param source: A table; a file, folder or glob of Parquet, JSON lines or CSV; `-` for standard
        input; an Arrow stream (pyarrow, Polars, pandas, DuckDB); or a Spark DataFrame.
    :param target_format: For a new target in a folder: `delta`, the default, `iceberg`, or a
        plugin's.
    :param engine: `duckdb`, `spark`, or a SparkSession.
    :param storage_options: As for `Table`, for a source, seed or target that is given by name.
    """
    arguments = dict(locals())
    given = arguments | flattened(arguments) | {"scd": None if scd == 1 else scd}
    with ExitStack() as stack:

        def opened(table: Any) -> Any:
            if not isinstance(table, str | os.PathLike):
                return table
            return stack.enter_context(Table(table, storage_options=storage_options))

        given["seed"] = opened(seed)
        origin = sys.stdin.buffer if isinstance(source, str) and source == "-" else opened(source)
        return Applier(origin, opened(target), given, target_format, engine).run()


class Applier:
    """One source and one target, for as many runs as `--follow` makes.

    `given` has the options by name, with None for the default, and the seed as a `Table`. Its
    `format` is that of `--format`.
    """

    def __init__(
        self, origin: Any, target: Table, given: dict[str, Any], format: str | None, engine: Any
    ) -> None:
        self._seed: Table | None = given.get("seed")
        if not isinstance(self._seed, Table | None):
            raise ConfigError(f"a {type(self._seed).__name__} is not a seed", "Give a path or URL.")
        self._given = plain(given | {"seed": self._seed and self._seed.url})
        if "keys" in self._given:
            Options.parse(self._given)  # Wrong usage is refused before anything is read.
        if isinstance(origin, Table):
            if origin.url == target.url:
                raise ConfigError("the source is the target", "Name another target.", target.url)
        elif hasattr(type(origin), "sparkSession") and isinstance(engine, str):
            engine = origin.sparkSession
        self._origin, self._target = origin, target
        self._format, self._engine, self._source_format = format, engine, given.get("format")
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
        from tablewatch_cdc._sources.opening import open_source, rereadable
        from tablewatch_cdc._target.stored import StoredTable

        target = self._target
        with _errors(target.url):
            # Not a mistake of usage: `--follow` waits for the table to be made.
            if self._source_format and is_landing(self._origin):
                raise TableNotFoundError(
                    f"this is not a table of the format {self._source_format}",
                    "Check the path, or leave --format out to apply its files.",
                    self._origin.url,
                )
            format, start = target_format(target, self._format), _starter(self._engine)
            writer = target.plugins.part("target_writer", format).open(target)
            summary = Summary(target=target.url, format=format)
            origin, source, opened_with = rereadable(self._origin), None, None
            for attempt in range(_ATTEMPTS):
                try:
                    stored = StoredTable(writer, is_auxiliary=False)
                    options = self._options(stored, start)
                    if source is None or options.text != opened_with:
                        source = open_source(origin, options, writer, target)
                        opened_with = options.text
                    with self._seed_of(options) as seed:
                        Pipeline(writer, options, start, summary).run(stored, source, seed)
                except CommitConflictError:
                    time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
                else:
                    self._applied = source
                    self._given.pop("resync", None)
                    return summary
            raise ApplyError(
                f"other writers committed first {_ATTEMPTS} times in a row",
                "Nothing is lost; run again.",
            )

    def _seed_of(self, options: Options) -> AbstractContextManager[Table | None]:
        if self._seed or not options.seed:
            return nullcontext(self._seed)
        # The run that made the target may have died before the seed was in.
        return Table(options.seed, storage_options=self._target.storage_options)

    def _options(self, target: StoredTable, start: Callable[[], Engine]) -> Options:
        from tablewatch_cdc._model.recall import recall
        from tablewatch_cdc._target.first_release import check_unstored

        source = self._origin.url if isinstance(self._origin, Table) else ""
        if "keys" not in self._given and target.state and not target.state.choices.usages:
            check_unstored(target, self._given, start, self._target.url)
        return recall(self._given, target.state, source)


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
