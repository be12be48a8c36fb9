"""Moving in: own names for the validity columns, a current flag, and a seed."""

import itertools
import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ConfigError
from tablewatch_cdc import ApplyError, Dumps, Validity, apply
from tests.support.scd import (
    MODES,
    Crash,
    both_engines,
    crashing,
    feed,
    live_files,
    model,
    ordered,
    parquet,
    read,
    rows,
    shuffled,
    stream,
)

NAMES = Validity(valid_from="valid from", valid_to="To", current="is_current")
BOUNDS = {"valid_from": "since", "valid_to": "until"}
COLUMNS = "id", "a", "b", "valid from", "To", "is_current"


def flagged(history):
    return ordered((*row, row[-1] is None) for row in history)


def day(number, zone=None):
    return number and datetime(2026, 3, number, tzinfo=zone)


def seed_of(folder, *history, **more):
    columns = zip(("id", "v", "since", "until"), zip(*history, strict=True), strict=True)
    return parquet(folder, dict(columns) | more)


def dated(*history):
    return [(key, value, day(start), day(end)) for key, value, start, end in history]


def by_day(target):
    found = rows(target, "id", "v", "since", "until")
    return [(key, value, start.day, end and end.day) for key, value, start, end in found]


def start(source, target, seed, validity=BOUNDS, **options):
    return apply(source, target, keys="id", scd=2, seed=seed, validity=validity, **options)


@pytest.mark.parametrize(
    ("format", "layout"),
    [
        ("delta", {"partition_by": ["IS_CURRENT", "a"], "merge_on_read": True}),
        ("iceberg", {"partition_by": "is_current"}),
    ],
)
def test_named_columns_and_the_flag_follow_late_changes(target, format, layout):
    records = stream(3, 120, keys=8)
    first, *later = shuffled(records, 3, 3)
    feed(target, first, scd=2, validity=NAMES, target_format=format, **layout)
    for batch in later:
        feed(target, batch, scd=2)
    assert read(target).column_names == list(COLUMNS)
    assert rows(target, *COLUMNS) == flagged(model(records, scd=2))
    for file in live_files(target):
        assert file.partition["is_current"].as_py() == bool(file.nulls["To"])


def test_a_change_in_order_reads_no_closed_rows_under_other_names(target):
    feed(target, [("k", "A", "x", "U", 1), ("k", "B", "x", "U", 2)], scd=2, validity=NAMES)
    (closed,) = (file for file in live_files(target) if not file.nulls["To"])
    with open(closed.location, "wb"):
        assert feed(target, [("k", "C", "x", "U", 3)], scd=2).updated == 1


def test_the_owners_constraints_and_change_feed_see_the_named_columns(target):
    feed(target, [("k", "A", "x", "U", 1)], scd=2, validity=BOUNDS | {"current": "open"})
    DeltaTable(target).alter.add_constraint({"short": "open OR until - since < 10"})
    DeltaTable(target).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    with pytest.raises(ApplyError, match="short"):
        feed(target, [("k", "B", "x", "U", 20)], scd=2)
    version = int(feed(target, [("k", None, None, "D", 5)], scd=2).version)
    changes = pa.table(DeltaTable(target).load_cdf(version).read_all())
    assert ordered(map(dict.values, changes.select(["_change_type", "open"]).to_pylist())) == [
        ("update_postimage", False),
        ("update_preimage", True),
    ]


def test_names_that_clash_or_change_are_refused(target):
    record = [("k", "A", "x", "U", 1)]
    with pytest.raises(ApplyError, match=r"'b', which --current names too.*--except b"):
        feed(target, record, scd=2, validity={"current": "B"})
    with pytest.raises(ConfigError, match="one name"):
        feed(target, record, scd=2, validity={"valid_from": "__end_at"})
    with pytest.raises(ConfigError, match="SCD1 has no validity"):
        feed(target, record, validity=BOUNDS)
    with pytest.raises(ConfigError, match="a dict with some of: valid_from"):
        feed(target, record, scd=2, validity={"valid_since": "x"})
    assert not target.exists()

    # The advice for other names works, and a column that is left out may lend its name.
    feed(target, record, scd=2)
    with pytest.raises(ConfigError, match=r"calls that column __START_AT.*as its --seed"):
        feed(target, record, scd=2, validity={"valid_from": "seq"})
    feed(new := target.with_name("new"), [], scd=2, validity={"valid_from": "seq"}, seed=target)
    assert read(new).to_pylist() == [{"id": "k", "a": "A", "b": "x", "seq": 1, "__END_AT": None}]


@pytest.mark.parametrize(
    ("engine", "format", "mode"),
    [
        ("duckdb", "delta", "scd2"),
        ("duckdb", "iceberg", "scd2_track_a"),
        pytest.param("spark", "delta", "scd2", marks=pytest.mark.spark),
    ],
    indirect=["engine"],
)
def test_a_feed_carries_on_from_a_seed_as_if_it_had_made_it(tmp_path, target, engine, format, mode):
    old = model(stream(5, 80, keys=8, sequences=range(2, 40, 2)), **MODES[mode])
    seed = parquet(tmp_path, dict(zip(COLUMNS, zip(*flagged(old), strict=True), strict=True)))
    starts = {(key, since) for key, _, _, since, _ in old}
    changes = [(key, a, b, "U", since) for key, a, b, since, _ in old]
    changes += [(k, None, None, "D", end) for k, *_, end in old if end and (k, end) not in starts]
    live = stream(6, 60, keys=10, sequences=range(1, 60, 2))
    options = MODES[mode] | {"seed": seed, "validity": NAMES, "engine": engine}

    feed(target, [], target_format=format, **options)
    assert rows(target, *COLUMNS) == flagged(old)
    for batch in shuffled(live, 1, 2):
        feed(target, batch, **options)
    assert rows(target, *COLUMNS) == flagged(model(changes + live, **MODES[mode]))


def test_a_crash_anywhere_leaves_the_seed_to_the_next_run(tmp_path):
    seed = seed_of(tmp_path, (1, "a", 1, 5), (1, "b", 5, None))
    source = parquet(tmp_path, {"id": [1], "v": ["late"], "seq": [3]})
    for boundary in itertools.count(1, 2):
        target = tmp_path / str(boundary)
        try:
            with crashing(boundary):
                start(source, target, seed, sequence_by="seq", except_columns="seq")
            break
        except Crash:
            apply(source, target)
        assert rows(target) == [(1, "a", 1, 3), (1, "b", 5, None), (1, "late", 3, 5)]
    assert boundary > 10
    with pytest.raises(ConfigError, match="--seed does not apply: the target started from"):
        apply(source, target, seed=source)


def test_a_mirror_carries_on_after_the_seeds_last_time(tmp_path, source, target):
    for number, values in [(2, "ab"), (4, "cb"), (8, "db"), (9, "eb")]:
        write_deltalake(source, pa.table({"id": [1, 2], "v": [*values]}), mode="overwrite")
        log = max((source / "_delta_log").glob("*.json"))
        actions = [json.loads(line) for line in log.read_text().splitlines()]
        actions[0]["commitInfo"]["timestamp"] = int(day(number, UTC).timestamp() * 1000)
        log.write_text("\n".join(map(json.dumps, actions)))
    old = [(1, "a", 3, 5), (1, "c", 5, None), (2, "b", 3, None)]
    start(source, target, seed_of(tmp_path, *dated(*old)), from_version=0)
    assert by_day(target) == [old[0], (1, "c", 5, 8), (1, "d", 8, 9), (1, "e", 9, None), old[2]]

    # A seed that is newer than the last commit is still followed, not preceded.
    newer = tmp_path / "newer"
    start(source, newer, seed_of(tmp_path, *dated((1, "x", 20, None), (2, "b", 3, None))))
    assert by_day(newer) == [(1, "e", 20, None), (1, "x", 20, 20), old[2]]


def test_dumps_carry_on_and_older_ones_fill_in(tmp_path, target):
    def dump(number, **values):
        file = parquet(tmp_path, {"id": [*values], "v": [*values.values()]})
        return start(file, target, seed, dumps=Dumps(snapshot_at=day(number)))

    old = dated(("j", "a", 5, 10), ("j", "b", 10, None), ("k", "a", 5, None), ("m", "a", 5, None))
    seed = seed_of(tmp_path, *old, dbt_scd_id=[*"wxyz"])
    dump(15, j="b", k="c")
    dump(2, j="z", k="a", m="a", gone="a")
    assert "dbt_scd_id" not in read(target).column_names
    assert by_day(target) == [
        ("gone", "a", 2, 10),
        ("j", "a", 5, 10),
        ("j", "b", 10, None),
        ("j", "z", 2, 5),
        ("k", "a", 2, 15),
        ("k", "c", 15, None),
        ("m", "a", 2, 15),
    ]


@both_engines
def test_a_csv_seed_takes_the_sources_types_and_far_ends_are_open(tmp_path, target, engine, caplog):
    seed = tmp_path / "seed.csv"
    seed.write_text(
        "id,v,note,since,until,live\n1,a,x,2026-03-01,2026-03-05,N\n1,z,x,2026-03-05,2026-03-05,N\n"
        "1,b,x,2026-03-05,2999-12-31,Y\n2,a,x,2026-03-01,9999-12-31,Y\n"
    )
    source = parquet(tmp_path, {"ID": [1], "v": ["c"], "at": [day(7, UTC)]})
    start(source, target, seed, BOUNDS | {"current": "live"}, sequence_by="at", engine=engine)
    assert by_day(target) == [(1, "a", 1, 5), (1, "b", 5, 7), (1, "c", 7, None), (2, "a", 1, None)]
    assert all(at == since for at, since in rows(target, "at", "since"))
    assert "the source has no column note" in caplog.text


def test_a_seed_goes_in_before_its_source_has_anything(tmp_path, source, target):
    source.mkdir()
    seed = seed_of(tmp_path, (1, "a", date(2026, 3, 1), date(2200, 1, 1)))
    options = {"sequence_by": "at", "except_columns": ["at", "op"], "delete_when": "op = 'D'"}
    assert start(source, target, seed, **options).inserted == 1
    (source / "a.csv").write_text("id,op,at\n1,D,2026-03-04\n")
    assert apply(source, target).deleted == 1
    assert by_day(target) == [(1, "a", 1, 4)]


@pytest.mark.parametrize(
    ("history", "more", "problem"),
    [
        ([(1, "a", 1, None), (1, "b", 2, None)], {}, "id=1, since=1 overlaps"),
        ([(1, "a", 1, 3), (1, "b", 2, None)], {}, "id=1, since=1 overlaps"),
        ([(1, "a", 3, 2), (2, "b", 2, None)], {}, "ends before it starts"),
        ([(1, "a", None, 2), (1, "b", 2, None)], {}, "has no since"),
        ([(None, "a", 1, None), (1, "b", 2, None)], {}, "the key 'id' is null"),
        ([(1, "a", 1, 99999999)], {}, "open ones are unknown"),
        ([(1, "a", 1, None)], {"open": [False]}, "open that its end contradicts"),
        ([(1, "a", 1, "soon")], {}, "until that is no valid value"),
        ([(1, "a", day(1), None)], {}, "since is timestamp.*'seq' is int64"),
    ],
)
def test_a_seed_that_is_no_history_is_refused_whole(tmp_path, target, history, more, problem):
    source = parquet(tmp_path, {"id": [1], "v": ["c"], "seq": [9]})
    seed = seed_of(tmp_path, *history, **more)
    with pytest.raises(ApplyError, match=problem) as raised:
        start(source, target, seed, BOUNDS | {"current": "open"}, sequence_by="seq")
    assert raised.value.table.endswith(seed.name)
    assert not target.exists()


@pytest.mark.parametrize("choice", [{"columns": "v"}, {"except_columns": ["wait", "seq"]}])
def test_a_seeds_column_that_is_left_out_is_not_read(tmp_path, target, choice):
    source = parquet(tmp_path, {"id": [1], "v": ["c"], "seq": [9]})
    seed = seed_of(tmp_path, (1, "a", 1, None), wait=[timedelta(1)])
    start(source, target, seed, sequence_by="seq", **choice)
    assert rows(target) == [(1, "a", 1, 9), (1, "c", 9, None)]


def test_a_wrong_option_is_refused_before_the_seed_is_written(tmp_path, target):
    source = parquet(tmp_path, {"id": [1], "v": ["c"], "seq": [9]})
    seed = seed_of(tmp_path, (1, "a", 1, None))
    with pytest.raises(ConfigError, match="no column 'sequence'"):
        start(source, target, seed, sequence_by="sequence")
    with pytest.raises(ConfigError, match=r"seed has no column '__START_AT'.*since, until"):
        start(source, target, seed, None, sequence_by="seq")
    assert not target.exists()


@pytest.mark.parametrize("starts_empty", [False, True])
def test_debeziums_log_carries_on_from_a_seed(tmp_path, source, target, starts_empty):
    def send(op, number, value):
        origin = {"connector": "postgresql", "lsn": number, "ts_ms": day(number, UTC).timestamp()}
        origin["ts_ms"] = int(origin["ts_ms"] * 1000)
        record = {"before": None, "after": {"id": 1, "v": value}, "source": origin, "op": op}
        (source / f"{number}.jsonl").write_text(json.dumps(record))

    source.mkdir()
    if not starts_empty:
        send("r", 6, "b")
    start(
        source,
        target,
        seed_of(tmp_path, *dated((1, "a", 1, 5), (1, "b", 5, None))),
        feed="debezium",
    )
    for change in [("u", 9, "d"), ("u", 7, "c")]:
        send(*change)
        apply(source, target)
    assert read(target).column_names == ["id", "v", "since", "until"]
    assert by_day(target) == [(1, "a", 1, 5), (1, "b", 5, 7), (1, "c", 7, 9), (1, "d", 9, None)]
