"""Targets whose state has what version 2 added carry on, each by its stored options alone."""

import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tablewatch_cdc import Dumps, apply
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._sources.seen import SeenRecord, digest
from tests.support.scd import ordered, rows
from tests.targets.support import moved_copy, opener

MADE_IN = "/tmp/tablewatch-v2"


@pytest.fixture
def folder(tmp_path):
    return moved_copy(Path(__file__).with_name("v2"), MADE_IN, tmp_path / "v2")


def lines(*records):
    return io.BytesIO("\n".join(map(json.dumps, records)).encode())


def march(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def test_a_tiebreak_a_text_order_unchanged_values_and_sql_are_kept(folder):
    """Key 1 had (a, x) at 0/9, and (b, unchanged) at 0/1A with the tiebreak 2. Key 2 had (c, y)."""
    later = lines(
        {"id": 1, "v": "loses the tie", "w": "?", "op": "U", "seq": "0/1A", "n": 1},
        {"id": 1, "v": "late", "w": "z", "op": "U", "seq": "0/F", "n": 1},
        {"id": 2, "op": "D", "seq": "0/10", "n": 1},
        {"id": 0, "v": "dropped", "op": "U", "seq": "0/10", "n": 1},
    )
    apply(later, folder / "tiebreak")
    assert rows(folder / "tiebreak") == [
        (1, "A", "x", "0/9", "0/F"),
        (1, "B", "z", "0/1A", None),
        (1, "LATE", "z", "0/F", "0/1A"),
        (2, "C", "y", "0/9", "0/10"),
    ]


def test_debeziums_order_omitted_values_and_truncate_are_kept(folder):
    """Key 1 had (a, x) at 1:00 and (b, omitted) at 3:00, and the table was truncated at 5:00."""

    def update(hour, **row):
        source = {"table": "t", "lsn": hour * 100, "ts_ms": int(march(1, hour).timestamp()) * 1000}
        return {"op": "u", "after": row, "source": source}

    apply(lines(update(2, id=1, v="a", w="y"), update(4, id=2, v="c", w="z")), folder / "debezium")
    assert rows(folder / "debezium") == [
        (1, "a", "x", march(1, 1), march(1, 2)),
        (1, "a", "y", march(1, 2), march(1, 3)),
        (1, "b", "y", march(1, 3), march(1, 5)),
        (2, "c", "z", march(1, 4), march(1, 5)),
    ]


def test_the_times_of_dumps_are_kept(folder):
    """Key 1 was `a` on the 1st and the 3rd. Key 2 was `b` on the 1st, and missing on the 3rd."""
    apply(lines({"id": 1, "v": "z"}), folder / "dumps", dumps=Dumps(snapshot_at="2026-03-02"))
    assert rows(folder / "dumps") == ordered(
        [
            (1, "a", march(1), march(2)),
            (1, "z", march(2), march(3)),
            (1, "a", march(3), None),
            (2, "b", march(1), march(2)),
        ]
    )


def test_a_seeds_history_and_its_names_are_kept_without_the_seed(folder):
    """The seed had key 1 as `a` from 10 and `b` from 30, and a feed added key 2."""
    apply(lines({"id": 1, "v": "late", "seq": 20}), folder / "seeded")
    assert rows(folder / "seeded", "id", "v", "since", "until", "is_current") == [
        (1, "a", 10, 20, False),
        (1, "b", 30, None, True),
        (1, "late", 20, 30, False),
        (2, "c", 40, None, True),
    ]


def test_a_folders_files_stay_seen(folder, tmp_path, caplog):
    """It had 40 files. A copy of one has another tag, so the record itself is asked."""
    (tmp_path / "landing").mkdir()
    (tmp_path / "landing/new.csv").write_text("id,v,seq\nk,new,40\n")
    assert apply(tmp_path / "landing", folder / "folder").files == 1
    assert rows(folder / "folder") == [("k", "new", 40)]
    writer = opener(folder / "folder", "delta")()
    seen = SeenRecord(writer).digests(TargetState.decode(writer.read().state).seen)
    assert len(seen) == 41
    assert digest(f"{MADE_IN}/landing/7.csv", "16-1798517432000214743") in seen
    assert "is lost" not in caplog.text


@pytest.mark.parametrize(
    ("name", "schema"),
    [("tiebreak", 2), ("debezium", 2), ("dumps", 2), ("seeded", 2), ("folder", 1)],
)
def test_a_state_is_written_as_version_2_only_where_version_1_would_be_misread(
    folder, name, schema
):
    stored = opener(folder / name, "iceberg" if name == "dumps" else "delta")().read().state
    written = TargetState.decode(stored).encode()
    assert json.loads(stored)["schema"] == json.loads(written)["schema"] == schema
