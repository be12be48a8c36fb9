"""Spark as the engine. It needs no format's jars: executors read and write the Parquet files."""

from __future__ import annotations

import functools
import logging
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import types

from tablewatch import PluginError
from tablewatch.plugin import describe_error, install_advice
from tablewatch_cdc._engines.base import FILE, Engine, Open, Produce, chunks
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation

try:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.pandas.types import to_arrow_schema
except ImportError as error:
    raise PluginError(
        f"Spark needs {error.name}", install_advice("tablewatch-cdc[spark]")
    ) from None

log = logging.getLogger("tablewatch")

_FAILURE = "__tw_failure"
# In force for one batch. Each could otherwise change what the rules mean or what the files hold.
_SETTINGS = {
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
}


class _SparkDialect(Dialect):
    name = "spark"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def struct(self, fields: Iterable[tuple[str, str]]) -> str:
        return f"named_struct({', '.join(f'{self.text(name)}, {value}' for name, value in fields)})"

    def each(self, items: str, variable: str, body: str) -> str:
        return f"transform({items}, {variable} -> {body})"

    def last_value(self, value: str, window: str) -> str:
        return f"last_value({value}) IGNORE NULLS OVER ({window})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_like({text}, {self.text(pattern)})"

    def replace(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {self.text(pattern)}, {self.text(replacement)})"

    def concatenate(self, texts: str) -> str:
        return f"array_join({texts}, '')"

    def greatest(self, items: str) -> str:
        return f"array_max({items})"

    def parse_microseconds(self, text: str) -> str:
        return f"unix_micros(TRY_CAST({text} AS TIMESTAMP_LTZ))"

    def days(self, date: str) -> str:
        return f"CAST(unix_date({date}) AS BIGINT)"

    def moment(self, number: str, type: pa.DataType) -> str:
        if types.is_date(type):
            return f"date_from_unix_date(CAST({number} AS INT))"
        return f"CAST(timestamp_micros({number}) AS {self.type(type)})"

    def own_type(self, type: pa.DataType) -> str:
        if types.is_timestamp(type):
            return "TIMESTAMP_LTZ" if type.tz else "TIMESTAMP_NTZ"
        if types.is_map(type):
            return f"MAP<{self.type(type.key_type)}, {self.type(type.item_type)}>"
        if types.is_list(type):
            return f"ARRAY<{self.type(type.value_type)}>"
        return f"STRUCT<{', '.join(f'{self.quote(f.name)}: {self.type(f.type)}' for f in type)}>"


class SparkEngine(Engine):
    dialect = _SparkDialect()

    def __init__(self, session: SparkSession | None) -> None:
        self._spark = session or _default_session()
        self._views: list[str] = []
        conf = self._spark.conf
        differing = [name for name, value in _SETTINGS.items() if conf.get(name) != value]
        self._settings = {name: conf.get(name, None) for name in differing}
        for name in differing:
            conf.set(name, _SETTINGS[name])

    def scan(self, locations: Sequence[str], schema: pa.Schema, open: Open) -> Relation:
        if not locations:
            return self.empty(schema)
        paths = [_pattern(each) for each in locations]
        # The option keeps a folder such as `day=1` from being taken for a column.
        reader = self._spark.read.schema(self._columns(schema)).option("recursiveFileLookup", True)
        frame = reader.parquet(*paths)
        file = frame.metadataColumn("_metadata").getField("file_name")
        return self.name(frame.withColumn(FILE, file))

    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        columns = self._columns(schema)
        frames = [
            self._spark.createDataFrame(chunk, columns).localCheckpoint()
            for chunk in chunks(batches)
        ]
        if not frames:
            return self.empty(schema)
        return self.name(functools.reduce(lambda left, right: left.union(right), frames))

    def load_on_worker(self, produce: Produce, schema: pa.Schema) -> Relation | None:
        columns = self._spark.createDataFrame([], self._columns(schema)).schema
        wanted = to_arrow_schema(columns.add(_FAILURE, "string"))

        def work(_: object) -> Iterator[pa.RecordBatch]:
            try:
                for batch in produce():
                    yield batch.append_column(_FAILURE, pa.nulls(len(batch))).cast(wanted)
            except Exception as error:
                # As a row, since a failed task is retried, and logs its traceback.
                yield pa.RecordBatch.from_pylist([{_FAILURE: describe_error(error)}], wanted)

        try:
            task = self._spark.range(1, numPartitions=1).mapInArrow(work, columns)
            frame = task.hint("rebalance").localCheckpoint()
            failed = frame.select(_FAILURE).dropna().first()
        except Exception as error:
            failed = [describe_error(error)]
        if failed:
            log.warning("The driver reads the source, since an executor could not: %s", failed[0])
            return None
        return self.name(frame.drop(_FAILURE))

    def view(self, query: Relation) -> Relation:
        return self.name(self._frame(query))

    def keep(self, query: Relation) -> Relation:
        # Unlike a cache, it is never computed twice, and it keeps later plans short.
        return self.name(self._frame(query).localCheckpoint())

    def fetch(self, query: Relation) -> pa.Table:
        # Run first, because toArrow never returns if its own job fails.
        return self._frame(query).localCheckpoint().toArrow()

    def write(self, query: Relation, schema: pa.Schema, folder: str, open: Open) -> list[str]:
        folder = f"{folder}/{uuid.uuid4().hex}"
        self._frame(query).write.parquet(_url(folder))
        written = self._spark.read.schema(self._columns(schema)).parquet(_pattern(folder))
        return [f"{folder}/{unquote(url.rpartition('/')[2])}" for url in written.inputFiles()]

    def close(self) -> None:
        for view in self._views:
            self._spark.catalog.dropTempView(view)
        for name, value in self._settings.items():
            if value is None:
                self._spark.conf.unset(name)
            else:
                self._spark.conf.set(name, value)

    def name(self, frame: DataFrame) -> Relation:
        self._views.append(f"__tw_{uuid.uuid4().hex}")
        frame.createTempView(self._views[-1])
        return Relation(self._views[-1])

    def _frame(self, query: Relation) -> DataFrame:
        return self._spark.sql(f"SELECT * FROM {query}")

    def _columns(self, schema: pa.Schema) -> str:
        sql = self.dialect
        return ", ".join(f"{sql.quote(field.name)} {sql.type(field.type)}" for field in schema)


def frame_schema(frame: DataFrame) -> pa.Schema:
    return to_arrow_schema(frame.schema)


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
