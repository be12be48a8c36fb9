"""Spark as the engine. It needs no format's jars: executors read and write the Parquet files."""

from __future__ import annotations

import functools
import logging
import os
import pickle
import re
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from tablewatch import ChangeSet, PluginError, TablewatchError
from tablewatch.plugin import describe_error, install_advice
from tablewatch.targets import NewFile
from tablewatch_cdc._engines.base import (
    FILE,
    FILE_ROWS,
    HOME,
    ROW,
    Bin,
    Engine,
    Open,
    Produce,
    RowsOf,
    Transform,
    chunks,
)
from tablewatch_cdc._engines.spark_dialect import SparkDialect
from tablewatch_cdc._engines.spark_tasks import FAILURE, RANK, Work, produce_all, run, transform_all
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.errors import ApplyError

try:
    from py4j.protocol import Py4JJavaError
    from pyspark import cloudpickle
    from pyspark.sql import DataFrame, SparkSession, functions
    from pyspark.sql.pandas.types import to_arrow_schema

    from tablewatch.spark import map_changes
    from tablewatch_cdc._engines.spark_frames import arrow_type, without_collations
except ImportError as error:
    raise PluginError(
        f"Spark needs {error.name}", install_advice("tablewatch-cdc[spark]")
    ) from None

log = logging.getLogger("tablewatch")

_KEY, _VALUE = "__tw_key", "__tw_value"
# Each task takes time to start, so very many producers share them.
_TASKS = 200
_ON_DRIVER = "The driver reads the source, since an executor could not: %s"
_SCHEME = "^([a-z0-9]+:)?/*"
# In force for one batch. Each could otherwise change what the rules mean or what the files hold.
_SETTINGS = {
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    # A checkpoint keeps constraints on columns that it lacks, and a UNION over it then fails.
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.fieldId.write.enabled": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
}


@contextmanager
def _java_causes() -> Iterator[None]:
    """The first line of py4j's error, which is all that is shown, names only the call."""
    try:
        yield
    except Py4JJavaError as error:
        cause = error.java_exception
        while deeper := cause.getCause():
            cause = deeper
        raise RuntimeError(f"Spark failed with {cause.toString()}") from error


class SparkEngine(Engine):
    dialect = SparkDialect()
    has_workers = True

    def __init__(self, session: SparkSession | None) -> None:
        self._spark = session or _default_session()
        self._views: list[str] = []
        conf = self._spark.conf
        differing = [name for name, value in _SETTINGS.items() if conf.get(name) != value]
        self._settings = {name: conf.get(name, None) for name in differing}
        for name in differing:
            conf.set(name, _SETTINGS[name])

    @_java_causes()
    def scan(
        self, locations: Sequence[str], schema: pa.Schema, open: Open, numbers: Sequence[int] = ()
    ) -> Relation:
        # The option keeps a folder such as `day=1` from being taken for a column.
        reader = self._spark.read.schema(self._columns(schema)).option("recursiveFileLookup", True)
        frame = reader.parquet(*map(_pattern, locations))
        if not numbers:
            return self._name(frame)
        by_path = dict(zip((re.sub(_SCHEME, "", each) for each in locations), numbers, strict=True))
        paths = [re.sub(_SCHEME, "", url) for url in frame.inputFiles()]
        known = self._lookup("string", {path: by_path[unquote(path)] for path in paths})
        metadata = frame.metadataColumn("_metadata")
        path = functions.regexp_replace(metadata.getField("file_path"), _SCHEME, "")
        frame = frame.withColumns({_KEY: path, ROW: metadata.getField("row_index")})
        number = f"coalesce({_VALUE}, raise_error({_KEY}))"
        frame = frame.join(known, _KEY, "left").withColumn(FILE, functions.expr(number))
        return self._name(frame.selectExpr(*map(self.dialect.quote, schema.names), FILE, ROW))

    @_java_causes()
    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        columns = self._columns(schema)
        frames = [
            self._spark.createDataFrame(chunk, columns).localCheckpoint()
            for chunk in chunks(batches)
        ]
        if not frames:
            return self.empty(schema)
        return self._name(functools.reduce(lambda left, right: left.union(right), frames))

    def load_all(self, producers: Sequence[Produce], schema: pa.Schema) -> Relation:
        if not producers:
            return self.empty(schema)
        try:
            tasks = self._spark.range(len(producers), numPartitions=min(len(producers), _TASKS))
            work = functools.partial(produce_all, [cloudpickle.dumps(each) for each in producers])
            frame, failure = self._map(tasks.mapInArrow, work, schema, rebalance=True)
        except Exception as error:
            reason = describe_error(error)
        else:
            if not failure:
                return self._name(frame)
            number, reason = failure
            # If the input is at fault and not the executor, this raises the error as it was.
            deque(producers[number](), maxlen=0)
        log.warning(_ON_DRIVER, reason)
        return super().load_all(producers, schema)

    def load_changes(
        self, changes: ChangeSet, arguments: Mapping[str, Any], to: Transform, schema: pa.Schema
    ) -> Relation | None:
        read = functools.partial(map_changes, self._spark, changes, **arguments)
        try:
            work = functools.partial(transform_all, to, None)
            frame, failure = self._map(read, work, schema, rebalance=True)
        except TablewatchError:
            raise
        except Exception as error:
            failure = error
        if isinstance(failure, ApplyError):
            raise failure
        if failure:
            # The driver may have access that executors lack, or other files to fall back on.
            log.warning(_ON_DRIVER, describe_error(failure))
            return None
        return self._name(frame)

    def transform(self, query: Relation, function: Transform, schema: pa.Schema) -> Relation:
        rows = self._frame(query)
        # Under other names, since mapInArrow takes a dot in one for a path.
        numbered = rows.toDF(*(f"c{number}" for number in range(len(rows.columns))))
        work = functools.partial(transform_all, function, rows.columns)
        frame, failure = self._map(numbered.mapInArrow, work, schema)
        if failure:
            raise failure
        return self._name(frame)

    def view(self, query: Relation) -> Relation:
        return self._name(self._frame(query))

    @_java_causes()
    def keep(self, query: Relation) -> Relation:
        # Unlike a cache, it is never computed twice, and it keeps later plans short.
        return self._name(self._frame(query).localCheckpoint())

    @_java_causes()
    def fetch(self, query: Relation) -> pa.Table:
        # Run first, because toArrow never returns if its own job fails.
        return self._frame(query).localCheckpoint().toArrow()

    @_java_causes()
    def write(
        self, bins: Sequence[Bin], rows_of: RowsOf, schema: pa.Schema, folder: str, open: Open
    ) -> list[list[NewFile]]:
        folder, quote = f"{folder}/{uuid.uuid4().hex}", self.dialect.quote
        # It names the folders too, and VACUUM passes over those that start with an underscore.
        bin_column = f"bin{uuid.uuid4().hex[:8]}"
        numbers = {home: index for index, bin in enumerate(bins) for home in bin.homes}
        frame = self._frame(rows_of(list(numbers))).withColumnRenamed(HOME, _KEY)
        frame = frame.join(self._lookup("long", numbers), _KEY).withColumnRenamed(
            _VALUE, bin_column
        )
        order = [bin_column, *dict.fromkeys(quote(name) for bin in bins for name in bin.order_by)]
        if any(bin.files > 1 for bin in bins) and order[1:]:
            frame = frame.repartitionByRange(sum(bin.files for bin in bins), *order)
        elif len(bins) > 1 or bins[0].file_rows:
            frame = frame.repartition(len(bins), bin_column)
        types = self._spark.createDataFrame([], self._columns(schema)).schema
        columns = [
            functions.col(quote(field.name))
            .cast(field.dataType)
            .alias(field.name, metadata=field.metadata)
            for field in _with_ids(types, pa.struct(schema))
        ]
        writer = frame.sortWithinPartitions(*order).select(*columns, bin_column).write
        if any(bin.file_rows for bin in bins):
            writer = writer.option("maxRecordsPerFile", FILE_ROWS * 5 // 4)
        writer.partitionBy(bin_column).parquet(_url(folder))
        written: list[list[NewFile]] = [[] for _ in bins]
        reader = self._spark.read.schema(self._columns(schema)).option("recursiveFileLookup", True)
        for url in reader.parquet(_pattern(folder)).inputFiles():
            *_, part, name = map(unquote, url.split("/"))
            written[int(part.partition("=")[2])].append(_describe(f"{folder}/{part}/{name}", open))
        return written

    def close(self) -> None:
        for view in self._views:
            self._spark.catalog.dropTempView(view)
        for name, value in self._settings.items():
            if value is None:
                self._spark.conf.unset(name)
            else:
                self._spark.conf.set(name, value)

    def name(self, frame: DataFrame) -> Relation:
        """Take in a user's frame."""
        return self._name(without_collations(frame))

    def _name(self, frame: DataFrame) -> Relation:
        self._views.append(f"__tw_{uuid.uuid4().hex}")
        frame.createTempView(self._views[-1])
        return Relation(self._views[-1])

    @_java_causes()
    def _map(
        self,
        map_in_arrow: Callable[..., DataFrame],
        work: Work,
        schema: pa.Schema,
        rebalance: bool = False,
    ) -> tuple[DataFrame, Any]:
        """Run work on the executors, and give its rows and its first failure, if any."""
        columns = self._spark.createDataFrame([], self._columns(schema)).schema
        columns = columns.add(FAILURE, "binary").add(RANK, "long")
        frame = map_in_arrow(functools.partial(run, work, to_arrow_schema(columns)), columns)
        frame = (frame.hint("rebalance") if rebalance else frame).localCheckpoint()
        failed = frame.select(RANK, FAILURE).dropna().orderBy(RANK).first()
        return frame.drop(FAILURE, RANK), failed and pickle.loads(failed[FAILURE])

    def _frame(self, query: Relation) -> DataFrame:
        return self._spark.sql(f"SELECT * FROM {query}")

    def _lookup(self, type: str, numbers: Mapping[Any, int]) -> DataFrame:
        rows = pa.table({_KEY: list(numbers), _VALUE: list(numbers.values())})
        return self._spark.createDataFrame(rows, f"{_KEY} {type}, {_VALUE} long").hint("broadcast")

    def _columns(self, schema: pa.Schema) -> str:
        sql = self.dialect
        return ", ".join(f"{sql.quote(field.name)} {sql.type(field.type)}" for field in schema)


def _with_ids(type: Any, numbered: pa.DataType) -> Any:
    """Give Spark's type the field ids of Arrow's. Spark has none for a list's or map's parts."""
    if types.is_struct(numbered):
        for field, other in zip(type, numbered, strict=True):
            if other.metadata:
                field.metadata = {"parquet.field.id": int(other.metadata[b"PARQUET:field_id"])}
            _with_ids(field.dataType, other.type)
    return type


def _describe(location: str, open: Open) -> NewFile:
    with open(location, "rb") as file:
        return NewFile(location, file.seek(0, os.SEEK_END), pq.read_metadata(file))


def frame_schema(frame: DataFrame) -> pa.Schema:
    return pa.schema(arrow_type(frame.schema))


def _default_session() -> SparkSession:
    if session := SparkSession.getActiveSession():
        return session
    builder = SparkSession.builder.appName("tablewatch apply")
    configured = {"PYSPARK_GATEWAY_PORT", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"}
    if not (configured | {"SPARK_REMOTE"}) & os.environ.keys():
        # With no settings Spark runs on this machine, and has no reason to listen to others.
        local = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
        quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
        builder = builder.config(map=local | quiet)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return builder.getOrCreate()


def _url(location: str) -> str:
    """The location as Hadoop spells it."""
    if "://" not in location:
        return f"file://{location}"
    return re.sub("^s3://", "s3a://", location)


def _pattern(location: str) -> str:
    """Spark takes a path that it is to read for a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", _url(location))
