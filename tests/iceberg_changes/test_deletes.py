"""Deletes apply by the spec's rules for sequence numbers and partitions."""

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ChangeSetError
from tests.support.iceberg_files import BY_REGION, HandTable, column, with_id

EAST, WEST = (BY_REGION, ("east",)), (BY_REGION, ("west",))
ONE, TWO, THREE = ((id, "east", "old") for id in (1, 2, 3))


def test_an_equality_delete_spares_rows_of_its_own_commit_and_later_ones(table):
    first = table.commit(table.data([ONE, TWO]))
    table.commit(table.equality_deletes([1], [(1,)]), table.data([(1, "east", "new")]))
    table.commit(table.data([(1, "east", "newer")]))
    assert table.changes(first) == [
        (1, "east", "new", "insert"),
        (1, "east", "newer", "insert"),
        (*ONE, "delete"),
    ]


def test_a_position_delete_reaches_rows_of_its_own_commit_but_no_later_file(table):
    own, later = table.data([ONE, TWO]), table.data([THREE])
    table.commit(own, table.position_deletes([(own["file_path"], 0), (later["file_path"], 0)]))
    table.commit(later)
    assert table.changes(None) == [(*TWO, "insert"), (*THREE, "insert")]


def test_an_equality_delete_stays_in_its_partition_unless_it_has_none(table):
    rows = [
        table.data([ONE], EAST),
        table.data([(1, "west", "")], WEST),
        table.data([(1, "east", "")]),
    ]
    first = table.commit(*rows)
    second = table.commit(table.equality_deletes([1], [(1,)], EAST))
    assert table.changes(first) == [(*ONE, "delete")]
    table.commit(table.equality_deletes([1], [(1,)]))
    assert table.changes(second) == [(1, "east", "", "delete"), (1, "west", "", "delete")]


def test_a_null_deletes_nulls_whatever_the_bounds(table):
    first = table.commit(table.data([ONE, (None, "east", "old")]))
    table.commit(table.equality_deletes([1], [(None,), (900,)]))
    assert table.changes(first) == [(None, "east", "old", "delete")]


def test_a_row_that_was_deleted_before_is_not_deleted_again(table):
    data = table.data([ONE, TWO])
    table.commit(data)
    second = table.commit(table.position_deletes([(data["file_path"], 0)]))
    table.commit(table.equality_deletes([3], [("old",)]))
    assert table.changes(second) == [(*TWO, "delete")]


def test_a_vector_replaces_position_delete_files(tmp_path):
    table = HandTable(tmp_path / "orders", version=3)
    data = table.data([ONE, TWO, THREE])
    table.commit(data)
    second = table.commit(table.position_deletes([(data["file_path"], 0)]))
    table.commit(table.vector(data, [2]))
    assert table.changes(second) == [(*ONE, "insert"), (*THREE, "delete")]


def test_a_delete_file_may_name_its_data_file_with_another_file_system(table):
    data = table.data([ONE, TWO])
    first = table.commit(data)
    table.commit(table.position_deletes([(f"file://{data['file_path']}", 1)]))
    assert table.changes(first) == [(*TWO, "delete")]


def test_equality_deletes_still_apply_after_their_column_is_dropped(table):
    table.commit(table.data([ONE, (2, "east", "gone")]))
    table.commit(table.equality_deletes([3], [("gone",)]))
    table.evolve([column(1, "id", "long")])
    table.commit()
    assert table.changes(None) == [(1, "insert")]


def test_equality_deletes_may_use_a_nested_field_of_a_narrower_type(tmp_path):
    fields = [column(2, "key", "long"), column(3, "other", "string")]
    table = HandTable(
        tmp_path / "t", columns=[column(1, "s", {"type": "struct", "fields": fields})]
    )

    def structs(values, *inner):
        return pa.table([values], pa.schema([with_id("s", pa.struct(inner), 1)]))

    rows = [{"key": 1, "other": "a"}, {"key": 2, "other": "b"}, None]
    inner = [with_id("key", pa.int32(), 2), with_id("other", pa.string(), 3)]
    first = table.commit(table.data(structs(rows, *inner)))
    keys = structs([{"key": 2}, {"key": None}], with_id("key", pa.int64(), 2))
    table.commit(table.equality_deletes([2], keys))
    assert table.changes(first) == [(None, "delete"), (rows[1], "delete")]


def test_positions_count_through_batches_and_row_groups(table):
    ids = pa.table([pa.array(range(200_000))], pa.schema([with_id("id", pa.int64(), 1)]))
    data = table.data(ids, row_group_size=90_000)
    first = table.commit(data)
    positions = [0, 65_535, 65_536, 89_999, 180_000, 199_999]
    table.commit(
        table.position_deletes([(data["file_path"], each) for each in positions]),
        table.equality_deletes([1], [(170_000,)]),
    )
    assert sorted(row[0] for row in table.changes(first)) == sorted([*positions, 170_000])
    assert ChangeSet.between(table.path, None).read().read_all().num_rows == 200_000 - 7


def test_a_file_that_was_added_twice_counts_twice(table):
    data = table.data([ONE])
    first = table.commit(data, data)
    table.commit(table.position_deletes([(data["file_path"], 0)]))
    assert table.changes(first) == [(*ONE, "delete")] * 2


def test_a_delete_file_without_its_equality_column_is_refused(table):
    first = table.commit(table.data([ONE, (None, "east", "old")]))
    table.commit(table.equality_deletes([3], [("old",)]) | {"equality_ids": [1]})
    with pytest.raises(ChangeSetError, match="lacks the column id"):
        table.changes(first)
