"""Where a table stood at a time, and how many rows each commit brought."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from tablewatch import Table, TableError
from tests.support.iceberg_catalogs import ROWS, append
from tests.support.iceberg_files import HandTable


def at(milliseconds):
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)


def version_at(location, milliseconds):
    return Table(location).reader.locate_time(at(milliseconds)).version


def test_a_time_follows_rollbacks_and_fast_forwards(folder):
    first, undone = folder.append(), folder.append()
    moves = [folder.now - 1]
    folder.point(first)
    staged = folder.append(branch="audit")
    moves.append(folder.now - 1)
    folder.point(staged)
    moves.append(folder.now - 1)
    assert [version_at(folder.path, each) for each in moves] == [undone, first, staged]
    assert version_at(f"{folder.path}?branch=audit", moves[1]) == staged


def test_a_time_before_the_retained_history_names_the_earliest_that_works(folder):
    tagged, _ = folder.append(), folder.append()
    expired_time, head = folder.now - 1, folder.append()
    # As pyiceberg expires: the log keeps the entries on both sides of the one that goes.
    del folder.fields["snapshots"][1], folder.fields["snapshot-log"][1]
    folder.commit()
    earliest = folder.fields["snapshot-log"][-1]["timestamp-ms"]
    with pytest.raises(TableError, match="before its retained history") as raised:
        version_at(folder.path, expired_time)
    assert at(earliest).isoformat() in raised.value.advice
    assert version_at(folder.path, earliest) == head != tagged


def test_a_time_within_a_transaction_is_before_it(table):
    before = append(table)
    table.overwrite(ROWS)
    emptied = table.metadata.snapshot_log[-2]
    assert version_at(table.location(), emptied.timestamp_ms) == before


def net_rows(location):
    return [commit.net_rows for commit in Table(location).history().commits]


def test_commits_have_their_net_rows(table):
    table.append(pa.table({"id": [2, 3, 4]}))
    table.append(ROWS.slice(0, 0))
    table.delete("id > 2")
    assert net_rows(table.location()) == [1, 3, 0, -2]


@pytest.mark.parametrize("delete_files", ["0", "1"])
def test_net_rows_are_unknown_under_zeros_and_delete_files(tmp_path, delete_files):
    table = HandTable(tmp_path / "t")
    table.summary = {"total-records": "0", "total-delete-files": delete_files}
    table.commit(data := table.data([(1, "a", "b")]), operation="append")
    if delete_files == "1":
        table.summary |= {"deleted-records": "1", "added-records": "1"}
    table.commit(remove=[data])
    assert net_rows(table.path) == [None, None]
