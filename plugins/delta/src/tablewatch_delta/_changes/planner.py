"""The change reader. deltalake's own needs the change feed on and refuses column mapping."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa

from tablewatch import ChangeSetError, ConfigError
from tablewatch.plugin import Storage
from tablewatch.rows import RELOAD, ChangePlanner, Plan, Side, Split, SplitFiles, Step, Summary
from tablewatch_delta._changes.effects import Effect, commit_info, read_effects
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.matching import read_alike
from tablewatch_delta._changes.reads import Choice, Read, cancel_files, choices
from tablewatch_delta._changes.scan import read_split
from tablewatch_delta._changes.splits import Splitter
from tablewatch_delta._changes.summary import summarize
from tablewatch_delta._log import Log, Snapshot, parse_version
from tablewatch_delta._log.actions import commit_time


class DeltaPlanner(ChangePlanner):
    def __init__(self, storage: Storage) -> None:
        self._log = Log(storage, keep_commits=True)
        self._effects: dict[int, Effect] = {}
        self._layouts: dict[int, Layout] = {}

    def plan(
        self,
        start: str | None,
        end: str | None,
        columns_at: str | None,
        bounds: Collection[str] = (),
    ) -> Plan:
        first, last = (None if each is None else parse_version(each) for each in (start, end))
        shown = self._log.tail().require_head() if columns_at is None else parse_version(columns_at)
        if first == last:
            found: list[Choice] = [list]
        elif first is None or last is None or not self._read_alike(first, last, shown):
            found = [self._whole_tables(first, last).copy]
        else:
            # The files of a feed have no statistics.
            effects = self._effects_of(first, last)
            found = choices(effects, self._log.folder, feed_first=not bounds)
        return _plan(Splitter(self._layout(shown), self._log.folder, bounds), found)

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        first, last = (None if each is None else parse_version(each) for each in (start, end))
        if first is None and last is None:
            return Summary()
        if first is None or last is None:
            changed = touched = self._whole_tables(first, last)
        else:
            effects = [effect for effect in self._effects_of(first, last) if effect.changes_data]
            changed = touched = cancel_files(effects, self._log.folder)
            if not self._read_alike(first, last, last):
                touched = self._whole_tables(first, last)
        old, new = (None if each is None else self._layout(each) for each in (first, last))
        return summarize(changed, touched, (old, new), self._log.folder, by)

    def steps(self, start: str | None, end: str) -> Iterable[Step]:
        last = parse_version(end)
        if start is None:
            listing = self._log.between(last, last)
            if last not in listing.commits:  # A checkpoint is all that is left of it.
                return [Step(None, end, None)]
            info = commit_info(self._log.actions(listing, last))
            return [Step(None, end, commit_time(info, listing.commits[last]))]
        first = parse_version(start)
        return [
            Step(str(version - 1), str(version), effect.timestamp)
            for version, effect in enumerate(self._effects_of(first, last), first + 1)
            if effect.changes_data or effect.feed or effect.before is not effect.after
        ]

    def locate(self, location: str) -> tuple[Storage, str]:
        return self._log.folder.locate(location)

    def read_split(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterable[tuple[Side, pa.RecordBatch]]:
        return read_split(plan, split, files, self._log.folder)

    def _effects_of(self, first: int, last: int) -> Sequence[Effect]:
        if first > last:
            raise ConfigError(
                f"version {first} comes after version {last}",
                "Start from an earlier version. If the table was recreated, reload it whole.",
            )
        versions = range(first + 1, last + 1)
        if not all(version in self._effects for version in versions):
            self._effects = read_effects(self._log, first, last)
            self._layouts[first] = self._effects[first + 1].before
            self._layouts |= {version: each.after for version, each in self._effects.items()}
        effects = [self._effects[version] for version in versions]
        if effects:
            _check_one_table(effects, first)
        return effects

    def _read_alike(self, first: int, last: int, shown: int) -> bool:
        """If not, files that no commit touched may give other values, so all must be compared."""
        effects = self._effects_of(first, last)
        return all(read_alike(each.before, each.after, self._layout(shown)) for each in effects)

    def _whole_tables(self, removed: int | None, added: int | None) -> list[Read]:
        reads = []
        for version, side in ((removed, Side.REMOVED), (added, Side.ADDED)):
            if version is not None:
                files = self._snapshot(version, None).files.values()
                reads += [Read(file, self._layouts[version], side) for file in files]
        return reads

    def _layout(self, version: int) -> Layout:
        if version not in self._layouts:
            self._snapshot(version, paths=())
        return self._layouts[version]

    def _snapshot(self, version: int, paths: Collection[str] | None) -> Snapshot:
        snapshot = self._log.snapshot(self._log.between(version, version), version, paths)
        self._layouts.setdefault(version, Layout(snapshot.metadata, snapshot.protocol))
        return snapshot


def _plan(splitter: Splitter, found: Sequence[Choice]) -> Plan:
    splits, layouts = splitter.split(found[0]())
    fallback = partial(_plan, splitter, found[1:]) if found[1:] else None
    target = splitter.target
    return Plan(target.table_id, target.schema, splits, target.marks, layouts, fallback)


def _check_one_table(effects: Sequence[Effect], first: int) -> None:
    old, new = effects[0].before.table_id, effects[-1].after.table_id
    ids = {old}
    for effect in effects:
        # When it adds a column, such a MERGE (seen in 1.7) gives the same table a new id.
        if effect.before.table_id in ids and effect.is_by_delta_rs("MERGE"):
            ids.add(effect.after.table_id)
    if new not in ids:
        raise ChangeSetError(
            f"the table was replaced after version {first} (its id was {old}, and is {new})", RELOAD
        )
