"""Which delete files apply to a data file (the spec's Scan Planning)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from tablewatch import ChangeSetError
from tablewatch_iceberg._metadata.definition import TableDefinition
from tablewatch_iceberg._metadata.manifests import Bounds, Content, ContentFile, Entry, Manifest
from tablewatch_iceberg._metadata.places import place_of

_WHOLE_TABLE = None
# Bounds of other types are not compared: writers differ on the order of UUIDs, for one.
_INTEGERS = {"int", "long", "date", "time"}
_TIMESTAMPS = {"timestamp", "timestamptz"}


class DeleteIndex:
    def __init__(self, definition: TableDefinition, deletes: Iterable[Entry]) -> None:
        self._definition = definition
        self._by_scope: dict[Hashable, list[Entry]] = defaultdict(list)
        #: The highest sequence number among the deletes of each partition.
        self._newest: dict[tuple[int, tuple[Any, ...]] | None, int] = {}
        for entry in deletes:
            file = entry.file
            _check(file)
            by_equality = file.content == Content.EQUALITY_DELETES
            is_global = by_equality and definition.spec(file.spec_id).is_unpartitioned
            partition = _WHOLE_TABLE if is_global else (file.spec_id, file.partition)
            self._by_scope[partition, file.target].append(entry)
            self._newest[partition] = max(file.sequence, self._newest.get(partition, 0))

    def applying_to(self, data: Entry) -> Iterator[ContentFile]:
        if not self._by_scope:
            return
        file = data.file
        partition = (file.spec_id, file.partition)
        for scope in [(partition, place_of(file.path)), (partition, None), (_WHOLE_TABLE, None)]:
            for delete in self._by_scope.get(scope, ()):
                if delete.file.content == Content.POSITION_DELETES:
                    if file.sequence <= delete.file.sequence:
                        yield delete.file
                elif file.sequence < delete.file.sequence and self._may_match(data, delete):
                    yield delete.file

    def may_apply_in(self, manifest: Manifest) -> bool:
        """False only if no delete applies to any file of a data manifest."""
        return any(
            manifest.min_sequence <= sequence
            and (partition is _WHOLE_TABLE or may_hold(manifest, *partition))
            for partition, sequence in self._newest.items()
        )

    def _may_match(self, data: Entry, delete: Entry) -> bool:
        for id in data.bounds.keys() & delete.bounds.keys():
            ours, theirs = data.bounds[id], delete.bounds[id]
            if not (ours.may_hold_null and theirs.may_hold_null) and self._apart(id, ours, theirs):
                return False
        return True

    def _apart(self, id: int, *ranges: Bounds) -> bool:
        type = str(self._definition.type_of(id))
        ends: list[Any] = [end for bounds in ranges for end in bounds[:2]]
        # A timestamp's bound of four bytes is that of a date, from before a promotion.
        if type in _INTEGERS or (type in _TIMESTAMPS and all(len(end) == 8 for end in ends)):
            ends = list(map(_integer, ends))
        elif type != "string":
            return False
        return bool(ends[1] < ends[2] or ends[3] < ends[0])


def in_force(deletes: Iterable[ContentFile]) -> frozenset[ContentFile]:
    """Of the deletes that apply to a data file, a vector replaces all position delete files."""
    deletes = frozenset(deletes)
    if not any(file.blob for file in deletes):
        return deletes
    return frozenset(file for file in deletes if file.blob or file.equality_ids)


def may_hold(manifest: Manifest, spec_id: int, partition: tuple[Any, ...]) -> bool:
    """False only if the manifest lists no file of that partition."""
    if manifest.spec_id not in (None, spec_id):
        return False
    for value, (lower, upper) in zip(partition, manifest.partition_bounds, strict=False):
        if lower is None or upper is None:
            continue
        if type(value) is int and not _integer(lower) <= value <= _integer(upper):
            return False
        if type(value) is str and not lower <= value.encode() <= upper:
            return False
    return True


def _integer(bound: bytes) -> int:
    return int.from_bytes(bound, "little", signed=True)


def _check(file: ContentFile) -> None:
    if file.content == Content.EQUALITY_DELETES and not file.equality_ids:
        problem = "names no equality columns"
    elif file.blob and not file.target:
        problem = "names no data file"
    else:
        return
    raise ChangeSetError(
        f"its delete file {file.path.rpartition('/')[2]} {problem}",
        "Check the table with its own engine.",
    )
