"""Run with `./run nox -s dbt`. The command is the one in docs/summaries.md."""

import shutil
import subprocess
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.docs import snippets

pytestmark = pytest.mark.dbt
FIRST, SECOND, THIRD = (date(2026, 3, day) for day in (1, 2, 3))


def append(*rows):
    days, amounts = zip(*rows, strict=True)
    table = pa.table({"day": days, "amount": amounts})
    write_deltalake("orders", table, partition_by=["day"], mode="append")


def rebuild(status=0):
    (command,) = snippets("docs/summaries.md", __file__)
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    with duckdb.connect("warehouse.duckdb") as db:
        return {day: tuple(rest) for day, *rest in db.sql("FROM daily_totals").fetchall()}


def test_only_the_days_that_changed_are_rebuilt(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent, tmp_path / "project"))
    append((FIRST, 1), (SECOND, 2), (THIRD, 3))
    before = rebuild()
    assert {day: total for day, (total, _) in before.items()} == {FIRST: 1, SECOND: 2, THIRD: 3}

    append((FIRST, 10))
    DeltaTable("orders").optimize.compact()
    late = rebuild()
    assert late == before | {FIRST: (11, late[FIRST][1])}

    # A failed run is made up for, and a day that has lost all its rows goes.
    DeltaTable("orders").delete("day = '2026-03-02'")
    broken = Path("models/broken.sql")
    broken.write_text("{{ ref('nothing') }}")
    assert rebuild(status=1) == late
    broken.unlink()
    assert rebuild() == {FIRST: late[FIRST], THIRD: before[THIRD]}
