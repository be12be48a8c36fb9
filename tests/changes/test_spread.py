"""Tasks that are read apart give the rows of one reader. tests/spark runs them on Spark itself."""

import pickle
import random
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import partial
from uuid import UUID

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from msgspec.structs import replace

from tablewatch import ChangeSet, ChangeSetError, Table
from tablewatch._changes.reading import Wanted, plan_changes
from tablewatch._changes.spread import tasks
from tablewatch._changes.spread.job import SHUFFLED, Job
from tablewatch._changes.spread.spark_types import for_spark
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.multisets import multiset


def by_tasks(changes, **arguments):
    wanted, open_table = Wanted(**arguments), partial(Table, changes.table)
    columns, schema, parts = plan_changes(changes, open_table(), wanted)
    job = pickle.loads(pickle.dumps(Job(open_table, changes.table, wanted, columns, schema)))
    final, shuffled = tasks.with_shuffle(parts)
    found = [batch for task in final for batch in job.read([task])]
    records = pa.Table.from_batches([b for each in shuffled for b in job.scatter([each])], SHUFFLED)
    records = records.sort_by([(name, "ascending") for name in SHUFFLED.names[:3]])
    for worker in range(2):
        own = pa.array([each % 2 == worker for each in records["bucket"].to_pylist()], pa.bool_())
        found += job.gather(records.filter(own).to_batches(3))
    return pa.Table.from_batches(found, schema)


def assert_as_one_reader(changes, **arguments):
    expected, found = changes.read(**arguments).read_all(), by_tasks(changes, **arguments)
    assert found.schema == expected.schema
    assert multiset(found.to_pylist()) == multiset(expected.to_pylist())
    return found


def drawn(seed, count=40):
    draw = random.Random(seed).choice
    rows = [
        (draw([None, *range(25)]), draw("ab"), draw([float("nan"), 1.5, None]), draw([[], [None]]))
        for _ in range(count)
    ]
    types = {"id": pa.int64(), "p": pa.string(), "x": pa.float64(), "l": pa.list_(pa.int32())}
    return pa.table(list(map(list, zip(*rows, strict=True))), pa.schema(types))


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    path = tmp_path_factory.mktemp("orders")
    for seed, mode in enumerate(["append", "overwrite", "append", "overwrite"]):
        write_deltalake(path, drawn(seed), mode=mode, partition_by="p")
    DeltaTable(path).delete("id < 5")
    return path


@pytest.fixture(autouse=True)
def many_buckets(monkeypatch):
    monkeypatch.setattr(tasks, "BUCKET_BYTES", 1500)


@pytest.mark.parametrize("unconfirmed", [(), ("1", "2")])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"key": ["ID"]},
        {"key": ["id"], "per_commit": True},
        {"columns": ["x", "id"], "where": "p = 'a'"},
    ],
)
def test_rows_cancel_and_pair_across_tasks(orders, arguments, unconfirmed):
    changes = replace(ChangeSet.between(orders, 0), unconfirmed=unconfirmed)
    assert len(assert_as_one_reader(changes, **arguments))


def test_a_split_has_a_task_until_there_are_very_many(orders, monkeypatch):
    def counted(start, end):
        changes = ChangeSet.between(orders, start, end)
        assert_as_one_reader(changes, per_commit=True)
        *_, parts = plan_changes(changes, Table(orders), Wanted(per_commit=True))
        return tuple(map(len, tasks.with_shuffle(parts)))

    assert (counted(None, 2), counted(0, 3), counted(3, 3)) == ((4, 0), (2, 10), (0, 0))
    monkeypatch.setattr(tasks, "_TASKS", 3)
    assert counted(0, 3) == (2, 3)


def test_a_version_that_was_rolled_back_is_undone_first(tmp_path):
    table = sql_catalog(tmp_path).create_table("sales.orders", drawn(0).schema)
    table.append(drawn(0))
    first = table.current_snapshot().snapshot_id
    table.overwrite(drawn(1))
    left = table.current_snapshot().snapshot_id
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    table.append(drawn(2))
    changes = replace(ChangeSet.between(table.location(), first), unconfirmed=(str(left),))
    found = assert_as_one_reader(changes, key=["id"], per_commit=True)
    assert str(first) in found["_commit_version"].to_pylist()


def test_types_that_spark_lacks_are_converted_at_any_depth_and_never_rounded():
    id, moment = UUID(int=2**100 + 7), datetime(2026, 3, 1, tzinfo=UTC)
    ids = pa.array([None, id.bytes, None], pa.binary(16)).cast(pa.uuid())
    offsets, absent = pa.array([0, 1, 3, 3], pa.int32()), pa.array([False, False, True])
    columns = {
        "list": pa.ListArray.from_arrays(offsets, ids, mask=absent),
        "map": pa.MapArray.from_arrays(offsets, pa.array(list("abc")), ids, mask=absent),
        "struct": pa.StructArray.from_arrays([ids], ["id"], mask=absent),
        "time": pa.array([None, time(1, 2, 3, 4), None]),
        "big": pa.array([0, 2**64 - 1, None], pa.uint64()),
        "ns": pa.array([None, moment, None], pa.timestamp("ns", "Asia/Tokyo")),
    }
    (batch,) = for_spark([pa.record_batch(columns)[1:]], "orders")
    assert batch.to_pylist() == [
        {
            "list": [str(id), None],
            "map": [("b", str(id)), ("c", None)],
            "struct": {"id": str(id)},
            "time": "01:02:03.000004",
            "big": Decimal(2**64 - 1),
            "ns": moment,
        },
        dict.fromkeys(columns),
    ]
    with pytest.raises(ChangeSetError, match="orders: Spark cannot hold a value of the column at"):
        list(for_spark([pa.record_batch({"at": pa.array([1], pa.timestamp("ns"))})], "orders"))
