"""What a format implements to hold SCD tables, through `tablewatch_target_writer`.

An engine reads and writes plain Parquet files. The format lists a table's files, and swaps some
for others in one conditional commit, together with a piece of text: the state.

A location is a plain path on local disk, and a URL anywhere else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from tablewatch._footers import footer_statistics
from tablewatch._model.errors import ConfigError, TableError
from tablewatch._storage import Storage, open_writable
from tablewatch._storage.address import split_url
from tablewatch._storage.base import WritableStorage

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import pyarrow as pa
    import pyarrow.parquet as pq


__all__ = [
    "CommitConflictError",
    "DataFile",
    "Edit",
    "Folder",
    "NewFile",
    "Rules",
    "Snapshot",
    "TargetWriter",
]


class CommitConflictError(TableError):
    """Another writer committed first. This commit certainly did not land."""

    def __init__(self, problem: str = "another writer committed first", advice: str = "") -> None:
        super().__init__(problem, advice or "Run it again.")


@dataclass(frozen=True)
class DataFile:
    """A Parquet file of a table.

    Statistics are by column path (`a.b`), and count deleted rows too. One that is left out only
    means that the file is read more often.
    """

    location: str
    #: The rows in the file, deleted or not.
    rows: int
    #: No value of the column is greater.
    highs: Mapping[str, Any]
    nulls: Mapping[str, int]
    #: No value of the column is smaller.
    lows: Mapping[str, Any] = field(default_factory=dict)
    size: int | None = None
    #: How many of its rows are deleted. `TargetWriter.deleted_rows` says which.
    deleted: int = 0
    #: The value that all its rows have in each partition column. The file may lack the column.
    partition: Mapping[str, pa.Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class NewFile:
    """A Parquet file that an engine has written, and no commit names yet."""

    location: str
    size: int
    footer: pq.FileMetaData
    #: The value that all its rows have in each partition column. The file holds the column too.
    partition: Mapping[str, pa.Scalar] = field(default_factory=dict)

    def statistics(self) -> Mapping[tuple[str, ...], tuple[int, Any, Any]]:
        """Null count, lowest and highest value of each column or struct field, by its path.

        A date is a number of days and a time one of microseconds, since Python's own end at the
        years 1 and 9999. A bound that the footer lacks is None.
        """
        return footer_statistics(self.footer)


@dataclass(frozen=True)
class Snapshot:
    """A table at one version."""

    version: str | None
    #: What the last `commit` stored. None for a table that tablewatch did not make.
    state: str | None
    columns: Sequence[str] = ()
    files: Sequence[DataFile] = ()
    #: The location under which new files go.
    folder: str = ""
    #: The writer's own notes, which it gets back in `commit`.
    details: Any = None
    partition_by: Sequence[str] = ()
    #: A phrase for each commit in which another writer added rows since the state was stored.
    foreign: Sequence[str] = ()


@dataclass(frozen=True)
class Edit:
    """All that one commit does. The first four fields are the arguments of `commit`."""

    schema: pa.Schema
    state: str
    add: Sequence[NewFile] = ()
    remove: Sequence[DataFile] = ()
    #: The partition columns of a new table. For any other, none or those that it has.
    partition_by: Sequence[str] = ()
    #: Whether the table is to allow `deletes`.
    merge_on_read: bool = False
    #: More rows to delete from files that stay: their positions, from 0, by the file's location.
    deletes: Mapping[str, pa.Array] = field(default_factory=dict)
    #: For `Rules.change_feed`: files of the rows that changed, with the column `_change_type`.
    changes: Sequence[NewFile] | None = None


@dataclass(frozen=True)
class Rules:
    """What a table asks of the engine that writes its rows."""

    #: Paths, through structs, of the fields that may be null only where their parent is.
    required: Sequence[tuple[str, ...]] = ()
    #: Conditions in Spark's SQL that must be true of every row, by the name to give in an error.
    checks: Mapping[str, str] = field(default_factory=dict)
    #: Whether an edit that removes or deletes anything must come with `changes`.
    change_feed: bool = False


class TargetWriter(ABC):
    """Reads and replaces the files of one table."""

    @abstractmethod
    def read(self) -> Snapshot | None:
        """The head, or None if there is no table.

        Refuse by name a table with state whose rows are not just those of its files, less those
        that `deleted_rows` gives.
        """

    @abstractmethod
    def file_schema(self, base: Snapshot | None, schema: pa.Schema) -> pa.Schema:
        """`schema`, with any `PARQUET:field_id` that files for a commit on `base` should carry.

        Refuse a type that the format cannot hold.
        """

    @abstractmethod
    def commit(
        self,
        base: Snapshot | None,
        schema: pa.Schema,
        state: str,
        add: Sequence[NewFile] = (),
        remove: Sequence[DataFile] = (),
    ) -> str | None:
        """Commit all of this at once and give the new version; with no `base`, create the table.

        Raise `CommitConflictError` unless `base` is still the head. Every column is nullable.
        Columns come and go, or change type, only when all files are removed; but a new column
        may be added at any time.
        """

    @abstractmethod
    def auxiliary(self) -> TargetWriter:
        """The writer of the table that is kept with this one."""

    @abstractmethod
    def open(self, location: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        """A file of the table. One that is opened for reading can seek."""

    @abstractmethod
    def delete(self, location: str) -> None:
        """Delete a file that no commit names."""

    def rules(self, base: Snapshot | None, edit: Edit) -> Rules:
        """What the rows of an edit must obey. Refuse by name an edit that the table cannot take.

        It is called before any file is written, so the edit has none.
        """
        _refuse_options(edit)
        return Rules()

    def submit(self, base: Snapshot | None, edit: Edit) -> str | None:
        """`commit`, for a format that also has partitions, deleted rows or a change feed."""
        _refuse_options(edit)
        return self.commit(base, edit.schema, edit.state, edit.add, edit.remove)

    def deleted_rows(self, base: Snapshot, files: Sequence[DataFile]) -> Mapping[str, pa.Array]:
        """The ascending positions of the deleted rows, by location, for the files that have any."""
        return {}


def _refuse_options(edit: Edit) -> None:
    if edit.partition_by:
        raise ConfigError("the target's format has no partitions", "Leave --partition-by out.")
    if edit.merge_on_read or edit.deletes:
        raise ConfigError(
            "the target's format cannot mark rows as deleted", "Leave --merge-on-read out."
        )


class Folder:
    """Write access to a folder, with the credentials that its `Storage` reads with."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.location = storage.local_path or storage.url

    def open(self, location: str, mode: Literal["rb", "wb"], size: int | None = None) -> BinaryIO:
        """To read a file, give its `size` if the metadata has it."""
        storage, name = self._locate(location)
        return storage.open(name, size) if mode == "rb" else storage.create(name)

    def put(self, location: str, data: bytes, *, replace: bool = False) -> str:
        """Write a whole file at once. If it exists and may not be replaced, that is a conflict.

        The result is how the file's `FileInfo.tag` starts, or empty if that is not known.
        """
        storage, name = self._locate(location)
        try:
            return storage.put(name, data, replace)
        except FileExistsError:
            raise CommitConflictError from None

    def delete(self, location: str, *more: str) -> None:
        located = map(self._locate, (location, *more))
        for _, group in groupby(located, lambda each: each[0].url):
            storages, names = zip(*group, strict=True)
            storages[0].delete(*names)

    def _locate(self, location: str) -> tuple[WritableStorage, str]:
        if self._storage.local_path:
            file = Path(location).absolute()
            return open_writable(file.parent.as_uri(), None), file.name
        bucket = open_writable(split_url(self.location).root, self._storage.options)
        return bucket, split_url(location).path.lstrip("/")
