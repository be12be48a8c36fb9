"""What the timeline alone says: summaries, net rows, and the version at a time."""

import os
import random
import subprocess
import sys
from datetime import timedelta

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ConfigError, Table, TableError
from tests.support.hudi_files import HudiTable, time_of
from tests.support.hudi_rows import check_range


@pytest.fixture(params=[6, 9], ids="version {}".format)
def table(request, tmp_path):
    return HudiTable(tmp_path / "orders", request.param, partition_by="name")


def named(names, first=0):
    return [{"id": id, "name": name} for id, name in enumerate(names, first)]


def test_a_summary_needs_no_data_file_and_maintenance_does_not_widen_it(table):
    start = table.insert(*named("aabcd"))
    table.change([0, 2])
    table.cluster()
    table.clean()
    table.schema = table.schema.append(pa.field("note", pa.string()))
    table.insert(*named("c", 9))
    for file in table.path.rglob("*.parquet"):
        file.unlink()
    assert ChangeSet.between(table.path, start).summary(by=["NAME", "id"]) == {
        "net_rows": -1,
        "files_added": 3,
        "files_removed": 2,
        "partitions": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
        "bounds": {"NAME": {"min": "a", "max": "c"}, "id": None},
        "columns": {"added": ["note"], "dropped": [], "renamed": {}, "retyped": []},
    }
    with pytest.raises(ConfigError, match="no column 'day'"):
        ChangeSet.between(table.path, start).summary(by="day")


def test_an_overwrite_counts_the_rows_that_it_replaced_unless_they_are_archived(table):
    first, start = table.insert(*named("aab")), table.insert(*named("c", 5))
    table.overwrite(*named("d"))
    changes = ChangeSet.between(table.path, start)
    assert (changes.summary()["net_rows"], changes.full().summary()["net_rows"]) == (-3, 1)
    table.archive(first)
    assert (changes.summary()["net_rows"], changes.full().summary()["net_rows"]) == (None, None)
    assert [each["name"] for each in changes.summary()["partitions"]] == list("abcd")


def test_blank_text_may_be_null_or_empty(table):
    start = table.insert(*named("a"))
    table.insert(*named([""]))
    partitions = ChangeSet.between(table.path, start).summary()["partitions"]
    assert partitions == [{"name": None}, {"name": ""}]


@pytest.mark.parametrize(
    ("setting", "partitions"),
    [
        ("hoodie.datasource.write.partitionpath.urlencode=true", [{"name": "a/b"}]),
        ("hoodie.datasource.write.partitionpath.urlencode=false", [{"name": "a%2Fb"}]),
        ("hoodie.table.keygenerator.class=org.apache.hudi.keygen.TimestampBasedKeyGenerator", None),
        ("hoodie.table.partition.fields=name\\:TIMESTAMP", None),
        ("hoodie.table.partition.fields=name,id", None),
    ],
)
def test_a_folder_gives_a_value_only_where_it_proves_it(tmp_path, setting, partitions):
    table = HudiTable(tmp_path / "orders", partition_by="name", properties=[setting])
    table.insert(*named(["a%2Fb"]))
    assert ChangeSet.between(table.path, None).summary()["partitions"] == partitions


@pytest.mark.parametrize("seed", range(4))
def test_random_histories(tmp_path, seed):
    dice = random.Random(seed)
    table = HudiTable(tmp_path / "t", (6, 9)[seed % 2], logs=seed > 1, partition_by="name")
    table.schema = table.schema.append(pa.field("note", pa.string()))
    states = {}
    for step in range(12):
        ids = [row["id"] for row in table.rows if dice.random() < 0.3]
        new = named(dice.choices(["a", "b", "c", None], k=3), 10 * step)
        match dice.randrange(9) if step else 0:
            case 0 | 1 | 2:
                version = table.insert(*new)
            case 3 | 4:
                version = table.change(ids, note=str(step))
            case 5:
                version = table.change(ids)
            case 6:
                version = table.compact() if table.logs else table.clean()
            case 7:
                version = table.cluster()
            case 8:
                version = table.overwrite(*new)
        states[version] = table.rows
    versions = list(states)
    for archived in (0, 3):
        if archived:
            table.archive(*versions[:archived])
        for _ in range(4):
            start, end = sorted(dice.sample(versions[archived * 2 :], 2))
            check_range(ChangeSet.between(table.path, start, end), states[start], states[end])
        check_range(ChangeSet.between(table.path, None), [], table.rows)


def test_a_summary_needs_neither_pyarrow_nor_hudi(table):
    first, start = table.insert(*named("a")), table.insert(*named("a"))
    table.insert(*named("b"))
    table.archive(first)
    code = (
        "import sys; sys.modules.update(pyarrow=None, hudi=None); from tablewatch import ChangeSet;"
        "print(ChangeSet.between(*sys.argv[1:]).summary('name')['partitions'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, table.path, start], text=True)
    assert printed == "[{'name': 'b'}]\n"


def test_history_has_net_rows_where_the_counts_prove_them(table):
    table.insert(*named("aab"))
    table.change([0], name="a")
    table.commit(table.change([0], table.begin("DELETE_PREPPED")))
    table.change([1])
    table.cluster()
    table.clean()
    table.overwrite(*named("c"))
    nets = [each.net_rows for each in Table(table.path).history().commits]
    assert nets == [3, 0, -1, None, 0, 0, None]


def test_a_time_means_what_had_completed_by_then(table):
    first = table.insert(*named("a"))
    slow = table.insert(*named("b"), write=table.begin())
    quick = table.insert(*named("c"))
    table.tick(60)
    table.commit(slow)
    at = Table(table.path).reader.locate_time
    times = [time_of(slow.time), *(time_of(quick) + timedelta(seconds=n) for n in (30, 90))]
    assert [at(time).version for time in times] == [first, quick, slow.time]


def test_a_time_is_found_whatever_the_writers_zone(table):
    first, _ = table.insert(*named("a")), table.insert(*named("b"))
    for file in table.folder.glob("2026*"):
        os.utime(file, (file.stat().st_mtime + 8 * 3600,) * 2)
    time = time_of(first) + timedelta(hours=8, seconds=2.5)
    assert Table(table.path).reader.locate_time(time).version == first


def test_a_time_at_a_clean_that_outlived_later_writes_is_too_early(table):
    first, clean = table.insert(*named("a")), table.clean()
    second, third = table.insert(*named("b")), table.insert(*named("c"))
    table.archive(first, second)
    with pytest.raises(TableError, match=f"Use {time_of(third):%Y-%m-%dT%H:%M}"):
        Table(table.path).reader.locate_time(time_of(clean) + timedelta(seconds=3))


def test_logs_have_net_rows_only_from_sql_that_ran_alone(tmp_path):
    table = HudiTable(tmp_path / "orders", logs=True)
    table.insert(*named("abcd"))
    table.commit(table.change([0], table.begin("DELETE_PREPPED")))
    assert ChangeSet.between(table.path, None).summary()["net_rows"] == 3
    slow = table.change([1], table.begin("DELETE_PREPPED"))
    table.change([2], name="upserted")
    table.commit(slow)
    assert [each.net_rows for each in Table(table.path).history().commits] == [4, -1, None, None]
