"""Targets and auxiliary tables of every released format can still be applied to."""

import shutil
from pathlib import Path

import pytest

from tablewatch_cdc import ApplyError, apply
from tests.support.scd import FORMATS, MODES, feed, parquet, rows
from tests.targets.support import moved_copy


@pytest.fixture
def folder(tmp_path):
    return moved_copy(Path(__file__).with_name("v1"), "/tmp/tablewatch-v1", tmp_path / "v1")


@pytest.mark.parametrize("format", FORMATS)
def test_version_1_gives_back_hidden_values_and_tombstones(folder, format):
    late = [("k", "B", "q", "U", 12), ("gone", "A", "x", "U", 11), ("k", "Z", "z", "U", 9)]
    summary = feed(folder / format, late, max_lateness=10, **MODES["scd2_track_a"])
    assert summary.rejected == 1
    assert rows(folder / format) == [
        ("gone", "A", "x", 11, 20),
        ("k", "A", "y", 5, 12),
        ("k", "A", "z", 15, 20),
        ("k", "B", "q", 12, 15),
        ("k", "C", "w", 20, None),
    ]


def test_version_1_of_a_mirror_goes_on_from_its_position(folder, caplog):
    assert apply(folder / "source", folder / "mirror", keys="id", scd=2).applied == 1
    assert rows(folder / "mirror", "id", "v", "__END_AT") == [(1, "a", None), (2, "b", None)]
    assert "whole table" not in caplog.text


def test_a_newer_state_is_refused(folder):
    path = max((folder / "delta" / "_delta_log").glob("*.json"))
    path.write_text(path.read_text().replace(r"{\"schema\":1,\"id\"", r"{\"schema\":99,\"id\""))
    with pytest.raises(ApplyError, match=r"newer release \(schema 99"):
        feed(folder / "delta", [], **MODES["scd2_track_a"])


@pytest.mark.parametrize("scd", [1, 2])
def test_version_1_with_times_that_it_sorted_as_text_is_mended_by_a_replay(tmp_path, scd):
    target = shutil.copytree(Path(__file__).with_name("v1-text") / f"scd{scd}", tmp_path / "t")
    times = ["2025-03-04T08:15:00Z", "2025-03-04T08:15:00.250Z"]
    assert rows(target, "v", *["__END_AT"] * (scd - 1))[0] == ("a", None)[:scd]
    source = parquet(tmp_path, {"id": [1, 1], "v": ["a", "b"], "seq": times})
    apply(source, target, keys="id", sequence_by="seq", scd=scd)
    history = [(1, "a", times[0], *times), (1, "b", times[1], times[1], None)]
    assert rows(target) == (history if scd == 2 else [(1, "b", times[1])])
