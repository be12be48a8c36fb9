"""A later run needs only its source and target, and says what it did to the keys."""

import os
import pty
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from tablewatch import ConfigError
from tablewatch_cdc import ApplyError, apply
from tablewatch_cdc._model.choices import Choices
from tablewatch_cdc._model.options import Options, plain
from tablewatch_cdc._pipeline import Pipeline
from tests.support.cli import TABLEWATCH
from tests.support.scd import (
    MODES,
    feed,
    feed_table,
    model,
    parquet,
    read,
    rows,
    shuffled,
    stream,
)


def again(target, records, **options):
    return apply(parquet(target.parent, feed_table(records)), target, **options)


@pytest.fixture
def unstored(monkeypatch):
    """Makes a target without stored options, as the first release did."""

    def make(run, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(f"{Pipeline.__module__}.remembered", lambda *_: Choices())
            run(*arguments, **options)

    return make


@pytest.mark.parametrize("mode", MODES)
def test_later_runs_take_the_stored_options_and_count_the_keys(target, mode):
    applied, before = [], {}
    for batch in shuffled(stream(8, 90, keys=25), 8, 3):
        summary = again(target, batch) if applied else feed(target, batch, **MODES[mode])
        applied += batch
        history = model(applied, **MODES[mode])
        assert rows(target) == history
        now = {row[0]: row for row in history if mode == "scd1" or row[-1] is None}
        changed = sum(now[key] != before[key] for key in now.keys() & before.keys())
        assert (summary.inserted, summary.deleted) == (
            len(now - before.keys()),
            len(before - now.keys()),
        )
        assert summary.updated >= changed if mode == "scd1" else summary.updated == changed
        before = now


def test_a_run_with_a_key_takes_nothing_from_the_target_and_each_source_keeps_its_own(
    tmp_path, target
):
    def send(name, op, seq, **options):
        path = tmp_path / name
        path.write_text(f'{{"id": 1, "op": "{op}", "seq": {seq}}}\n')
        apply(path, target, **options)
        return rows(target, "op")

    assert send("a.jsonl", "U", 1, keys="id", sequence_by="seq", delete_when="op = 'D'") == [("U",)]
    assert send("b.jsonl", "D", 2, keys="id", sequence_by="seq") == [("D",)]
    assert send("a.jsonl", "D", 3) == []
    assert send("b.jsonl", "D", 4) == [("D",)]


def test_a_refusals_advice_can_be_added_to_a_run_without_options(tmp_path, target):
    with pytest.raises(ConfigError, match="no target yet"):
        again(target, [])
    feed(target, [("k", "A", "x", "U", 1)])
    retyped = {"id": ["k"], "a": ["B"], "b": [7], "op": ["U"], "seq": [2]}
    with pytest.raises(ApplyError, match="add --except b"):
        apply(parquet(tmp_path, retyped), target)
    apply(parquet(tmp_path, retyped), target, except_columns="b")
    apply(parquet(tmp_path, retyped | {"a": ["C"], "seq": [3]}), target)
    assert rows(target) == [("k", "C", None)]


def test_an_amendment_is_stored_even_if_nothing_is_new(source, target):
    source.mkdir()
    (source / "1.csv").write_text("id;op;seq\n1;U;1\n2;U;1\n")
    apply(source, target, keys="id", sequence_by="seq", csv={"delimiter": ";"})
    assert apply(source, target, delete_when="op = 'D'").committed
    assert not apply(source, target, delete_when="op = 'D'").committed
    # The stored delimiter does not stand in the way of another kind of file.
    apply(parquet(source.parent, {"id": ["1"], "op": ["D"], "seq": [2]}), target)
    assert rows(target, "id") == [("2",)]


def test_a_dumps_time_and_leave_to_delete_hold_for_one_run(tmp_path, target):
    def dump(*ids, **options):
        return apply(parquet(tmp_path, {"id": ids}), target, **options)

    dump(*range(9), keys="id", dumps={"snapshot_at": "2026-03-01", "max_deletes": 20})
    with pytest.raises(ConfigError, match="this one has no time"):
        dump(*range(8))
    assert dump(0, 1, 2, dumps={"snapshot_at": "2026-03-02", "max_deletes": 100}).deleted == 6
    with pytest.raises(ApplyError, match="--max-deletes"):
        dump(0, 1, dumps={"snapshot_at": "2026-03-03"})


@pytest.mark.parametrize("lateness", [timedelta(days=2, microseconds=1), "1e3", 0])
def test_options_come_back_as_they_were_stored(lateness):
    given = {"keys": "id", "columns": [], "max_lateness": lateness, "assignments": "a = b = c"}
    options = Options.parse(plain(given))
    assert (options.columns, options.assignments) == ((), (("a", "b = c"),))
    assert options.max_lateness == (1000 if lateness == "1e3" else lateness)


def test_a_released_target_gives_what_its_state_has(tmp_path):
    made = Path(__file__).parents[1] / "stored_formats/scd/v1/delta"
    target = shutil.copytree(made, tmp_path / "target")
    late = [("k", "C", "v", "U", 30), ("k", None, None, "D", 40)]
    with pytest.raises(ConfigError, match="did not store --delete-when"):
        again(target, late[:1])
    again(target, late[:1], delete_when="op = 'D'")
    again(target, late[1:])
    assert ("k", "C", "v", 20, 40) in rows(target)


def test_a_released_target_that_has_had_deletes_is_known_by_its_log(tmp_path, unstored, caplog):
    for name, op in [("plain", "U"), ("deleting", "D")]:
        records = [("k", "A", "x", op, 1)]
        unstored(feed, tmp_path / name, records, except_columns="seq")
    with pytest.raises(ConfigError, match="did not store --delete-when"):
        again(tmp_path / "deleting", records)
    again(tmp_path / "plain", [("k", "B", "x", "U", 2)])
    assert read(tmp_path / "plain").to_pylist() == [{"id": "k", "a": "B", "b": "x", "op": "U"}]
    assert "going on without one" in caplog.text


def test_a_terminal_is_told_the_counts(tmp_path, target):
    feed(target, [(key, "A", "x", "U", 1) for key in "abc"])
    records = [("a", None, None, "D", 2), *((key, "B", "x", "U", 2) for key in "bcdef")]
    reader, writer = pty.openpty()
    command = [TABLEWATCH, "apply", parquet(tmp_path, feed_table(records)), target]
    subprocess.run(command, stdout=writer, check=True)
    shown = os.read(reader, 1000).decode()
    os.close(reader), os.close(writer)
    assert "inserted 3, updated 2, deleted 1 (files 1, read 6," in shown
