"""For tests of `apply`: targets read by the formats' own libraries, and a model of the rules."""

import itertools
import json
import random
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from tablewatch import Table
from tablewatch_cdc import apply
from tablewatch_cdc._target.stored import StoredTable
from tablewatch_delta._target import DeltaTarget
from tablewatch_iceberg._target import IcebergTarget
from tablewatch_iceberg._target.homes import FolderHome

FORMATS = ["delta", "iceberg"]
FEED = pa.schema({"id": "string", "a": "string", "b": "string", "op": "string", "seq": "int64"})
OPTIONS = {
    "keys": "id",
    "sequence_by": "seq",
    "delete_when": "op = 'D'",
    "except_columns": ["op", "seq"],
}
MODES = {"scd1": {}, "scd2": {"scd": 2}, "scd2_track_a": {"scd": 2, "track_except": "b"}}
_numbers = itertools.count()


def read(target):
    if (Path(target) / "_delta_log").exists():
        return pa.table(DeltaTable(target).scan())
    return StaticTable.from_metadata(str(target)).scan().to_arrow()


def live_files(target):
    with Table(target) as table:
        return list(table.plugins.part("target_writer", table.format).open(table).read().files)


def rows(target, *columns):
    table = read(target)
    return ordered(
        tuple(row.values()) for row in table.select(columns or table.column_names).to_pylist()
    )


def ordered(found):
    return sorted(map(tuple, found), key=repr)


def files(folder):
    """Every file under a folder, to show that a run wrote nothing."""
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def parquet(folder, table):
    path = Path(folder) / f"batch-{next(_numbers)}.parquet"
    pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), path)
    return path


def feed_table(records):
    """Records have the form (id, a, b, op, seq)."""
    return pa.Table.from_pylist([dict(zip(FEED.names, r, strict=True)) for r in records], FEED)


def feed(target, records, **options):
    return apply(parquet(Path(target).parent, feed_table(records)), target, **OPTIONS | options)


def spark_results(mode):
    """The batches that Spark's AUTO CDC was given, and the rows that it made of them."""
    results = json.loads((Path(__file__).parents[1] / "cdc" / "spark-results.json").read_text())
    batches = defaultdict(list)
    for key, own in results["inputs"].items():
        for number, batch in enumerate(own):
            batches[number] += [(key, *record) for record in batch]
    expected = [(key, *row) for key, own in results["expected"][mode].items() for row in own]
    return list(batches.values()), ordered(expected)


def stream(seed, count=400, keys=30, sequences=range(25)):
    """Records with deletes, duplicates, ties and nulls."""
    pick = random.Random(seed).choice
    return [
        (f"k{pick(range(keys))}", pick(["A", "B", None]), pick(["x", "y", None]),
         pick(["U", "U", "U", None, "D"]), pick(sequences))
        for _ in range(count)
    ]  # fmt: skip


def shuffled(records, seed, parts):
    generator = random.Random(seed)
    records = [*records, *generator.sample(records, len(records) // 5)]
    generator.shuffle(records)
    return [records[part::parts] for part in range(parts)]


def model(records, scd=1, track_except=None, ignore_null_updates=False):
    """The documented rules, in plain Python."""
    floor = max((seq for *_, op, seq in records if op == "T"), default=-1)
    keys = defaultdict(lambda: defaultdict(list))
    for key, a, b, op, seq in records:
        if seq > floor:
            keys[key][seq].append(None if op == "D" else (a, b))
    found = []
    for key, places in keys.items():
        history, before = [], None
        for seq, rivals in sorted(places.items()):
            now = None if None in rivals else max(rivals, key=lambda v: [each or "" for each in v])
            if now and before and ignore_null_updates:
                now = tuple(new or old for new, old in zip(now, before, strict=True))
            if now and before and (now[0] == before[0] if track_except else now == before):
                history[-1][1:3] = now
            else:
                if before:
                    history[-1][4] = seq
                if now:
                    history.append([key, *now, seq, None])
            before = now
        found += history if scd == 2 else [(key, *before)] if before else []
    return ordered(found)


class Crash(BaseException):
    pass


@contextmanager
def crashing(boundary):
    """Die at the given boundary, counting those before and after every write and commit."""
    passed = itertools.count()

    def guarded(method):
        def call(*arguments, **keywords):
            if next(passed) == boundary:
                raise Crash
            result = method(*arguments, **keywords)
            if next(passed) == boundary:
                raise Crash
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [
            (StoredTable, "write"),
            (DeltaTarget, "submit"),
            (IcebergTarget, "submit"),
            (FolderHome, "_write_hint"),
        ]:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield


TYPED = {
    "money": pa.array([Decimal("12345678901234567890.123456789")], pa.decimal128(38, 9)),
    "cents": pa.array([Decimal("1.50")], pa.decimal128(7, 2)),
    "instant": pa.array([datetime(2026, 3, 1, 9, 30, 0, 7, UTC)], pa.timestamp("us", "Asia/Tokyo")),
    "local": pa.array([datetime.fromisoformat("1500-03-01 09:30")], pa.timestamp("us")),
    "day": pa.array([date(2026, 3, 1)]),
    "tiny": pa.array([1], pa.int8()),
    "ratio": pa.array([0.5], pa.float32()),
    "flag": pa.array([True]),
    "bytes": pa.array([b"\0\xff"]),
    "list": pa.array([[1, None]]),
    "nested": pa.array([{"x": [{"y": "z"}], "n": 1}]),
    "map": pa.array([[("b", [1]), ("a", None)]], pa.map_(pa.string(), pa.list_(pa.int32()))),
    'it\'s "a" `name`': pa.array(["${env:HOME}\\"]),
}


def typed_batch(seq, filled):
    """One record, with a value or a null in a column of every type."""
    values = {name: each if filled else pa.nulls(1, each.type) for name, each in TYPED.items()}
    return pa.table({"id": [1], **values, "seq": [seq]})


#: Runs a test on DuckDB, and again on Spark where Spark's tests are selected.
both_engines = pytest.mark.parametrize(
    "engine", ["duckdb", pytest.param("spark", marks=pytest.mark.spark)], indirect=True
)
