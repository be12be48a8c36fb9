"""Seeded random histories: every pair of versions gives the multiset difference."""

import json
import os
import random
from itertools import combinations_with_replacement

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.change_sets import (
    assert_commits_lead,
    assert_is_difference,
    assert_updates_are_paired,
    read,
    scan,
)
from tests.support.delta_files import Writer, add, field, remove
from tests.support.delta_summaries import assert_summary_covers

SEEDS = range(int(os.environ.get("TABLEWATCH_SEEDS", 4)))
SCHEMA = pa.schema(
    {"id": pa.int64(), "part": pa.string(), "amount": pa.float64(), "tags": pa.list_(pa.string())}
)


def check_every_pair(path, head):
    versions = {None: None} | {version: scan(path, version) for version in range(head + 1)}
    for start, end in combinations_with_replacement(versions, 2):
        if end is None:
            continue
        old = [] if start is None else versions[start].to_pylist()
        new, columns = versions[end].to_pylist(), versions[end].column_names
        changes = read(path, start, end, key="id")
        assert changes.column_names == [*columns, "_change_type"]
        assert_is_difference(changes, old, new, columns)
        assert_updates_are_paired(changes, "id")
        assert_summary_covers(path, start, end, changes, len(new) - len(old))
        if end == head:
            assert_commits_lead(read(path, start, end, per_commit=True), old, new, columns)


def some_rows(dice, ids=None):
    """From few values, so that rows repeat and changes undo each other."""
    rows = [
        {
            "id": id,
            "part": dice.choice(["a", "b c/%é", None]),
            "amount": dice.choice([1.5, 2.5, None]),
            "tags": dice.choice([None, [], ["x", None]]),
        }
        for id in ids or dice.choices(range(6), k=dice.randint(1, 6))
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def change_with_deltalake(path, dice):
    table, some = DeltaTable(path), f"id % 3 = {dice.randrange(3)}"
    match dice.choice(
        [
            "append",
            "append",
            "delete",
            "update",
            "update",
            "merge",
            "overwrite",
            "compact",
            "restore",
            "add",
            "feed",
        ]
    ):
        case "append":
            write_deltalake(path, some_rows(dice), mode="append", schema_mode="merge")
        case "delete":
            table.delete(dice.choice([some, "part = 'a'"]))
        case "update":
            values = [{"amount": "2.5"}, {"part": "'a'"}, {"id": "id + 1"}, {"tags": "NULL"}]
            table.update(dice.choice(values), predicate=dice.choice([some, None]))
        case "merge":
            merge = table.merge(some_rows(dice, dice.sample(range(8), 3)), "s.id = t.id", "s", "t")
            merge = merge.when_matched_delete("t.amount > 2").when_matched_update(
                {"amount": "s.amount"}
            )
            merge.when_not_matched_insert({name: f"s.{name}" for name in SCHEMA.names}).execute()
        case "overwrite":
            write_deltalake(path, some_rows(dice), mode="overwrite", schema_mode="merge")
        case "compact":
            table.optimize.compact()
        case "restore" if table.version():
            table.restore(dice.randrange(table.version()))
        case "add":
            rows = some_rows(dice)
            rows = rows.append_column(f"extra{dice.randrange(2)}", rows["id"])
            write_deltalake(path, rows, mode="append", schema_mode="merge")
        case "feed":
            table.alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    if dice.random() < 0.2:
        DeltaTable(path).create_checkpoint()


@pytest.mark.parametrize("seed", SEEDS)
def test_histories_written_by_deltalake_give_the_multiset_difference(tmp_path, seed):
    dice = random.Random(seed)
    write_deltalake(
        tmp_path,
        some_rows(dice),
        partition_by=["part"] if seed & 1 else None,
        configuration={"delta.enableChangeDataFeed": "true"} if seed & 2 else None,
    )
    while (head := DeltaTable(tmp_path).version()) < 9:
        change_with_deltalake(tmp_path, dice)
    check_every_pair(tmp_path, head)


@pytest.mark.parametrize("seed", SEEDS)
def test_histories_of_vectors_and_mapped_columns_give_the_multiset_difference(tmp_path, seed):
    """deltalake writes neither but reads both, so it still judges."""
    dice = random.Random(seed)
    fields = [field("id", id=1), field("value", id=2)]
    writer = Writer(tmp_path, *fields, mapping="name")
    live, past = [], []

    def new_file():
        stored = [each["metadata"]["delta.columnMapping.physicalName"] for each in fields]
        rows = {name: dice.choices(range(3), k=6) for name in stored}
        bounds = {f"{f.__name__}Values": {n: f(rows[n]) for n in stored} for f in (min, max)}
        stats = json.dumps({"numRecords": 6} | bounds)
        return writer.file(rows, row_group_size=2) | {"stats": stats}

    while writer.head < 9:
        past.append((fields, live))
        match dice.choice(
            ["append", "append", "vector", "vector", "vector", "restore", "replace", "stats"]
        ):
            case "append":
                live = [*live, new_file()]
            case "vector" if live:
                rows, inline = dice.sample(range(6), dice.randint(1, 5)), dice.random() < 0.5
                live = [*live[1:], writer.without(live[0], rows, inline)]
            case "restore":
                fields, live = dice.choice(past)
            case "replace":  # Drop the column, and add another of its name.
                fields = [fields[0], field("value", id=writer.last_id + 1)]
            case "stats" if live:
                writer.commit(add(live[0], dataChange=dice.random() < 0.5))
        old_fields, old = past[-1]
        actions = [add(file) for file in live if file not in old]
        actions += [remove(file) for file in old if file not in live]
        actions += [writer.columns(*fields)] if fields != old_fields else []
        if actions:
            writer.commit(*actions)
    check_every_pair(tmp_path, writer.head)
