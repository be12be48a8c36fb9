"""The change reader. deltalake's own needs the change feed on and refuses column mapping."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tablewatch import ChangeSetError, ConfigError
from tablewatch.plugin import Storage
from tablewatch.rows import RELOAD, ChangeReader, Difference, Side, Step
from tablewatch_delta._changes.effects import Effect, commit_info, read_effects
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.matching import read_alike
from tablewatch_delta._changes.plan import Read, plans
from tablewatch_delta._changes.scan import MissingFileError, Scan
from tablewatch_delta._log import Log, parse_version
from tablewatch_delta._log.actions import commit_time

_RELOAD_HEAD = (
    "Reload the whole table as it is now: `tablewatch changes TABLE --full`, "
    "or `ChangeSet.between(table, None)`."
)


class DeltaChangeReader(ChangeReader):
    def __init__(self, storage: Storage) -> None:
        self._log = Log(storage)
        self._folder = self._log.folder
        self._effects: dict[int, Effect] = {}
        self._layouts: dict[int, Layout] = {}

    def difference(self, start: str | None, end: str | None, columns_at: str | None) -> Difference:
        first, last = (None if each is None else parse_version(each) for each in (start, end))
        shown = self._log.tail().require_head() if columns_at is None else parse_version(columns_at)
        if first == last:
            layout = self._layout(shown if last is None else last)
            return self._difference([[]], layout, self._layout(shown))
        if first is not None and last is not None:
            return self._range(first, last, shown)
        version, side = (last, Side.ADDED) if first is None else (first, Side.REMOVED)
        try:
            reads = self._whole(version or 0, side)
            return self._difference([reads], self._layout(version or 0), self._layout(shown))
        except ChangeSetError as error:
            # The usual advice is to read this very version.
            advice = _RELOAD_HEAD if error.advice == RELOAD else error.advice
            raise ChangeSetError(error.problem, advice) from None

    def steps(self, start: str | None, end: str) -> Iterable[Step]:
        last = parse_version(end)
        if start is None:
            listing = self._log.between(last, last)
            if last not in listing.commits:  # A checkpoint is all that is left of it.
                return [Step(None, end, None)]
            info = commit_info(self._log.actions(listing, last))
            return [Step(None, end, commit_time(info, listing.commits[last]))]
        first = parse_version(start)
        effects = self._effects_of(first, last)
        return [
            Step(str(version - 1), str(version), effect.timestamp)
            for version, effect in enumerate(effects, first + 1)
            if effect.changes_data or effect.feed or effect.before is not effect.after
        ]

    def _range(self, first: int, last: int, shown: int) -> Difference:
        effects = self._effects_of(first, last)
        target = self._layout(shown)
        if all(read_alike(effect.before, effect.after, target) for effect in effects):
            return self._difference(plans(effects, self._folder), target, target)
        # Files that no commit touched may now give other values, so every file is compared.
        reads = self._whole(first, Side.REMOVED) + self._whole(last, Side.ADDED)
        return self._difference([reads], target, target)

    def _difference(
        self, choices: Iterable[list[Read]], layout: Layout, target: Layout
    ) -> Difference:
        failures = []
        for reads in choices:
            try:
                scan = Scan(reads, target, self._folder)
            except MissingFileError as error:
                failures.append(error)
                continue
            one_sided = len({side for read in reads for side in read.sides}) < 2
            return Difference(layout.table_id, target.schema, scan, one_sided, scan.rows)
        raise failures[0]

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

    def _whole(self, version: int, side: Side) -> list[Read]:
        snapshot = self._log.snapshot(self._log.between(version, version), version)
        layout = self._layouts.setdefault(version, Layout(snapshot.metadata, snapshot.protocol))
        return [Read(file, layout, side) for file in snapshot.files.values()]

    def _layout(self, version: int) -> Layout:
        if version not in self._layouts:
            snapshot = self._log.snapshot(self._log.between(version, version), version, paths=())
            self._layouts[version] = Layout(snapshot.metadata, snapshot.protocol)
        return self._layouts[version]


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
