"""A source says whether it gives a feed, commits or a dump, and it owns its position."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import stored
from tablewatch_cdc._shape.columns import refusal


@dataclass(frozen=True)
class Feed:
    """Records that are changes, in any order, each with its own sequence."""


@dataclass(frozen=True)
class Commits:
    """Rows that entered or left a table, with the columns `SEQUENCE` and `REMOVED`."""

    #: The target has the table as it was just before the first of them.
    follow_target: bool


@dataclass(frozen=True)
class Dump:
    """All the rows of a table, with those same two columns. A key that is not there is gone."""

    #: The sequence of the changes that it stands for.
    at: int


@dataclass(frozen=True)
class TimeAsked:
    """A dump that is not to be applied yet. The source only wants to know when it was taken."""

    answer: Callable[[int], None]


class Delivery(ABC):
    """A source's records for one batch."""

    kind: Feed | Commits | Dump | TimeAsked = Feed()
    #: From `canonical_schema`.
    schema: pa.Schema
    #: The URL of the file that the records are from, or of the first of several.
    name = ""
    #: Whether `load` also gives the engine's `FILE` and `ROW`, for `place`.
    located = False

    @abstractmethod
    def load(self, engine: Engine) -> Relation:
        """Give the engine the columns that the options need. It is called once."""

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        """The state with the source's position after these records, once they are loaded."""
        return state

    def place(self, file: int, row: int) -> tuple[str, str]:
        """For an error about one record: the name of its file, and such as `line 12`."""
        raise NotImplementedError


#: Applies one batch. If it raises, the position is where it was.
Take = Callable[[Delivery], None]


class Source(ABC):
    @abstractmethod
    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        """Pass what is new since the state to `take`, in any number of batches."""

    def is_applied(self, state: TargetState, summary: Summary) -> bool:
        """Whether the state has all that the source does, as far as that is cheap to know."""
        return False

    def is_idle(self) -> bool:
        """Whether it is as the last `deliver` or `is_applied` found it. One request at most."""
        return False


def needed(schema: pa.Schema, options: Options) -> pa.Schema:
    """The columns that a delivery loads, in the types that files have."""
    return pa.schema([(f.name, stored(f.type)) for f in schema if options.needs(f.name)])


def conformed(
    batches: Iterable[pa.RecordBatch], wanted: pa.Schema, options: Options
) -> Iterator[pa.RecordBatch]:
    """The batches with these columns and types. A cast that would lose something is refused."""
    for batch in batches:
        columns = []
        for field in wanted:
            try:
                columns.append(batch.column(field.name).cast(field.type))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                fault = f"does not fit {field.type} ({error})"
                raise refusal(
                    fault, "Round or cast it in the source", field.name, options
                ) from None
        yield pa.record_batch(columns, schema=wanted)
