"""The hooks of the `tablewatch` entry-point group. Each returns one object or a list of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from tablewatch._plugins.parts import (
        Command,
        CommitClassifier,
        Format,
        Opener,
        RecreationDetector,
    )
    from tablewatch._plugins.sink import Sink
    from tablewatch._plugins.store import CheckpointStore
    from tablewatch._plugins.wake import WakeSource
    from tablewatch.rows import ChangeReader
    from tablewatch.targets import TargetWriter

hookspec = pluggy.HookspecMarker("tablewatch")
hookimpl = pluggy.HookimplMarker("tablewatch")


class Hooks:
    @hookspec
    def tablewatch_history_reader(self) -> Format | list[Format]:
        """Add a format. Its name and schemes must be its own."""
        raise NotImplementedError

    @hookspec
    def tablewatch_recreation_detector(self) -> RecreationDetector | list[RecreationDetector]:
        """Tell recreation, rollback and expiry apart for a format, yours or another's."""
        raise NotImplementedError

    @hookspec
    def tablewatch_commit_classifier(self) -> CommitClassifier | list[CommitClassifier]:
        """Judge the commits of a format, yours or another's."""
        raise NotImplementedError

    @hookspec
    def tablewatch_change_reader(
        self,
    ) -> Opener[Any, ChangeReader] | list[Opener[Any, ChangeReader]]:
        """Read the changed rows of a format. The opener is given the `Table`."""
        raise NotImplementedError

    @hookspec
    def tablewatch_target_writer(
        self,
    ) -> Opener[Any, TargetWriter] | list[Opener[Any, TargetWriter]]:
        """Write SCD tables in a format. The opener is given the `Table`."""
        raise NotImplementedError

    @hookspec
    def tablewatch_sink(self) -> Opener[str, Sink] | list[Opener[str, Sink]]:
        """Deliver events to URLs of a scheme."""
        raise NotImplementedError

    @hookspec
    def tablewatch_checkpoint_store(
        self,
    ) -> Opener[str, CheckpointStore] | list[Opener[str, CheckpointStore]]:
        """Keep checkpoints at URLs of a scheme."""
        raise NotImplementedError

    @hookspec
    def tablewatch_wake_source(self) -> Opener[str, WakeSource] | list[Opener[str, WakeSource]]:
        """Bring polls forward, for `wake` settings of a scheme."""
        raise NotImplementedError

    @hookspec
    def tablewatch_command(self) -> Command | list[Command]:
        """Add subcommands to the command line."""
        raise NotImplementedError
