"""`tablewatch apply`, as a user runs it."""

import inspect
import json
import signal
import subprocess
from contextlib import closing

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch_cdc import Csv, Dumps, Shape, Validity, apply
from tablewatch_cdc._engines.duckdb import DuckDBEngine
from tablewatch_cdc._model.groups import flattened
from tablewatch_cdc._model.options import flags
from tests.support.cli import TABLEWATCH, json_lines, run
from tests.support.scd import feed_table, model, parquet, rows, stream


def test_the_contracts_flags_make_an_iceberg_table_that_history_reads(tmp_path):
    records, target = stream(1, 50), tmp_path / "target"
    given = ["--key", "id", "--scd", "2", "--sequence-by", "seq", "--delete-when", "op = 'D'"]
    given += ["--except", "op", "--except", "seq", "--track-except", "b"]
    source = parquet(tmp_path, feed_table(records))
    (summary,) = json_lines("apply", source, target, *given, "--target-format", "iceberg")
    assert rows(target) == model(records, scd=2, track_except="b")
    assert (summary["read"], summary["committed"]) == (50, True)
    (history,) = json_lines("history", target)
    assert (history["head"], history["commits"][-1]["kind"]) == (summary["version"], "data")


def test_wrong_usage_exits_2_and_a_missing_source_1(tmp_path):
    arguments = ["apply", tmp_path / "none", tmp_path / "target", "--key", "id"]
    assert "SCD1 tracks no history" in run(*arguments, "--track", "a", status=2).stderr
    assert "none: there is no such" in run(*arguments, status=1).stderr


@pytest.mark.parametrize("flag", ["--resync", "--interval=1s", "--format=delta", "--wake=local"])
def test_a_flag_that_would_do_nothing_is_refused(tmp_path, flag):
    arguments = [
        parquet(tmp_path, {"id": [1]}),
        tmp_path / "target",
        "--key=id",
        "--sequence-by=id",
    ]
    error = run("apply", *arguments, flag, status=2).stderr
    assert f"{flag.partition('=')[0]} does not apply" in error


def test_a_folder_of_files_is_not_taken_for_the_table_that_format_names(source, target):
    source.mkdir()
    parquet(source, {"id": [1]})
    arguments = ["apply", source, target, "--key=id", "--sequence-by=id", "--format=delta"]
    assert "not a table of the format delta" in run(*arguments, status=1).stderr


def test_every_option_is_an_argument_of_apply_with_the_same_default():
    arguments = {name: each.default for name, each in inspect.signature(apply).parameters.items()}
    groups = {"shape": Shape(), "csv": Csv(), "dumps": Dumps(), "validity": Validity()}
    arguments |= flattened(groups)
    for option in flags():
        assert arguments[option.name] in (None, option.default)


def test_follow_applies_each_change_until_it_is_stopped(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    command = [TABLEWATCH, "apply", source, target, "--key=id", "--follow", "--interval=50ms"]
    write_deltalake(source, pa.table({"id": [1]}))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["applied"] == 1
            write_deltalake(source, pa.table({"id": [2]}), mode="overwrite")
            assert json.loads(process.stdout.readline())["applied"] == 2
        finally:
            process.terminate()
    assert process.returncode == 0
    assert rows(target) == [(2,)]


def test_ctrl_c_during_a_query_stops_the_run_instead_of_failing_it():
    # A signal of its own, since a background job ignores SIGINT.
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with closing(DuckDBEngine()) as engine:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            with pytest.raises(KeyboardInterrupt):
                engine.rows("(SELECT sum(hash(range)) FROM range(300000000))")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
