"""Columns are found by field id, or take their values by the spec's rules."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ChangeSetError
from tests.support.iceberg_files import HandTable, column, with_id

ID = column(1, "id", "long")
AN_ID = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")


def struct(*fields):
    return {"type": "struct", "fields": list(fields)}


def list_of(id, element):
    return {"type": "list", "element-id": id, "element": element, "element-required": False}


def map_of(id, key, value):
    ids = {"key-id": id, "value-id": id + 1}
    return {"type": "map", "key": key, "value": value, "value-required": False, **ids}


def stored(*columns):
    """An Arrow table from (field, values) pairs."""
    return pa.table([values for _, values in columns], pa.schema(field for field, _ in columns))


ONE_ROW = stored((with_id("id", pa.int64(), 1), [1]))


def values(table):
    """The last column of the whole table."""
    return [row[-2] for row in table.changes(None)]


def test_names_and_order_do_not_matter(table):
    table.commit(table.data([(1, "east", "old")]))
    table.evolve(
        [column(3, "region", "string"), column(4, "id", "long"), column(2, "a.b", "string")]
    )
    table.commit()
    assert table.changes(None) == [("old", None, "east", "insert")]


def test_rows_have_the_columns_of_the_last_version_of_the_range(table):
    first = table.commit(table.data([(1, "east", "old")]))
    table.evolve([ID])
    table.commit()
    assert table.changes(None, first) == [(1, "east", "old", "insert")]


@pytest.mark.parametrize("per_commit", [False, True])
def test_the_whole_table_at_its_head_has_the_current_columns(table, per_commit):
    first = table.commit(table.data([(1, "east", "old")]))
    head = table.commit(table.data([(2, "west", "new")]))
    table.evolve([column(3, "remark", "string"), ID, column(4, "added", "long")])
    table.save()

    def names_and_rows(*versions):
        rows = ChangeSet.between(table.path, *versions).read(per_commit=per_commit).read_all()
        return rows.select(range(3)).sort_by("id").to_pydict()

    assert names_and_rows(None) == {"remark": ["old", "new"], "id": [1, 2], "added": [None, None]}
    assert names_and_rows(None, first) == {"id": [1], "region": ["east"], "note": ["old"]}
    assert names_and_rows(first, head) == {"id": [2], "region": ["west"], "note": ["new"]}


def test_fields_inside_lists_and_maps_are_found_by_id(tmp_path):
    def inner(id):
        return struct(column(id + 1, "x", "string"), column(id, "renamed", "long"))

    def old(id):
        return pa.struct([with_id("x", pa.int32(), id), with_id("dropped", pa.bool_(), id + 2)])

    columns = [
        column(1, "items", list_of(2, inner(10))),
        column(3, "pairs", map_of(4, "string", inner(20))),
    ]
    table = HandTable(tmp_path / "t", columns=columns)
    item = {"x": 7, "dropped": True}
    rows = stored(
        (with_id("items", pa.large_list(old(10)), 1), [[item, None], None, [], [item]]),
        (
            with_id("pairs", pa.map_(pa.string(), old(20)), 3),
            [None, [("k", item)], [], [("n", None)]],
        ),
    )
    table.commit(table.data(rows))
    new = {"x": None, "renamed": 7}
    expected = [([new, None], None), (None, [("k", new)]), ([], []), ([new], [("n", None)])]
    assert table.changes(None) == sorted(((*row, "insert") for row in expected), key=repr)


@pytest.mark.parametrize("kind", ["list", "map"])
def test_files_that_differ_only_in_nested_ids_are_each_read_by_their_own(tmp_path, kind):
    inner = struct(column(10, "x", "long"))
    type = list_of(2, inner) if kind == "list" else map_of(2, "string", inner)
    table = HandTable(tmp_path / "t", columns=[column(1, "c", type)])

    def holding(item):
        return [item] if kind == "list" else [("k", item)]

    for id in (10, 11):
        item = pa.struct([with_id("x", pa.int64(), id)])
        arrow = pa.list_(item) if kind == "list" else pa.map_(pa.string(), item)
        rows = stored((with_id("c", arrow, 1), [holding({"x": 7})]))
        table.commit(table.data(rows, store_schema=False))
    assert values(table) == [holding({"x": 7}), holding({"x": None})]


def test_a_file_without_ids_is_read_through_the_name_mapping(tmp_path):
    columns = [ID, column(2, "items", list_of(3, struct(column(4, "new", "long"))))]
    table = HandTable(tmp_path / "t", columns=columns)
    table.commit(table.data(pa.table({"things": [[{"old": 5}]], "key": [1], "id": [9]})))
    with pytest.raises(ChangeSetError, match="no field ids, and the table has no name mapping"):
        table.changes(None)
    element = {"field-id": 3, "names": ["element"], "fields": [{"field-id": 4, "names": ["old"]}]}
    mapping = [
        {"field-id": 1, "names": ["serial", "key"]},
        {"field-id": 2, "names": ["things"], "fields": [element]},
    ]
    table.metadata["properties"]["schema.name-mapping.default"] = json.dumps(mapping)
    table.save()
    assert table.changes(None) == [(1, [{"new": 5}], "insert")]


@pytest.mark.parametrize(
    ("type", "avro", "value", "expected"),
    [
        ("string", "string", "a/b", "a/b"),
        ("string", "string", None, None),
        ("boolean", "boolean", False, False),
        ("long", "int", -3, -3),
        ("double", "double", -0.0, -0.0),
        ("date", {"type": "int", "logicalType": "date"}, 1, date(1970, 1, 2)),
        ("timestamptz", "long", 1, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        (
            "decimal(38, 2)",
            "bytes",
            (-(10**37) - 1).to_bytes(16, signed=True),
            Decimal(f"-1{'0' * 35}.01"),
        ),
        ("uuid", {"type": "fixed", "name": "u", "size": 16}, AN_ID.bytes, AN_ID),
    ],
)
def test_a_missing_column_takes_its_identity_partition_value(tmp_path, type, avro, value, expected):
    spec = [{"source-id": 2, "field-id": 1000, "name": "p", "transform": "identity"}]
    table = HandTable(tmp_path / "t", columns=[ID, column(2, "c", type)], specs=[spec])
    table.partition_types["p"] = avro
    table.commit(table.data(ONE_ROW, (0, (value,))))
    (found,) = values(table)
    assert (found, str(found)) == (expected, str(expected))


def test_other_transforms_give_no_value(tmp_path):
    spec = [{"source-id": 2, "field-id": 1000, "name": "region", "transform": "truncate[1]"}]
    table = HandTable(tmp_path / "t", specs=[spec])
    table.commit(table.data(ONE_ROW, (0, ("e",))))
    assert table.changes(None) == [(1, None, None, "insert")]


@pytest.mark.parametrize(
    ("type", "default", "expected"),
    [
        ("boolean", False, False),
        ("int", 34, 34),
        ("float", 1, 1.0),
        ("decimal(9,2)", "14.20", Decimal("14.20")),
        ("date", "2017-11-16", date(2017, 11, 16)),
        ("time", "22:31:08.123456", time(22, 31, 8, 123456)),
        ("timestamp", "2017-11-16T22:31:08", datetime.fromisoformat("2017-11-16T22:31:08")),
        ("timestamptz", "2017-11-16T22:31:08+00:00", datetime(2017, 11, 16, 22, 31, 8, 0, UTC)),
        ("uuid", str(AN_ID), AN_ID),
        ("fixed[2]", "00ff", b"\x00\xff"),
        ("binary", "00FF", b"\x00\xff"),
        ("unknown", None, None),
        (list_of(3, "date"), ["1970-01-02", None], [date(1970, 1, 2), None]),
        (map_of(3, "string", "int"), {"keys": ["a"], "values": [1]}, [("a", 1)]),
        (struct(column(3, "x", "int", **{"initial-default": 5})), {}, {"x": 5}),
        (struct(column(3, "x", "int", **{"initial-default": 5})), None, None),
    ],
)
def test_older_rows_take_a_new_columns_initial_default(tmp_path, type, default, expected):
    added = column(2, "c", type, **{"initial-default": default})
    table = HandTable(tmp_path / "t", version=3, columns=[ID, added])
    table.commit(table.data(ONE_ROW))
    assert values(table) == [expected]


def _typed(tmp_path, type, array, **options):
    table = HandTable(tmp_path / "t", version=3, columns=[column(1, "c", type)])
    table.commit(table.data(stored((with_id("c", array.type, 1), array)), **options))
    return table


@pytest.mark.parametrize(
    ("type", "array", "expected"),
    [
        ("long", pa.array([1], pa.int32()), 1),
        ("double", pa.array([0.5], pa.float32()), 0.5),
        ("decimal(20, 1)", pa.array([Decimal("1.5")]), Decimal("1.5")),
        ("timestamp", pa.array([date(2020, 1, 2)]), datetime.fromisoformat("2020-01-02")),
        ("string", pa.array(["a"]).dictionary_encode(), "a"),
        ("string", pa.array([b"a"]), "a"),
        ("uuid", pa.array([AN_ID.bytes], pa.binary(16)), AN_ID),
        ("uuid", pa.array([AN_ID.bytes], pa.uuid()), AN_ID),
        ("geometry(srid:4326)", pa.array([b"\x01"]), b"\x01"),
    ],
)
def test_a_stored_type_is_promoted(tmp_path, type, array, expected):
    assert values(_typed(tmp_path, type, array)) == [expected]


def test_int96_timestamps_keep_far_dates(tmp_path):
    far = datetime(9999, 12, 31, tzinfo=UTC)
    table = _typed(tmp_path, "timestamptz", pa.array([far]), use_deprecated_int96_timestamps=True)
    assert values(table) == [far]


@pytest.mark.parametrize(
    ("type", "array", "cause"),
    [
        ("string", pa.array([1]), "column c has the type string, which cannot hold the int64"),
        ("int", pa.array([2**40]), "cannot hold"),
        ("float", pa.array([0.1]), "cannot hold"),
        ("decimal(9, 1)", pa.array([Decimal("1.25")]), "cannot hold"),
        ("hologram", pa.array([1]), "column c has the type hologram"),
        ("variant", pa.array([{"metadata": b"", "value": b"", "typed_value": 1}]), "shredded"),
    ],
)
def test_values_that_the_column_cannot_hold_are_refused(tmp_path, type, array, cause):
    with pytest.raises(ChangeSetError, match=cause):
        values(_typed(tmp_path, type, array))
