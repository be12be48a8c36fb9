"""A Spark DataFrame as a feed. It has no position: the auxiliary table knows its changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tablewatch import ConfigError
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.spark import SparkEngine, frame_schema
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.base import Delivery, Source, Take, needed

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class FrameSource(Source, Delivery):
    def __init__(self, frame: DataFrame, options: Options) -> None:
        if frame.isStreaming:
            raise ConfigError("the DataFrame is a stream", "Call apply from foreachBatch.")
        self._frame = frame
        self.schema = canonical_schema(frame_schema(frame), options)
        self._needed = needed(self.schema, options)

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        take(self)

    def load(self, engine: Engine) -> Relation:
        assert isinstance(engine, SparkEngine)
        # Once, since a second run of the frame could give other rows, and a stream's reads again.
        columns = ", ".join(map(engine.dialect.quote, self._needed.names))
        return engine.keep(select(columns, engine.name(self._frame)))
