"""A range that follows unconfirmed ones is right from whatever the consumer made of those."""

import random

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from msgspec.structs import replace

from tablewatch import ChangeSet, Table
from tests.support import iceberg_catalogs

SCHEMA = pa.schema([("id", pa.int64()), ("v", pa.string())])


def as_table(state):
    return pa.table([list(state), list(state.values())], SCHEMA)


def write(path, *states):
    for state in states:
        write_deltalake(path, as_table(state), mode="overwrite")


def changes(table, start, end, *unconfirmed):
    found = replace(ChangeSet.between(table, start, end), unconfirmed=unconfirmed)
    return ChangeSet.from_json(found.to_json())


def rows(found, **options):
    return [tuple(row.values())[:3] for row in found.read(**options).read_all().to_pylist()]


def applied(state, changed):
    state = dict(state)
    for id, value, type in changed:
        if type == "delete":
            state.pop(id, None)
        elif type != "update_preimage":
            state[id] = value
    return state


def test_a_row_that_came_and_went_is_deleted_and_one_that_came_back_inserted(tmp_path):
    write(tmp_path, {1: "a", 2: "b"}, {1: "a", 3: "c"}, {1: "a", 2: "b"})
    assert rows(changes(tmp_path, 0, 2)) == []
    assert rows(changes(tmp_path, 0, 2, "1")) == [(3, "c", "delete"), (2, "b", "insert")]


def test_a_key_that_stays_is_never_also_deleted(tmp_path):
    write(tmp_path, {1: "a", 2: "b"}, {1: "b", 2: "c"}, {1: "c"})
    assert sorted(rows(changes(tmp_path, 0, 2, "1"), key="id")) == [
        (1, "a", "update_preimage"),
        (1, "b", "update_preimage"),
        (1, "c", "update_postimage"),
        (2, "b", "delete"),
        (2, "c", "delete"),
    ]


def test_a_row_is_given_as_often_as_the_state_that_needs_it_most(tmp_path):
    for count in (1, 3, 2, 0):
        write_deltalake(tmp_path, pa.table([[1] * count, ["a"] * count], SCHEMA), mode="overwrite")
    assert rows(changes(tmp_path, 0, 3, "1", "2")) == [(1, "a", "delete")] * 3


@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"per_commit": True}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_consumer_that_keeps_failing_midway_ends_right(tmp_path, seed, options):
    dice = random.Random(seed)
    states = [{id: dice.choice("ab") for id in dice.sample(range(9), 6)} for _ in range(5)]
    write(tmp_path, *states)
    held = states[0]
    for end in range(1, 5):
        changed = rows(changes(tmp_path, 0, end, *map(str, range(1, end))), **options)
        assert applied(held, changed) == states[end]
        held = applied(held, changed[: dice.randint(0, len(changed))])


@pytest.mark.parametrize("per_commit", [False, True])
def test_what_a_rollback_undid_is_undone(tmp_path, per_commit):
    table = iceberg_catalogs.sql_catalog(tmp_path).create_table("sales.orders", SCHEMA)
    table.append(as_table({1: "a"}))
    first = table.current_snapshot().snapshot_id
    table.overwrite(as_table({2: "b"}))
    undone = str(table.current_snapshot().snapshot_id)
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    found = changes(Table(tmp_path / "sales/orders"), first, first, undone)
    assert rows(found, per_commit=per_commit) == [(2, "b", "delete"), (1, "a", "insert")]


def test_only_a_reference_that_needs_it_has_the_second_schema(tmp_path):
    write(tmp_path, {1: "a"}, {2: "b"}, {3: "c"})
    widened = changes(tmp_path, 0, 2, "1")
    assert (widened.to_dict()["schema"], widened.to_dict()["unconfirmed"]) == (2, ["1"])
    for plain in (widened.full(), changes(tmp_path, 0, 2), replace(widened, unconfirmed=())):
        assert plain.to_dict()["schema"] == 1
        assert "unconfirmed" not in plain.to_dict()
