"""Change sets as Spark DataFrames, and tables as Spark streams. docs/spark.md is the guide."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

from tablewatch._changes.change_set import ChangeSet, as_names, check_readable
from tablewatch._install import install_advice
from tablewatch._model.errors import ChangeSetError, ConfigError, PluginError
from tablewatch._plugins.registry import Plugins, default_plugins
from tablewatch._tables.table import Table

try:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType
except ImportError as error:
    raise PluginError(f"Spark needs {error.name}", install_advice("tablewatch[spark]")) from None

from tablewatch._changes.reading import Wanted, plan_changes
from tablewatch._changes.spread.job import SHUFFLED, Job
from tablewatch._changes.spread.spark_types import for_spark, spark_schema
from tablewatch._changes.spread.stream import Stream, stream_advice
from tablewatch._changes.spread.tasks import with_shuffle

__all__ = ["map_changes", "read_changes", "register"]

_Batches = Iterator[pa.RecordBatch]
_OPTIONS = ["table", "key", "fromVersion", "maxCommitsPerTrigger", "format"]
_PREFIXES = ("storage.", "option.")


def read_changes(
    spark: SparkSession,
    change_set: ChangeSet,
    key: str | Sequence[str] = (),
    *,
    per_commit: bool = False,
    columns: str | Sequence[str] | None = None,
    where: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    plugins: Plugins | None = None,
) -> DataFrame:
    """The rows of `ChangeSet.read`, in no order. It is planned now, and read by executors."""
    job, tasks = _plan(
        change_set, key, per_commit, columns, where, storage_options, options, plugins
    )
    return _frame(spark, job, tasks, partial(for_spark, url=job.url), _struct(job.schema))


def map_changes(
    spark: SparkSession,
    change_set: ChangeSet,
    function: Callable[[_Batches], Iterable[pa.RecordBatch]],
    schema: StructType | str,
    **arguments: Any,
) -> DataFrame:
    """Like `read_changes(...).mapInArrow(function, schema)`, but in the table's own Arrow types."""
    return _frame(spark, *_plan(change_set, **arguments), function, schema)


def register(spark: SparkSession, *, plugins: Plugins | None = None) -> None:
    """Let this session's `readStream` take the format `tablewatch`."""
    spark.dataSource.register(type("Tablewatch", (_Source,), {"plugins": _travelling(plugins)}))


def _plan(
    changes: ChangeSet,
    key: str | Sequence[str] = (),
    per_commit: bool = False,
    columns: str | Sequence[str] | None = None,
    where: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    plugins: Plugins | None = None,
) -> tuple[Job, tuple[list[bytes], list[bytes]]]:
    if not isinstance(changes, ChangeSet):
        raise ConfigError(
            f"a {type(changes).__name__} is not a change set",
            "Make one with `ChangeSet.between` or `ChangeSet.from_event`.",
        )
    check_readable(changes, where)
    wanted = Wanted(
        as_names(key), per_commit, None if columns is None else as_names(columns), where
    )
    open_table = partial(
        Table,
        changes.table,
        format=changes.format,
        storage_options=storage_options,
        options=options,
        plugins=_travelling(plugins),
    )
    with open_table() as table:
        own, schema, parts = plan_changes(changes, table, wanted)
    return Job(open_table, table.url, wanted, own, schema), with_shuffle(parts)


def _frame(
    spark: SparkSession,
    job: Job,
    tasks: tuple[list[bytes], list[bytes]],
    function: Callable[[_Batches], Iterable[pa.RecordBatch]],
    schema: StructType | str,
) -> DataFrame:
    (final, shuffled), frames = tasks, []
    if final:
        frames.append(
            _spread(spark, final).mapInArrow(lambda own: function(job.read(_tasks(own))), schema)
        )
    if shuffled:
        frames.append(
            _spread(spark, shuffled)
            .mapInArrow(lambda own: job.scatter(_tasks(own)), _struct(SHUFFLED))
            .repartition("part", "bucket")
            .sortWithinPartitions("part", "bucket", "plan")
            .mapInArrow(lambda own: function(job.gather(own)), schema)
        )
    if not frames:
        return spark.range(0).mapInArrow(lambda _: iter(()), schema)
    return reduce(lambda left, right: left.union(right), frames)


def _spread(spark: SparkSession, tasks: list[bytes]) -> DataFrame:
    """One partition for each task. In a closure, every task would be sent all the others too."""
    numbered = spark.createDataFrame(pa.table({"id": range(len(tasks)), "task": tasks}))
    slots = spark.range(len(tasks), numPartitions=len(tasks))
    return slots.join(numbered.hint("broadcast"), "id").select("task")


def _tasks(batches: Iterable[pa.RecordBatch]) -> list[bytes]:
    return [task for batch in batches for task in batch.column(0).to_pylist()]


def _struct(schema: pa.Schema) -> StructType:
    return from_arrow_schema(spark_schema(schema), prefer_timestamp_ntz=True)


def _travelling(plugins: Plugins | None) -> Plugins | None:
    """Executors load the plugins that they have installed, which may be fewer than the driver's."""
    return None if plugins is default_plugins() else plugins


class _Source(DataSource):  # type: ignore[misc]
    plugins: ClassVar[Plugins | None] = None

    @classmethod
    def name(cls) -> str:
        return "tablewatch"

    def schema(self) -> StructType:
        stream = self._stream()
        try:
            return _struct(stream.schema())
        finally:
            stream.close()

    def reader(self, schema: StructType) -> Any:
        raise ConfigError(
            "the format tablewatch is a stream", "Use `spark.readStream`, or `read_changes`."
        )

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _StreamReader(self._stream, schema)

    def _stream(self) -> Stream:
        given = {name.lower(): value for name, value in self.options.items()}
        for name in given.keys() - {"path", *map(str.lower, _OPTIONS)}:
            if not name.startswith(_PREFIXES):
                known = ", ".join([*_OPTIONS, *(f"{prefix}NAME" for prefix in _PREFIXES)])
                raise ConfigError(f"there is no option {name}", f"Use one of: {known}.")
        if ("table" in given) == ("path" in given):
            raise ConfigError("a stream reads one table", 'Name it once: `.option("table", URL)`.')
        limit = given.get("maxcommitspertrigger")
        if limit is not None and not (limit.isdecimal() and int(limit)):
            raise ConfigError(f"maxCommitsPerTrigger is {limit!r}", "Give a number of 1 or more.")
        storage_options, options = (
            {name.removeprefix(each): given[name] for name in given if name.startswith(each)}
            for each in _PREFIXES
        )
        opener = partial(Table, storage_options=storage_options, plugins=self.plugins)
        # By its URL, since an executor has another working folder.
        table = opener(given.get("table", given.get("path", "")), options=options)
        return Stream(
            partial(opener, table.url, format=given.get("format"), options=table.options),
            [name.strip() for name in given["key"].split(",")] if "key" in given else [],
            given.get("fromversion"),
            limit and int(limit),
        )


class _StreamReader(DataSourceStreamReader):  # type: ignore[misc]
    def __init__(self, open_stream: Callable[[], Stream], schema: StructType) -> None:
        self._open_stream, self._schema = open_stream, schema

    @cached_property
    def _stream(self) -> Stream:
        # Opened late, since a reader is also pickled for the executors.
        return self._open_stream()

    def initialOffset(self) -> dict[str, Any]:
        return self._stream.first_offset()

    def latestOffset(self) -> dict[str, Any]:
        return self._stream.next_offset()

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> list[InputPartition]:
        if not (work := self._stream.tasks(start, end)):
            return []
        job, tasks = work
        if (found := _struct(job.schema)) != self._schema:
            raise ChangeSetError(
                f"its columns changed, and are now {found.simpleString()}",
                "Nothing is lost. Load the stream anew, and start it with the same checkpoint.",
                job.url,
            )
        return [InputPartition((job, task)) for task in tasks]

    def read(self, partition: InputPartition) -> _Batches:
        job, task = partition.value
        with stream_advice():
            yield from for_spark(job.read([task]), job.url)

    def stop(self) -> None:
        self._stream.close()
