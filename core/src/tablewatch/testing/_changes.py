"""The rules that every change reader must keep."""

from __future__ import annotations

import pickle
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import pytest

from tablewatch._changes import ChangeSet
from tablewatch._model.errors import ChangeSetError, TablewatchError
from tablewatch._plugins.registry import default_plugins
from tablewatch._tables.table import Table
from tablewatch.rows import ChangePlanner, Plan

if TYPE_CHECKING:
    import pyarrow as pa

#: How many times each (id, name) is in a table; or, signed, how a change moves that number.
_Rows = Counter[tuple[int, str | None]]
_SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}
_WORKER = """
import pickle, sys
from tablewatch import Table
from tablewatch.testing._changes import read_plans
url, arguments, plans = pickle.load(sys.stdin.buffer)
pickle.dump(read_plans(Table(url, **arguments), plans), sys.stdout.buffer)
"""


class RowWriter(ABC):
    """Changes the rows of one table, with the columns `id` (int64) and `name` (text, nullable)."""

    @abstractmethod
    def table(self) -> Table:
        """A new `Table` for it, with whatever options it needs."""

    @abstractmethod
    def append(self, rows: pa.Table) -> str:
        """Add rows in one commit, creating the table if need be, and give the version."""

    @abstractmethod
    def delete(self, ids: Sequence[int]) -> str:
        """Delete every row that has one of these ids in one commit, and give the version."""

    @abstractmethod
    def compact(self) -> None:
        """Rewrite the files, changing no row."""

    @abstractmethod
    def recreate(self) -> None:
        """Drop the table, so that the next `append` goes to a new one at the same address."""

    def add_column(self, name: str) -> None:
        """Add a column of text, which the rows of later appends have."""
        pytest.skip("the writer adds no column")

    def vacuum(self) -> None:
        """Delete the data files that the head does not need."""
        pytest.skip("the writer deletes no file")


class _History:
    """Writes a table, and keeps what each version must hold."""

    def __init__(self, writer: RowWriter) -> None:
        self.writer = writer
        self.rows: _Rows = Counter()
        self.versions: dict[str, _Rows] = {}

    def append(self, *rows: tuple[int, str | None], **more: list[str]) -> str:
        import pyarrow as pa

        ids, names = zip(*rows, strict=True)
        columns = {"id": pa.array(ids, pa.int64()), "name": pa.array(names, pa.string())}
        return self._note(self.writer.append(pa.table(columns | more)), self.rows + Counter(rows))

    def delete(self, *ids: int) -> str:
        left = Counter({row: count for row, count in self.rows.items() if row[0] not in ids})
        return self._note(self.writer.delete(ids), left)

    def eventful(self) -> list[str]:
        self.append((1, "a"), (2, "b"), (3, None), (3, None))
        self.append((4, "d"), (5, "é"))
        self.delete(2, 4)
        self.append((2, "changed"), (1, "a"))
        self.writer.compact()
        self.delete(3)
        self.append((4, "d"))
        return list(self.versions)

    def expected(self, start: str | None, end: str) -> _Rows:
        change = self.versions[end].copy()
        change.subtract(self.versions[start] if start else {})
        return _tidy(change)

    def read(self, start: str | None, end: str, **options: Any) -> pa.Table:
        with self.writer.table() as table:
            return _read(ChangeSet.between(table, start, end), table, **options)

    def _note(self, version: str, rows: _Rows) -> str:
        self.rows = self.versions[version] = rows
        return version


class ChangeReaderConformance:
    """Subclass this as `Test...`, with a `writer` fixture that gives a `RowWriter`."""

    @pytest.fixture
    def writer(self) -> RowWriter:
        raise NotImplementedError("Define a `writer` fixture that gives a RowWriter.")

    @pytest.fixture
    def history(self, writer: RowWriter) -> _History:
        return _History(writer)

    def test_each_range_is_the_difference_of_its_versions(self, history: _History) -> None:
        for start, end in combinations([None, *history.eventful()], 2):
            assert end is not None
            rows = history.read(start, end)
            assert rows.column_names == ["id", "name", "_change_type"]
            assert _change(rows) == history.expected(start, end), f"from {start} to {end}"
            assert len(rows) == sum(map(abs, _change(rows).values())), "rows do not cancel"

    def test_an_empty_range_has_columns_and_no_rows(self, history: _History) -> None:
        version = history.append((1, "a"))
        rows = history.read(version, version)
        assert (rows.column_names, len(rows)) == (["id", "name", "_change_type"], 0)

    def test_steps_are_the_commits_that_changed_rows(self, history: _History) -> None:
        import pyarrow.compute as pc

        first, *later = versions = history.eventful()
        rows = history.read(first, later[-1], per_commit=True)
        assert pc.unique(rows["_commit_version"]).to_pylist() == later
        for previous, version in zip(versions, later, strict=False):
            own = rows.filter(pc.equal(rows["_commit_version"], version))
            assert _change(own) == history.expected(previous, version), f"in {version}"

    def test_a_whole_table_is_one_step(self, history: _History) -> None:
        head = history.eventful()[-1]
        rows = history.read(None, head, per_commit=True)
        assert set(rows["_commit_version"].to_pylist()) == {head}
        assert _change(rows) == history.rows

    def test_old_rows_take_the_new_columns(self, history: _History) -> None:
        first = history.append((1, "a"), (2, "b"))
        history.writer.add_column("note")
        history.append((3, "c"), note=["new"])
        rows = history.read(first, history.delete(1)).sort_by("id")
        assert rows.select(["id", "note"]).to_pydict() == {"id": [1, 3], "note": [None, "new"]}

    def test_files_that_are_gone_are_an_error_and_never_fewer_rows(self, history: _History) -> None:
        first, *_, head = history.eventful()
        history.writer.vacuum()
        try:
            found = _change(history.read(first, head))
        except ChangeSetError:
            found = history.expected(first, head)
        assert found == history.expected(first, head)
        assert _change(history.read(None, head)) == history.rows

    def test_a_recreated_table_is_refused(self, history: _History) -> None:
        first, second = history.append((1, "a")), history.append((2, "b"))
        with history.writer.table() as table:
            changes = ChangeSet.between(table, first, second)
        history.writer.recreate()
        for id in range(3):
            history.append((id, "other"))
        with history.writer.table() as table, pytest.raises(ChangeSetError):
            _read(changes, table)

    def test_a_range_that_runs_backwards_is_refused(self, history: _History) -> None:
        first, second = history.append((1, "a")), history.append((2, "b"))
        with pytest.raises(TablewatchError):
            history.read(second, first)

    def test_splits_survive_json_and_are_read_elsewhere(self, history: _History) -> None:
        first, *_, head = history.eventful()
        ranges = [(None, head), (first, head)]
        with history.writer.table() as table:
            plans = [_plan(table, start, end) for start, end in ranges]
            tasks = [[replace(plan, splits=[each]) for each in plan.splits] for plan in plans]
            texts = [[task.to_json() for task in each] for each in tasks]
            assert [list(map(Plan.from_json, each)) for each in texts] == tasks
            found = _read_elsewhere(table, texts)
        assert found == [history.expected(start, end) for start, end in ranges]

    def test_what_a_split_says_of_its_rows_is_true(self, history: _History) -> None:
        first, *_, head = history.eventful()
        with history.writer.table() as table, closing(_planner(table)) as planner:
            for plan in (planner.plan(start, head, head, ["id"]) for start in (None, first)):
                for split in plan.splits:
                    batches = list(planner.run(replace(plan, splits=[split])))
                    ids = [id for _, batch in batches for id in batch.column(0).to_pylist()]
                    assert {side for side, batch in batches if len(batch)} <= set(split.sides)
                    assert split.rows in (None, len(ids))
                    low, high = split.bounds.get("id", (0, 9))
                    assert all(low <= id <= high for id in ids)


def read_plans(table: Table, texts: Iterable[Iterable[str]]) -> list[_Rows]:
    """For each group of plans, their rows together, each read by a planner that planned nothing."""
    found = []
    for group in texts:
        change: _Rows = Counter()
        for text in group:
            with closing(_planner(table)) as planner:
                for side, batch in planner.run(Plan.from_json(text)):
                    for row in zip(*(each.to_pylist() for each in batch.columns), strict=True):
                        change[row] += side
        found.append(_tidy(change))
    return found


def _read_elsewhere(table: Table, texts: list[list[str]]) -> list[_Rows]:
    if table.plugins is not default_plugins():  # Another process would not have the plugin.
        return read_plans(table, texts)
    arguments = {name: getattr(table, name) for name in ("format", "storage_options", "options")}
    task = pickle.dumps((table.url, arguments, texts))
    done = subprocess.run([sys.executable, "-c", _WORKER], input=task, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found: list[_Rows] = pickle.loads(done.stdout)
    return found


def _planner(table: Table) -> ChangePlanner:
    reader = table.plugins.part("change_reader", table.format).open(table)
    if not isinstance(reader, ChangePlanner):
        reader.close()
        pytest.skip("the change reader makes no plans")
    return reader


def _plan(table: Table, start: str | None, end: str) -> Plan:
    with closing(_planner(table)) as planner:
        return planner.plan(start, end, end)


def _read(changes: ChangeSet, table: Table, **options: Any) -> pa.Table:
    given = {name: getattr(table, name) for name in ("storage_options", "options", "plugins")}
    return changes.read(**given, **options).read_all()


def _change(rows: pa.Table) -> _Rows:
    change: _Rows = Counter()
    for row in rows.to_pylist():
        change[row["id"], row["name"]] += _SIGNS[row["_change_type"]]
    return _tidy(change)


def _tidy(change: _Rows) -> _Rows:
    return Counter({row: count for row, count in change.items() if count})
