"""The one parser of the log, and the snapshots that it gives."""

import json

import msgspec
import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from tablewatch import ChangeSet, Table, TableError
from tablewatch_delta._log import Log
from tests.support.change_sets import tuples
from tests.support.delta_files import Writer, add, field, remove


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n").rstrip(),
        lambda text: text.replace("}\n{", ","),
    ],
    ids=["byte order mark", "CRLF", "blank lines", "one line"],
)
def test_watching_and_reading_rows_accept_the_same_spellings(tmp_path, respell):
    table = Writer(tmp_path, field("id"))
    old = table.append({"id": [1]})
    table.commit(table.columns(field("id")), remove(old), add(table.file({"id": [2]})))
    commit = tmp_path / "_delta_log" / f"{2:020}.json"
    commit.write_bytes(respell(commit.read_text()).encode())
    assert Table(tmp_path).history().commits[-1].details["data_files"] == 2
    assert tuples(tmp_path, 1) == [(1, "delete"), (2, "insert")]


@pytest.mark.parametrize("content", ["", "[]", '{"add": {"pa', '{"protocol": 1}'])
def test_watching_and_reading_rows_refuse_in_the_same_words(tmp_path, content):
    table = Writer(tmp_path, field("id"))
    table.append({"id": [1]})
    reference = ChangeSet.between(tmp_path, 0)
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(content)
    with pytest.raises(TableError) as watching:
        Table(tmp_path).history()
    with pytest.raises(TableError) as reading:
        reference.read()
    assert str(watching.value) == str(reading.value)


@pytest.mark.parametrize("hint", [None, '{"version": 9}', '{"vers'])
def test_a_snapshot_from_a_checkpoint_is_the_one_from_the_commits(tmp_path, hint):
    for number in range(3):
        done = CommitProperties(app_transactions=[Transaction("loader", number)])
        rows, mode = pa.table({"id": [number], "day": ["monday"]}), ["append", "overwrite"]
        write_deltalake(
            tmp_path, rows, partition_by="day", mode=mode[number == 1], commit_properties=done
        )
    log = Log(Table(tmp_path).storage)
    replayed = log.snapshot(log.tail())
    DeltaTable(tmp_path, 1).create_checkpoint()
    if hint:
        (tmp_path / "_delta_log/_last_checkpoint").write_text(hint)

    listing = log.tail()
    found = log.snapshot(listing)
    assert min(listing.commits) == (0 if hint else 1)
    assert (found.version, found.transactions["loader"].version) == (2, 2)
    assert (found.metadata, found.protocol) == (replayed.metadata, replayed.protocol)
    assert found.files.keys() == replayed.files.keys()
    assert [json.loads(file.stats)["maxValues"]["id"] for file in found.files.values()] == [1, 2]
    assert all(file.partition_values == {"day": "monday"} for file in found.files.values())
    [tombstone] = log.tombstones(listing, 1)
    assert [tombstone.path] == list(log.snapshot(log.tail(0), 0).files)


def test_a_snapshot_advances_and_forgets_a_removed_domain(log):
    def domain(name, removed=False):
        return {"domainMetadata": {"domain": name, "configuration": "{}", "removed": removed}}

    reader = Log(Table(log.path).storage)
    snapshot = reader.snapshot(reader.tail())
    log.commit(domain("a"), domain("b"))
    log.commit(domain("a", removed=True))
    listing = reader.tail(since=0)
    reader.advance(snapshot, listing)
    assert (snapshot.version, snapshot.domains) == (2, {"b": "{}"})
    assert msgspec.to_builtins(reader.actions(listing, 2)) == [domain("a", removed=True)]
