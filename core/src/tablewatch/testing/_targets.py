"""The rules that every target writer must keep."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

import pytest

from tablewatch._model.errors import ConfigError
from tablewatch.targets import CommitConflictError, DataFile, Edit, NewFile, Snapshot, TargetWriter

if TYPE_CHECKING:
    import pyarrow as pa

_Row = dict[str, Any]
_STATE = '{"batch": 1, "text": "é \\" \\\\"}'


class Engine:
    """Does to a target what `apply` does, with a writer that is opened anew for every step."""

    def __init__(
        self, open: Callable[[], TargetWriter], scan: Callable[[], pa.Table] | None = None
    ) -> None:
        self.open, self.scan = open, scan

    def head(self) -> Snapshot:
        snapshot = self.open().read()
        assert snapshot is not None
        return snapshot

    def create(self, rows: pa.Table, **options: Any) -> None:
        edit = Edit(rows.schema, "created", **options)
        try:
            self.open().rules(None, edit)
        except ConfigError as error:
            if not options:
                raise
            pytest.skip(error.problem)
        self.open().submit(None, edit)

    def write(self, base: Snapshot, rows: pa.Table) -> NewFile:
        import pyarrow as pa
        import pyarrow.parquet as pq

        writer, sink = self.open(), pa.BufferOutputStream()
        pq.write_table(rows.cast(writer.file_schema(base, rows.schema)), sink, row_group_size=2)
        content, location = sink.getvalue(), f"{base.folder}/part-{uuid.uuid4()}.parquet"
        with writer.open(location, "wb") as file:
            file.write(content.to_pybytes())
        partition = {name: rows[name][0] for name in base.partition_by}
        return NewFile(
            location, len(content), pq.read_metadata(pa.BufferReader(content)), partition
        )

    def add(self, *files: pa.Table, state: str = _STATE, **more: Any) -> str | None:
        base = self.head()
        add = [self.write(base, rows) for rows in files]
        return self.open().submit(base, Edit(files[0].schema, state, add, **more))

    def file_with(self, id: int) -> DataFile:
        return next(f for f in self.head().files if id in self.stored(f)["id"].to_pylist())

    def stored(self, file: DataFile) -> pa.Table:
        import pyarrow.parquet as pq

        with self.open().open(file.location, "rb") as content:
            return pq.ParquetFile(content).read()

    def expect(self, *tables: pa.Table) -> None:
        """The table has just these rows, to the writer and to the format's own reader."""
        base, found = self.head(), []
        deleted = self.open().deleted_rows(base, base.files)
        for file in base.files:
            gone = deleted[file.location].to_pylist() if file.deleted else []
            assert (gone, len(gone)) == (sorted(set(gone)), file.deleted)
            rows = _plain(self.stored(file))
            assert len(rows) == file.rows
            found += [row for position, row in enumerate(rows) if position not in gone]
        wanted = _ordered([row for table in tables for row in _plain(table)], base.columns)
        assert _ordered(found, base.columns) == wanted
        if self.scan:
            assert _ordered(_plain(self.scan()), base.columns) == wanted


class TargetConformance:
    """Subclass this as `Test...`, with the fixture `open_target`, and `scan` if you can."""

    @pytest.fixture
    def open_target(self) -> Callable[[], TargetWriter]:
        """Each call gives a new writer for one address, at which there is no table at first."""
        raise NotImplementedError("Define an `open_target` fixture that gives a function.")

    @pytest.fixture
    def scan(self) -> Callable[[], pa.Table] | None:
        """Reads that table with the format's own library."""
        return None

    @pytest.fixture
    def engine(self, open_target: Callable[[], TargetWriter], scan: Any) -> Engine:
        return Engine(open_target, scan)

    def test_there_is_no_table_until_one_is_created(self, engine: Engine) -> None:
        assert engine.open().read() is None
        engine.open().commit(None, _rows(1).schema, _STATE)
        head = engine.head()
        assert (head.state, list(head.columns), list(head.files)) == (_STATE, ["id", "__v"], [])
        with pytest.raises(CommitConflictError):
            engine.open().commit(None, _rows(1).schema, "another")
        assert engine.head().state == _STATE

    def test_files_and_state_change_together(self, engine: Engine) -> None:
        engine.create(_rows(1))
        first = engine.add(_rows(1, 2), _rows(3))
        assert (engine.head().version, engine.head().state) == (first, _STATE)
        engine.expect(_rows(1, 2, 3))
        base = engine.head()
        add, remove = [engine.write(base, _rows(4))], [engine.file_with(1)]
        second = engine.open().commit(base, _rows(1).schema, "second", add, remove)
        assert (engine.head().version, engine.head().state) == (second, "second")
        assert first != second
        assert not engine.head().foreign
        engine.expect(_rows(3, 4))

    def test_a_commit_may_add_no_file_or_leave_none(self, engine: Engine) -> None:
        engine.create(_rows(1))
        engine.add(_rows(1))
        engine.open().commit(engine.head(), _rows(1).schema, "only the state")
        assert engine.head().state == "only the state"
        engine.expect(_rows(1))
        engine.open().commit(engine.head(), _rows(1).schema, "empty", remove=engine.head().files)
        assert engine.head().state == "empty"
        engine.expect()

    def test_a_commit_that_is_overtaken_changes_nothing(self, engine: Engine) -> None:
        engine.create(_rows(1))
        for id in (1, 2):
            writer = engine.open()
            base = writer.read()
            assert base
            late = engine.write(base, _rows(9))
            engine.add(_rows(id), state=f"first {id}")
            writer.read()  # What counts is the base that is given, not the last read.
            with pytest.raises(CommitConflictError):
                writer.commit(base, _rows(1).schema, "late", [late])
            writer.delete(late.location)
            assert engine.head().state == f"first {id}"
            with pytest.raises(FileNotFoundError), writer.open(late.location, "rb"):
                pass
        engine.expect(_rows(1, 2))

    def test_statistics_are_never_narrower_than_the_rows(self, engine: Engine) -> None:
        engine.create(rows := _typed())
        engine.add(rows)
        engine.expect(rows)
        (file,), flat = engine.head().files, rows.flatten()
        for name in set(flat.column_names) - {"far", "list", "map"}:
            values = flat[name].drop_null().to_pylist()
            assert file.nulls.get(name) in (None, flat[name].null_count)
            assert file.lows.get(name, min(values)) <= min(values)
            assert file.highs.get(name, max(values)) >= max(values)
        assert "far" not in file.highs

    def test_a_column_is_added_and_types_widen_at_any_depth(self, engine: Engine) -> None:
        import pyarrow as pa

        def nested(id: int, number: pa.DataType, *names: str) -> pa.Table:
            item, value = pa.struct([(name, number) for name in names]), dict.fromkeys(names, id)
            columns = {
                "id": pa.array([id]),
                "number": pa.array([id], number),
                "struct": pa.array([value], item),
                "list": pa.array([[value]], pa.list_(item)),
                "map": pa.array([[(id, value)]], pa.map_(number, item)),
            }
            return pa.table(columns)

        narrow = nested(1, pa.int32(), "a")
        engine.create(narrow)
        engine.add(narrow)
        engine.add(more := nested(2, pa.int32(), "a").append_column("new", pa.array(["x"])))
        engine.expect(narrow, more)
        for number in (pa.int64(), pa.float64()):
            wide = nested(3, number, "a", "b").append_column("new", pa.array(["x"]))
            engine.add(wide, remove=engine.head().files)
            engine.expect(wide)

    def test_the_auxiliary_table_is_another_table(self, engine: Engine) -> None:
        auxiliary = Engine(lambda: engine.open().auxiliary())
        engine.create(_rows(1))
        assert auxiliary.open().read() is None
        auxiliary.create(_rows(1))
        auxiliary.add(_rows(2), state="auxiliary")
        engine.add(_rows(1))
        assert (engine.head().state, auxiliary.head().state) == (_STATE, "auxiliary")
        engine.expect(_rows(1))
        auxiliary.expect(_rows(2))

    def test_deleted_rows_add_up_and_go_with_their_file(self, engine: Engine) -> None:
        def delete(positions: Mapping[int, list[int]]) -> None:
            deletes = {
                engine.file_with(id).location: _rows(*at)["id"].chunk(0)
                for id, at in positions.items()
            }
            edit = Edit(_rows(1).schema, _STATE, merge_on_read=True, deletes=deletes)
            engine.open().submit(engine.head(), edit)

        engine.create(_rows(1), merge_on_read=True)
        engine.add(_rows(0, 1, 2, 3, 4), _rows(5, 6))
        delete({0: [3], 5: [0]})
        engine.expect(_rows(0, 1, 2, 4, 6))
        delete({0: [4, 0]})
        engine.expect(_rows(1, 2, 6))
        engine.add(_rows(1), remove=[engine.file_with(0)])
        engine.expect(_rows(1, 6))

    def test_each_file_keeps_its_partition(self, engine: Engine) -> None:
        import pyarrow as pa

        def row(id: int, day: date | None, name: str | None) -> pa.Table:
            columns = {"day": pa.array([day], pa.date32()), "a name": pa.array([name], pa.string())}
            return pa.table({"id": [id], **columns})

        rows = [row(1, date(2026, 3, 1), "é/=%20 ?"), row(2, None, None)]
        engine.create(rows[0], partition_by=("day", "a name"))
        engine.add(*rows)
        assert tuple(engine.head().partition_by) == ("day", "a name")
        for id, own in enumerate(rows, 1):
            assert engine.file_with(id).partition == {n: own[n][0] for n in ("day", "a name")}
        engine.add(moved := row(1, None, "x"), remove=[engine.file_with(1)])
        engine.expect(rows[1], moved)
        with pytest.raises(ConfigError):
            engine.open().rules(engine.head(), Edit(moved.schema, _STATE, partition_by=("id",)))


def _rows(*ids: int) -> pa.Table:
    import pyarrow as pa

    return pa.table({"id": ids, "__v": [str(id) for id in ids]})


def _typed() -> pa.Table:
    import pyarrow as pa

    numbers = pa.array([7, None, -1_000_001, 1_000_001, None])
    texts = pa.array(["x" * 300 + "b", None, "x" * 300 + "a", "x", None])
    columns = {
        "id": pa.array(range(5)),
        "text": texts,
        "bytes": texts.cast(pa.binary()),
        "flag": numbers.is_null(),
        "single": pa.array([0.1, None, -0.7, 0.3, None], pa.float32()),
        "double": numbers.cast(pa.float64()),
        "money": numbers.cast(pa.decimal128(38, 18)),
        "day": pa.array([0, None, -9, 20_000, None], pa.date32()),
        "local": numbers.cast(pa.timestamp("us")),
        "__sequence": pa.StructArray.from_arrays([numbers.cast(pa.timestamp("us", "UTC"))], ["at"]),
        "far": pa.array([0, None, -(2**57), 2**58, None], pa.timestamp("us", "UTC")),
        "list": pa.array([[1, None], None, [], [2], None]),
        "map": pa.array([[("a", 1)], None, [], [("b", None)], None], pa.map_("string", "int64")),
    }
    return pa.table(columns)


def _plain(rows: pa.Table) -> list[_Row]:
    """Python has no dates for the column `far`."""
    if "far" in rows.column_names:
        rows = rows.drop_columns("far").append_column("far", rows["far"].cast("int64"))
    return list(rows.to_pylist())


def _ordered(rows: list[_Row], columns: Sequence[str]) -> list[_Row]:
    return sorted(
        ({name: row.get(name) for name in columns} for row in rows), key=lambda row: row["id"]
    )
