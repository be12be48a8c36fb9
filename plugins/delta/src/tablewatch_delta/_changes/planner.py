"""The change reader. deltalake's own needs the change feed on and refuses column mapping."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa

from tablewatch import ChangeSetError, ConfigError
from tablewatch.plugin import Storage
from tablewatch.rows import RELOAD, ChangePlanner, Plan, Side, Split, SplitFiles, Step
from tablewatch_delta._changes.effects import Effect, commit_info, read_effects
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.matching import read_alike
from tablewatch_delta._changes.reads import Choice, Read, choices
from tablewatch_delta._changes.scan import read_split
from tablewatch_delta._changes.splits import Splitter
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
        elif first is None or last is None:
            found = [self._whole_tables(first, last).copy]
        else:
            effects, target = self._effects_of(first, last), self._layout(shown)
            if all(read_alike(effect.before, effect.after, target) for effect in effects):
                # The files of a feed have no statistics.
                found = choices(effects, self._log.folder, feed_first=not bounds)
            else:
                # Files that no commit touched may now give other values, so all are compared.
                found = [self._whole_tables(first, last).copy]
        return _plan(Splitter(self._layout(shown), self._log.folder, bounds), found)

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
