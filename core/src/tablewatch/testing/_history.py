"""The rules that every format's history must keep."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import pytest

from tablewatch._model.errors import TableError
from tablewatch._model.history import Kind, Position
from tablewatch._tables.table import Table
from tablewatch._watching.watch import Watch


class Writer(ABC):
    """Changes one table, which need not exist before the first `append`."""

    @abstractmethod
    def table(self) -> Table:
        """A new `Table` for it, with whatever options it needs."""

    @abstractmethod
    def append(self) -> str:
        """Make one commit that adds rows, and give its version."""

    @abstractmethod
    def compact(self) -> None:
        """Commit maintenance that changes no row. It is called after two or more appends."""

    @abstractmethod
    def expire(self) -> None:
        """Remove every commit but the newest from the history."""

    @abstractmethod
    def recreate(self) -> None:
        """Drop the table, so that the next `append` goes to a new one at the same address."""

    def drop(self) -> None:
        """Leave no table at the address. Override it if `recreate` leaves an empty one."""
        self.recreate()

    def roll_back(self, version: str) -> None:
        """Move the head back to a version, in a format that can."""
        pytest.skip("the format has no rollback")


_News = tuple[str, str | None]


class _Watches:
    """One watch that lives on and one that starts afresh at each poll. They must agree."""

    def __init__(self, writer: Writer, state: Path, policy: dict[str, Any]) -> None:
        self._writer = writer
        self._options = {"state": state, **policy}
        self.running = Watch(writer.table(), name="running", **self._options)

    def poll(self) -> list[_News]:
        with Watch(self._writer.table(), name="restarted", **self._options) as restarted:
            one, other = _poll(self.running), _poll(restarted)
        assert one == other, f"a running watch published {one}, but a restarted one {other}"
        return one

    def expect(self, *expected: _News) -> None:
        published = self.poll()
        assert published == list(expected), f"expected {list(expected)}, but got {published}"


def _poll(watch: Watch) -> list[_News]:
    events = watch.poll(lambda event: None)
    return [("gap" if each.history_gap else each.change, each.version) for each in events]


_Start = Callable[..., _Watches]


class FormatConformance:
    """Subclass this as `Test...`, with a `writer` fixture that gives a `Writer`."""

    @pytest.fixture
    def writer(self) -> Writer:
        raise NotImplementedError("Define a `writer` fixture that gives a Writer for a new table.")

    @pytest.fixture
    def start(self, writer: Writer, tmp_path_factory: pytest.TempPathFactory) -> Iterator[_Start]:
        with ExitStack() as stack:

            def watch(*, polled: bool = True, **policy: Any) -> _Watches:
                watches = _Watches(writer, tmp_path_factory.mktemp("state") / "state.db", policy)
                stack.enter_context(watches.running)
                if polled:
                    watches.poll()
                return watches

            yield watch

    def test_a_cold_start_enrolls_at_the_head(self, writer: Writer, start: _Start) -> None:
        *_, head = _append(writer, 3)
        start(polled=False).expect(("enrollment", head))

    def test_an_unchanged_table_is_silent(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watches = start()
        watches.expect()
        watches.expect()

    def test_new_data_fires_once_for_the_newest(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watches = start()
        watches.expect(("new_version", writer.append()))
        watches.expect(("new_version", _append(writer, 2)[-1]))

    def test_every_commit_is_given_in_order(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watches = start(every_commit=True)
        watches.expect(*[("new_version", version) for version in _append(writer, 3)])

    def test_compaction_does_not_fire(self, writer: Writer, start: _Start) -> None:
        _append(writer, 2)
        watches = start()
        writer.compact()
        watches.expect()

    def test_data_behind_compaction_fires(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watches = start()
        version = writer.append()
        writer.compact()
        watches.expect(("new_version", version))

    def test_expiry_past_the_checkpoint_is_a_gap(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watches = start()
        *_, head = _append(writer, 3)
        writer.expire()
        watches.expect(("gap", head))
        watches.expect(("new_version", writer.append()))

    def test_expiry_behind_the_checkpoint_is_silent(self, writer: Writer, start: _Start) -> None:
        _append(writer, 3)
        watches = start()
        writer.expire()
        watches.expect()
        watches.expect(("new_version", writer.append()))

    @pytest.mark.parametrize("commits", [1, 2, 3], ids=["shorter", "as long", "longer"])
    def test_recreation_is_reported(self, writer: Writer, start: _Start, commits: int) -> None:
        _append(writer, 2)
        watches = start()
        writer.recreate()
        watches.expect(("recreated", _append(writer, commits)[-1]))
        watches.expect(("new_version", writer.append()))

    def test_a_rollback_is_reported(self, writer: Writer, start: _Start) -> None:
        first, _ = _append(writer, 2)
        watches = start()
        writer.roll_back(first)
        watches.expect(("rollback", writer.append()))
        watches.expect(("new_version", writer.append()))

    def test_a_missing_table_is_an_error(self, writer: Writer, start: _Start) -> None:
        writer.append()
        watch = start().running
        before = watch.checkpoint()
        writer.drop()
        with pytest.raises(TableError):
            _poll(watch)
        assert watch.checkpoint() == before, "the checkpoint moved"

    def test_a_baseline_counts_as_published(self, writer: Writer, start: _Start) -> None:
        first, _, head = _append(writer, 3)
        start(polled=False, baseline=head).expect()
        start(polled=False, baseline=first).expect(("new_version", head))

    def test_history_is_oldest_first_with_zoned_times(self, writer: Writer) -> None:
        versions = _append(writer, 3)
        with writer.table() as table:
            commits = table.history().commits
        found = [each.version for each in commits if each.kind is Kind.DATA]
        assert found == versions, f"appended {versions}, but the history has {found}"
        naive = [each.version for each in commits if each.timestamp and not each.timestamp.tzinfo]
        assert not naive, f"the times of {naive} have no time zone"

    def test_reading_resumes_from_any_commit(self, writer: Writer) -> None:
        _append(writer, 3)
        with writer.table() as table:
            commits = table.history().commits
            for index, commit in enumerate(commits):
                history = table.reader.read(commit.position)
                found = [each.version for each in history.commits]
                expected = [each.version for each in commits[index + 1 :]]
                assert history.found, f"the position of {commit.version} was not found"
                assert found == expected, f"{expected} follow {commit.version}, but got {found}"

    def test_positions_survive_json(self, writer: Writer) -> None:
        _append(writer, 2)
        with writer.table() as table:
            history = table.history()
        for position in (history.head, *(each.position for each in history.commits)):
            stored = msgspec.json.decode(msgspec.json.encode(position), type=Position)
            assert stored == position, f"{position} comes back from the store as {stored}"


def _append(writer: Writer, count: int) -> list[str]:
    return [writer.append() for _ in range(count)]
