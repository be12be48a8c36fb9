"""Reading less: by time, by column and by condition."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, ChangeSetError, ConfigError, Table
from tablewatch.rows import Plan, Side, Split, SplitFile, json_values
from tests.changes.test_plans import Planner
from tests.support.change_sets import assert_is_difference, read, tuples


@pytest.fixture
def table(tmp_path):
    old = {"id": [1, 2, 3], "status": ["new", "new", "paid"], "amount": [10, 20, 30]}
    new = {"id": [1, 2, 3], "status": ["paid", "new", "paid"], "amount": [10, 25, 30]}
    for rows in (old, new):
        write_deltalake(tmp_path / "t", pa.table(rows), mode="overwrite")
    return tmp_path / "t"


@pytest.mark.parametrize("per_commit", [False, True])
def test_a_row_whose_chosen_columns_did_not_change_is_not_listed(table, per_commit):
    rows = read(table, 0, key="id", columns=["AMOUNT"], per_commit=per_commit)
    assert rows.select(range(3)).to_pylist() == [
        {"id": 2, "amount": 20, "_change_type": "update_preimage"},
        {"id": 2, "amount": 25, "_change_type": "update_postimage"},
    ]


def test_a_row_that_leaves_the_filter_is_a_delete(table):
    assert tuples(table, 0, key="id", columns="id", where="Status = 'new'") == [(1, "delete")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["price"]}, "no column 'price'. Use one of: id, status, amount"),
        ({"columns": []}, "no column is chosen"),
        ({"where": "price > 1"}, "no column 'price'"),
        ({"where": "id IN (SELECT 1)"}, "may not hold"),
        ({"where": "read_text('/etc/passwd') = ''"}, "may not hold"),
        ({"where": "id = 1; DROP TABLE t"}, "not one expression"),
        ({"where": "status > 5"}, "Compare each column with a value of its type"),
        ({"where": "id = 'one'"}, "Compare each column with a value of its type"),
    ],
)
def test_a_wrong_view_is_a_clear_error(table, options, message):
    with pytest.raises(ConfigError, match=message):
        read(table, 0, **options)


def test_times_mean_the_table_as_it_stood(table):
    write_deltalake(table, pa.table({"id": [4], "status": ["x"], "amount": [0]}), mode="append")
    first, second, third = (each.timestamp for each in Table(table).history().commits)

    def versions(*times):
        changes = ChangeSet.during(table, *times)
        return changes.from_version, changes.to_version

    assert versions(first) == ("0", "2")
    assert versions(second, third - timedelta(microseconds=1)) == ("1", "1")
    assert versions(first.astimezone(UTC).replace(tzinfo=None).isoformat(" "), second) == ("0", "1")
    assert versions(None, date(2999, 1, 1)) == (None, "2")
    with pytest.raises(ChangeSetError, match="before its retained history") as error:
        versions("2001-01-01")
    assert versions(error.value.advice.split()[1]) == ("0", "2")
    with pytest.raises(ConfigError, match="not a time"):
        versions("03/04/2026")
    with pytest.raises(ConfigError, match="earlier time first"):
        versions(third, first)


def test_a_stored_id_notices_a_recreated_table(table, tmp_path):
    before = ChangeSet.between(table, None, 0)
    assert ChangeSet.between(table, "0", table_id=before.table_id).reload_reason is None
    table.rename(tmp_path / "old")
    write_deltalake(table, pa.table({"id": [9]}))
    changes = ChangeSet.between(table, "1", table_id=before.table_id)
    assert "recreated" in changes.reload_reason
    assert pa.table(changes.full())["id"].to_pylist() == [9]


COLUMNS = {
    "n": (pa.int64(), [None, -3, 0, 9, 10, 2**53 + 1]),
    "s": (pa.string(), [None, "", "10", "9", "a", "é"]),
    "f": (pa.float64(), [None, float("nan"), -1.5, 2.0, float("inf")]),
    "d": (pa.decimal128(5, 2), [None, Decimal("9.50"), Decimal("10.00")]),
    "t": (
        pa.timestamp("us", "UTC"),
        [None, *(datetime(2026, 3, d, 23, tzinfo=UTC) for d in (1, 2, 4))],
    ),
    "p": (pa.string(), [None, "2026-03-01", "2026-04-01"]),
}
TESTS = [
    *("n = 9", "n > 9", "9 >= n", "n < 0.5", "n <> 0", "n IN (0, 10, NULL)", "n BETWEEN 0 AND 9"),
    *(
        "n = 9007199254740993",
        "n IS NULL",
        "n + 1 = 10",
        "n NOT IN (0, 9)",
        "n NOT BETWEEN 0 AND 9",
    ),
    *("s = '9'", "s > '9'", "s < 'a'", "s LIKE '1%'", "TRY_CAST(s AS INT) > 9", "s IS NOT NULL"),
    *("f > 5", "f <= -1.5", "f = 'NaN'", "d > 9.6", "d = 9.5", "d < n"),
    *("t >= '2026-03-02'", "CAST(t AS DATE) = '2026-03-02'", "t < '2026-03-02 00:30:00+02'"),
    *("p = '2026-03-01'", "p LIKE '2026-04%'", "p IS NULL", "coalesce(p, 'x') <> 'x'", "true"),
]


class Bounded(Planner):
    """A table of many small files, with the bounds that a format would give."""

    def __init__(self, folder, dice):
        super().__init__(folder)
        self.schema = pa.schema([(name, type) for name, (type, _) in COLUMNS.items()])
        self.tables = [self.random_rows(dice) for _ in range(40)]
        splits = [self.described(number, dice) for number in range(40)]
        self.whole = Plan(None, self.schema, splits)

    def plan(self, start, end, columns_at, bounds=()):
        return self.whole

    def random_rows(self, dice):
        columns = {name: dice.choices(values, k=2) for name, (_, values) in COLUMNS.items()}
        return pa.table(columns | {"p": columns["p"][:1] * 2}, self.schema)

    def described(self, number, dice):
        rows, bounds = self.tables[number], {}
        pa.parquet.write_table(rows, self.folder / f"{number}")
        for name in dice.sample(list(COLUMNS), 5):
            ends = pa.compute.min_max(rows[name]).values()
            pair = tuple(json_values(pa.array([end.as_py() for end in ends], rows[name].type)))
            bounds[name] = (None, None) if "NaN" in pair else pair
        partition = {"p": rows["p"][0].as_py()}
        return Split((SplitFile(f"{number}", 1),), (Side.ADDED,), 2, partition, bounds)


def test_pruning_never_loses_a_row(tmp_path):
    dice = random.Random(1)
    planner = Bounded(tmp_path, dice)
    db = duckdb.connect().execute("SET TimeZone = 'UTC'")
    db.register("everything", pa.concat_tables(planner.tables))
    shapes = ["{} AND {}", "{} OR {}", "NOT ({} AND {})", "NOT ({} OR NOT {})"]
    mixed = [dice.choice(shapes).format(*dice.sample(TESTS, 2)) for _ in range(20)]
    for where in TESTS + mixed:
        rows = pa.table(db.sql(f"FROM everything WHERE {where}")).to_pylist()
        assert_is_difference(planner.read(1, where=where).read_all(), [], rows, list(COLUMNS))


@pytest.mark.parametrize("where", ["n = 9", "p LIKE '2026-04%'", "CAST(t AS DATE) > '2026-03-02'"])
def test_files_that_bounds_rule_out_are_not_fetched(tmp_path, where):
    planner = Bounded(tmp_path, random.Random(1))
    planner.read(1, where=where).read_all()
    assert 0 < len(planner.storage.requests) < 32


def test_a_planner_may_rule_out_a_value(tmp_path):
    planner = Bounded(tmp_path, random.Random(1))
    asked = Counter()
    planner.may_hold = lambda plan, split, column, value: asked.update([(column, value)])
    assert not planner.read(1, where="(d IN (9.5, 10)) AND (n = 0 OR s = '')").read_all()
    assert set(asked) == {("d", "9.50"), ("d", "10.00")}


def test_other_partitions_of_a_real_table_need_not_even_exist(tmp_path):
    rows = pa.table({"day": [date(2026, 3, 1), date(2026, 3, 2)], "id": [1, 2]})
    write_deltalake(tmp_path, rows, partition_by=["day"])
    DeltaTable(tmp_path).update(new_values={"id": 5})
    for file in (tmp_path / "day=2026-03-02").iterdir():
        file.unlink()
    for per_commit in (False, True):
        found = read(tmp_path, 0, where="day = '2026-03-01'", per_commit=per_commit)
        assert found["id"].to_pylist() == [1, 5]
