"""Decodes stored records. Each kind has a version of its own, in its `schema` field.

A record takes a higher version only if it uses something new, so that replicas of two releases
can share a store.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from tablewatch._model.errors import CheckpointError

_Record = TypeVar("_Record")
_newest: dict[type, int] = {}


def versioned(newest: int) -> Callable[[type[_Record]], type[_Record]]:
    """Declare the highest version of a kind of record that this release reads."""

    def declare(kind: type[_Record]) -> type[_Record]:
        _newest[kind] = newest
        return kind

    return declare


class _Header(msgspec.Struct):
    schema: Annotated[int, msgspec.Meta(ge=1)]


def decode_record(data: bytes | str, type: type[_Record], table: str | None) -> _Record:
    newest = next(_newest[kind] for kind in type.__mro__ if kind in _newest)
    try:
        # The version comes first: a newer record need not fit today's fields.
        schema = msgspec.json.decode(data, type=_Header).schema
        if schema <= newest:
            return msgspec.json.decode(data, type=type)
    except (ValueError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise corrupt(str(error), table) from None
    raise CheckpointError(
        f"the checkpoint is from a newer release (schema {schema}; this one reads {newest})",
        "It was left as it is. Upgrade tablewatch.",
        table,
    )


def corrupt(cause: str, table: str | None) -> CheckpointError:
    return CheckpointError(
        f"the checkpoint is corrupt ({cause})",
        "It was left as it is. Restore it from a backup, or enroll again under another name.",
        table,
    )
