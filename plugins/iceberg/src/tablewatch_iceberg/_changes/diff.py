"""Which data files differ between two snapshots, found by reading as few manifests as possible."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tablewatch_iceberg._changes.scope import DeleteIndex, in_force, may_hold
from tablewatch_iceberg._metadata.document import IcebergMetadata, IcebergSnapshot
from tablewatch_iceberg._metadata.manifests import Bounds, ContentFile, Entry, Manifest
from tablewatch_iceberg._sources.files import MissingFileError, TableFiles

#: More than are read ahead. The lists share their records, so each costs little.
_KEPT_LISTS = 128


class FileChange(NamedTuple):
    """A data file, with the deletes in force on it in each snapshot; None where it is absent."""

    file: ContentFile
    before: frozenset[ContentFile] | None
    after: frozenset[ContentFile] | None
    bounds: Mapping[int, Bounds]


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    manifests: list[Manifest] | None = None


class _Sorted(NamedTuple):
    """What only the old snapshot has, what only the new one has, and what both have."""

    old: list[Any]
    new: list[Any]
    both: list[Any]


class SnapshotDiff:
    """Threads may share one."""

    def __init__(self, files: TableFiles, metadata: IcebergMetadata) -> None:
        self._files = files
        self._metadata = metadata
        self._definition = files.definition
        # Of steps that are planned side by side, each starts at the snapshot where another ends.
        # One thread reads that list, and the other waits for it.
        self._slot = lru_cache(maxsize=_KEPT_LISTS)(lambda snapshot_id: _Slot())
        self._lock = threading.Lock()

    def manifests(self, snapshot: IcebergSnapshot | None) -> list[Manifest]:
        if snapshot is None:
            return []
        with self._lock:
            slot = self._slot(snapshot.snapshot_id)
        with slot.lock:
            if slot.manifests is None:
                try:
                    slot.manifests = self._files.manifests(snapshot.snapshot_id)
                except MissingFileError:
                    if not (inherited := self._inherited_from(snapshot)):
                        raise
                    slot.manifests = inherited
            return slot.manifests

    def changes(
        self, old: list[Manifest], new: list[Manifest], bounded: Collection[int] = ()
    ) -> list[FileChange]:
        """A manifest that both snapshots list is read only if deletes may connect it to another.

        Each change has its file's bounds for the field ids in `bounded`.
        """
        data_manifests, delete_manifests = (
            _sort(*([m for m in side if m.holds_deletes == kind] for side in (old, new)))
            for kind in (False, True)
        )
        deletes = self._sort_entries(delete_manifests)
        gone, come = (DeleteIndex(self._definition, side) for side in (deletes.old, deletes.new))
        keys = {id for entry in (*deletes.old, *deletes.new) for id in entry.file.equality_ids}
        keys.update(bounded)
        data = self._sort_entries(data_manifests, keys)

        shared = data_manifests.both if deletes.old or deletes.new else []
        reached = [m for m in shared if gone.may_apply_in(m) or come.may_apply_in(m)]
        kept = [
            entry
            for entries in (data.both, self._files.entries(reached, keys))
            for entry in entries
            if any(gone.applying_to(entry)) or any(come.applying_to(entry))
        ]
        relevant = self._reaching(delete_manifests.both, [*data.old, *data.new, *kept])
        lasting = DeleteIndex(self._definition, [*deletes.both, *self._files.entries(relevant)])

        def deletes_on(entry: Entry, own: DeleteIndex) -> frozenset[ContentFile]:
            return in_force([*own.applying_to(entry), *lasting.applying_to(entry)])

        changes = [
            *(FileChange(e.file, deletes_on(e, gone), None, e.bounds) for e in data.old),
            *(FileChange(e.file, None, deletes_on(e, come), e.bounds) for e in data.new),
            *(FileChange(e.file, deletes_on(e, gone), deletes_on(e, come), e.bounds) for e in kept),
        ]
        return [change for change in changes if change.before != change.after]

    def _inherited_from(self, snapshot: IcebergSnapshot) -> list[Manifest] | None:
        """A lost manifest list, which racing commits can leave, from that of the next snapshot.

        What a child did not write it took from its parent. That is all that the parent had if
        it is as many files as the parent's summary counts.
        """
        summary = snapshot.summary()
        totals = [summary.get("total-data-files"), summary.get("total-delete-files")]
        for child in self._metadata.by_id.values():
            if child.parent != snapshot.snapshot_id:
                continue
            listed = self._files.manifests(child.snapshot_id)
            inherited = [each for each in listed if each.added_by != child.snapshot_id]
            older = {each.snapshot_id for each in self._metadata.ancestors(snapshot)}
            counts = [
                str(sum(each.live_files or 0 for each in inherited if each.holds_deletes == kind))
                for kind in (False, True)
            ]
            if counts == totals and all(m.added_by in older for m in inherited):
                return inherited
        return None

    def _reaching(self, delete_manifests: list[Manifest], data: list[Entry]) -> list[Manifest]:
        """Those that may hold deletes for any of these data files."""
        oldest: dict[tuple[int, tuple[Any, ...]], int] = {}
        for file, _ in data:
            partition = (file.spec_id, file.partition)
            oldest[partition] = min(file.sequence, oldest.get(partition, file.sequence))

        def reaches(manifest: Manifest) -> bool:
            is_global = self._definition.spec(manifest.spec_id or 0).is_unpartitioned
            return any(
                sequence <= manifest.sequence and (is_global or may_hold(manifest, *partition))
                for partition, sequence in oldest.items()
            )

        return list(filter(reaches, delete_manifests))

    def _sort_entries(self, manifests: _Sorted, bounded: Collection[int] = ()) -> _Sorted:
        """Rewritten manifests repeat most of their entries."""
        bounds: dict[ContentFile, Any] = {}
        sides: dict[int, list[ContentFile]] = defaultdict(list)
        for side, listed in enumerate((manifests.old, manifests.new)):
            for file, file_bounds in self._files.entries(listed, bounded):
                bounds[file] = file_bounds
                sides[side].append(file)
        parts = _sort(sides[0], sides[1])
        return _Sorted(*([Entry(file, bounds[file]) for file in part] for part in parts))


def _sort(old: Iterable[Any], new: Iterable[Any]) -> _Sorted:
    # Counted, since a file that was added twice holds its rows twice.
    before, after = Counter(old), Counter(new)
    parts = (before - after, after - before, before & after)
    return _Sorted(*(list(part.elements()) for part in parts))
