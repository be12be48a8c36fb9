"""The `TargetWriter` of Delta."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, BinaryIO, Literal
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from tablewatch import ConfigError, Table, TableError
from tablewatch.plugin import describe_error
from tablewatch.targets import (
    CommitConflictError,
    DataFile,
    Edit,
    Folder,
    NewFile,
    Rules,
    Snapshot,
    TargetWriter,
)
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.projection import partition_value
from tablewatch_delta._changes.vectors import deleted_rows, vector_path
from tablewatch_delta._log import Action, Log, Transaction, commit_path
from tablewatch_delta._target import checkpoints, state
from tablewatch_delta._target.commits import FileActions, definition
from tablewatch_delta._target.head import NOTE, Head, live_rows, read_head
from tablewatch_delta._target.rules import check_table, is_on, row_rules
from tablewatch_delta._target.schema import columns_of, evolve, type_marks
from tablewatch_delta._target.stats import Statistic, by_name, row_count
from tablewatch_delta._target.vectors import positions_of, with_positions, write_vectors

if TYPE_CHECKING:
    from pyroaring import BitMap64

log = logging.getLogger("tablewatch")

# VACUUM passes over folders whose names start with an underscore.
_AUXILIARY = "_tablewatch_aux"
_LONGEST_BATCH = timedelta(days=1)
_ENCODER = msgspec.json.Encoder()


class DeltaTarget(TargetWriter):
    def __init__(self, table: Table) -> None:
        if table.scheme == "databricks":
            raise ConfigError(
                "a target cannot be named through Databricks", "Give the path of a folder."
            )
        self._table, self._storage = table, table.storage
        self._folder = Folder(table.storage)
        self._root = self._folder.location
        if unquote(self._root) != self._root:
            raise ConfigError(
                "deltalake cannot open a folder with a % escape in its path", "Name another target."
            )
        #: Of the files that `read` last gave. A known size saves a request.
        self._sizes: dict[str, int | None] = {}
        self._vector_files: dict[str, bytes] = {}

    def read(self) -> Snapshot | None:
        head = read_head(self._storage)
        if head is None:
            return None
        snapshot = head.snapshot
        if head.record is None:
            return Snapshot(str(snapshot.version), None)
        check_table(snapshot.metadata, snapshot.protocol)
        files = list(self._describe(head))
        self._sizes, self._vector_files = {file.location: file.size for file in files}, {}
        return Snapshot(
            str(snapshot.version),
            head.record.state,
            columns=[column["name"] for column in columns_of(snapshot.metadata)],
            files=files,
            folder=self._root,
            details=head,
            partition_by=tuple(snapshot.metadata.partition_columns or ()),
            foreign=head.foreign,
        )

    def file_schema(self, base: Snapshot | None, schema: pa.Schema) -> pa.Schema:
        evolve([], schema)
        return schema

    def rules(self, base: Snapshot | None, edit: Edit) -> Rules:
        if base and edit.partition_by and tuple(edit.partition_by) != base.partition_by:
            raise ConfigError(
                f"the target is partitioned by {', '.join(base.partition_by) or 'nothing'}",
                "Give the same --partition-by as before, or apply to a new target.",
            )
        if set(edit.schema.names) == set(edit.partition_by):
            raise ConfigError("Delta cannot partition by every column", "Leave one out.")
        if base:
            marks = type_marks(columns_of(base.details.snapshot.metadata))
            for name, mark in base.details.record.types.items():
                if marks.get(name, mark) != mark:
                    raise _retyped(name)
        _, metadata = definition(base.details.snapshot if base else None, edit, 0)
        return row_rules(metadata, columns_of(metadata))

    def commit(
        self,
        base: Snapshot | None,
        schema: pa.Schema,
        state: str,
        add: Sequence[NewFile] = (),
        remove: Sequence[DataFile] = (),
    ) -> str:
        edit = Edit(schema, state, add, remove)
        # An engine that calls this knows nothing of these, and would write wrong rows.
        rules = self.rules(base, edit)
        unknown = [*rules.checks, *(f"the NOT NULL column {'.'.join(p)!r}" for p in rules.required)]
        if base and (base.partition_by or any(file.deleted for file in base.files)):
            unknown.append("partitions or deletion vectors")
        if unknown:
            raise TableError(f"the target now uses {unknown[0]}", "Upgrade tablewatch-cdc.")
        return self.submit(base, edit)

    def submit(self, base: Snapshot | None, edit: Edit) -> str:
        if (
            self.rules(base, edit).change_feed
            and edit.changes is None
            and (edit.remove or edit.deletes)
        ):
            raise TableError(
                "the table has delta.enableChangeDataFeed, and this commit has no change files",
                "Set that property to false.",
            )
        now = time.time_ns() // 1_000_000
        if base is None:
            protocol, metadata = definition(None, edit, now)
            created = [
                _info("CREATE TABLE", now),
                Action(protocol=protocol),
                Action(meta_data=metadata),
            ]
            self._put(commit_path(0), _ENCODER.encode_lines(created))
            return "0"
        head: Head = base.details
        version = head.snapshot.version + 1
        number = state.new_number(version)
        actions, files = self._actions(head, edit, now)
        actions.insert(1, Action(txn=Transaction(state.NAME, number, now)))
        after = head.after(actions)
        rows, marks = (
            live_rows(self._storage, after.snapshot),
            type_marks(columns_of(after.snapshot.metadata)),
        )
        after.record = state.Record(edit.state, rows, state.digest(after.snapshot), marks, now)
        files[state.record_path(number)] = msgspec.json.encode(after.record)
        list(self._storage.ahead(lambda path: self._put(path, files[path]), files))
        content = _ENCODER.encode_lines(actions)
        try:
            self._check_base(head)
            etag = self._put(commit_path(version), content)
        except CommitConflictError:
            with self._optional("unused files stay"):
                self._folder.delete(*(f"{self._root}/{path}" for path in files))
            raise
        if checkpoints.is_due(after, staggered=self._root.endswith(_AUXILIARY)):
            with self._optional("its log is not checkpointed and cleaned up"):
                after.upkeep = checkpoints.write_checkpoint(self._storage, after)
                after.upkeep = checkpoints.clean_up(self._storage, after)
        with self._optional("the next run will read more of its log"):
            self._put(NOTE, after.note(content, etag), replace=True)
        return str(version)

    def deleted_rows(self, base: Snapshot, files: Sequence[DataFile]) -> Mapping[str, pa.Array]:
        locations = [file.location for file in files if file.deleted]
        bitmaps = self._deleted(base.details, [self._path(each) for each in locations])
        return dict(zip(locations, map(positions_of, bitmaps), strict=True))

    def auxiliary(self) -> DeltaTarget:
        table = self._table
        url = f"{table.location}/{_AUXILIARY}"
        return DeltaTarget(Table(url, storage_options=table.storage_options, plugins=table.plugins))

    def open(self, location: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        return self._folder.open(location, mode, self._sizes.get(location))

    def delete(self, location: str) -> None:
        self._folder.delete(location)

    def _describe(self, head: Head) -> Iterator[DataFile]:
        metadata = head.snapshot.metadata
        fields = by_name(columns_of(metadata))
        columns = (
            Layout(metadata, head.snapshot.protocol).columns if metadata.partition_columns else ()
        )
        parts = [column for column in columns if column.name in (metadata.partition_columns or ())]
        for path, file in head.snapshot.files.items():
            if "://" in path:
                raise TableError(
                    f"the target names {path}, which is outside its folder",
                    "Make a deep copy of its folder, or apply to a new target.",
                )
            values = file.partition_values or {}
            yield DataFile(
                f"{self._root}/{path}",
                row_count(file.stats) or 0,
                highs=Statistic(fields, file.stats, "maxValues"),
                nulls=Statistic(fields, file.stats, "nullCount"),
                lows=Statistic(fields, file.stats, "minValues"),
                size=file.size,
                deleted=file.deletion_vector.cardinality if file.deletion_vector else 0,
                partition={
                    each.name: partition_value(values.get(each.name), each.type) for each in parts
                },
            )

    def _actions(self, head: Head, edit: Edit, now: int) -> tuple[list[Action], dict[str, bytes]]:
        """Those of the commit, and the files that it needs besides the engine's."""
        before = head.snapshot
        protocol, metadata = definition(before, edit, now)
        old, new = (type_marks(columns_of(each)) for each in (before.metadata, metadata))
        retyped = [name for name, mark in old.items() if new.get(name) != mark]
        if retyped and len(edit.remove) < len(before.files):
            raise _retyped(retyped[0])
        actions = [_info("MERGE", now, self._commit_time(head, now))]
        # Either one fails every other commit that is under way, so they are rare.
        actions += [Action(protocol=protocol)] * (protocol != before.protocol)
        actions += [Action(meta_data=metadata)] * (metadata != before.metadata)
        rearranges = edit.changes is not None and not (edit.changes or edit.deletes or retyped)
        spell = FileActions(self._root, metadata, now, changes_data=not rearranges)
        actions += [spell.remove(before.files[self._path(file.location)]) for file in edit.remove]
        actions += [*map(spell.add, edit.add), *map(spell.change, edit.changes or ())]
        more = {self._path(location): each for location, each in edit.deletes.items() if len(each)}
        if not more:
            return actions, {}
        bitmaps = map(with_positions, self._deleted(head, list(more)), more.values())
        name, content, vectors = write_vectors(dict(zip(more, bitmaps, strict=True)))
        for path, vector in vectors.items():
            actions += spell.delete_rows(before.files[path], vector)
        return actions, {name: content}

    def _deleted(self, head: Head, paths: Sequence[str]) -> list[BitMap64]:
        """Many vectors share a file, and the commit needs those that the engine asked for."""
        folder, contents = head.snapshot.folder, self._vector_files
        vectors = [head.snapshot.files[path].deletion_vector for path in paths]
        names = {vector_path(each, folder) for each in vectors if each}
        missing = [name for name in names if name and name not in contents]
        contents.update(zip(missing, self._storage.ahead(self._storage.read, missing), strict=True))

        def read(name: str, start: int, length: int) -> bytes:
            return contents[name][start : start + length]

        return [deleted_rows(vector, folder, read) for vector in vectors]

    def _commit_time(self, head: Head, now: int) -> int | None:
        """PROTOCOL.md, "In-Commit Timestamps": each is greater than the one before."""
        if not is_on(head.snapshot.metadata, "delta.enableInCommitTimestamps"):
            return None
        reader, version = Log(self._storage), head.snapshot.version
        listing = reader.tail(version)
        last = (
            reader.actions(listing, version)[0].commit_info if version in listing.commits else None
        )
        return max(now, int((last or {}).get("inCommitTimestamp", 0)) + 1)

    def _check_base(self, head: Head) -> None:
        """A version's name is free again once it is cleaned up, perhaps before a batch ends."""
        kept, version = checkpoints.log_retention(head.snapshot.metadata), head.snapshot.version
        if (
            kept is not None
            and kept < _LONGEST_BATCH
            and Log(self._storage).tail(version).head != version
        ):
            raise CommitConflictError

    def _path(self, location: str) -> str:
        return location.removeprefix(f"{self._root}/")

    def _put(self, path: str, content: bytes, replace: bool = False) -> str:
        return self._folder.put(f"{self._root}/{path}", content, replace=replace)

    @contextmanager
    def _optional(self, consequence: str) -> Iterator[None]:
        """For work whose failure must not hide whether the commit landed."""
        try:
            yield
        except Exception as error:
            log.warning("%s: %s: %s", self._table.url, consequence, describe_error(error))


def _info(operation: str, now: int, commit_time: int | None = None) -> Action:
    info: dict[str, Any] = {"inCommitTimestamp": commit_time} if commit_time else {}
    info |= {"timestamp": now, "operation": operation, "operationParameters": {}}
    return Action(commit_info=info | {"engineInfo": state.ENGINE, "txnId": str(uuid.uuid4())})


def _retyped(name: str) -> TableError:
    return TableError(
        f"another writer changed the type of {name!r}", "Undo that, or apply to a new target."
    )
