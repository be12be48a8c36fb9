"""Answers SQL from a Delta table on disk, without using any of tablewatch."""

import json
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

TEXT_MAP = pa.map_(pa.string(), pa.string())
TIME = pa.timestamp("us", "Etc/UTC")
HISTORY = pa.schema(
    {
        "version": pa.int64(),
        "timestamp": TIME,
        "userId": pa.string(),
        "userName": pa.string(),
        "operation": pa.string(),
        "operationParameters": TEXT_MAP,
        "job": pa.struct({"jobId": pa.string(), "jobName": pa.string()}),
        "notebook": pa.struct({"notebookId": pa.string()}),
        "clusterId": pa.string(),
        "readVersion": pa.int64(),
        "isolationLevel": pa.string(),
        "isBlindAppend": pa.bool_(),
        "operationMetrics": TEXT_MAP,
        "userMetadata": pa.string(),
        "engineInfo": pa.string(),
    }
)
DETAIL = pa.schema(
    {
        "format": pa.string(),
        "id": pa.string(),
        "location": pa.string(),
        "properties": TEXT_MAP,
        "tableFeatures": pa.list_(pa.string()),
    }
)


class SqlError(Exception):
    pass


@dataclass
class UnityTable:
    path: Path
    type: str = "EXTERNAL"
    format: str = "DELTA"
    readable: bool = True
    #: Why temporary credentials are refused: an HTTP status, an error code and a message.
    refusal: tuple | None = None
    #: For a catalog-managed table: the newest accepted version, and the staged files to list.
    latest_version: int | None = None
    staged: list = field(default_factory=list)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))

    @property
    def location(self):
        return f"s3://unity/tables/{self.id}"

    @property
    def exists(self):
        return (self.path / "_delta_log").is_dir()

    def commit_files(self):
        files = [*(self.path / "_delta_log").glob("*.json"), *self.staged]
        commit = re.compile(r"\d{20}(\.[0-9a-f-]{36})?\.json")
        return dict(sorted((int(f.name[:20]), f) for f in files if commit.fullmatch(f.name)))

    def history(self, limit):
        files = self.commit_files()
        versions = [each for each in reversed(files) if each > max(files) - limit]
        return pa.Table.from_pylist([_history_row(at, files[at]) for at in versions], HISTORY)

    def detail(self):
        metadata, protocol = self._newest("metaData"), self._newest("protocol")
        row = {
            "format": self.format.lower(),
            "id": metadata["id"],
            "location": self.location,
            "properties": _text_map(metadata.get("configuration")),
            "tableFeatures": protocol.get("writerFeatures") or [],
        }
        return pa.Table.from_pylist([row], DETAIL)

    def rows(self, version):
        self._check_retained(version)
        table = DeltaTable(self.path, version=version)
        return _plain(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())

    def changes(self, first, last):
        self._check_retained(first)
        for version in range(first, last + 1):
            settings = DeltaTable(self.path, version=version).metadata().configuration
            if settings.get("delta.enableChangeDataFeed") != "true":
                raise SqlError(
                    f"[DELTA_MISSING_CHANGE_DATA] No change data for version {version}. "
                    "SQLSTATE: KD002"
                )
        feed = DeltaTable(self.path).load_cdf(starting_version=first, ending_version=last)
        return _plain(feed.read_all())

    def _check_retained(self, version):
        if version not in self.commit_files():
            raise SqlError(f"[DELTA_VERSION_NOT_FOUND] No version {version}. SQLSTATE: 22003")

    def _newest(self, kind):
        files = [*(self.path / "_delta_log").glob("0*"), *self.staged]
        for file in sorted(files, key=lambda file: file.name, reverse=True):
            if file.suffix == ".json":
                found = [each[kind] for each in _actions(file) if each.get(kind)]
            elif file.suffix == ".parquet" and file.stat().st_size:
                query = f"SELECT {kind} FROM read_parquet(?) WHERE {kind} IS NOT NULL"
                found = [row[0] for row in duckdb.connect().execute(query, [str(file)]).fetchall()]
            else:
                continue
            if found:
                return found[-1]
        raise SqlError("[DELTA_TABLE_NOT_FOUND] The log is empty. SQLSTATE: 42P01")


def _actions(file):
    return [json.loads(line) for line in file.read_text().splitlines() if line.strip()]


def _history_row(version, file):
    info = next((each["commitInfo"] for each in _actions(file) if "commitInfo" in each), {})
    # As in Delta, the time is the file's unless in-commit timestamps are on.
    seconds = info.get("inCommitTimestamp", file.stat().st_mtime_ns // 10**6) / 1000
    maps = {name: _text_map(info.get(name)) for name in ("operationParameters", "operationMetrics")}
    return info | maps | {"version": version, "timestamp": datetime.fromtimestamp(seconds, UTC)}


def _text_map(values):
    if values is None:
        return None
    return [(k, v if isinstance(v, str) else json.dumps(v)) for k, v in values.items()]


def _plain(rows):
    """With the types that Spark sends."""
    rows = pa.table(rows)

    def spark(type):
        if pa.types.is_timestamp(type) and type.tz:
            return TIME
        return pa.string() if pa.types.is_string_view(type) else type

    return rows.cast(pa.schema({each.name: spark(each.type) for each in rows.schema}))
