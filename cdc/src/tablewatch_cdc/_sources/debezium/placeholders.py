"""What Debezium sends for a large value that an update left alone: PostgreSQL does not log it."""

from __future__ import annotations

import hashlib
import json
import uuid
from base64 import b64encode

import pyarrow as pa
import pyarrow.compute as pc

DEFAULT = "__debezium_unavailable_value"


class Placeholders:
    def __init__(self, *texts: str) -> None:
        self._bytes = [text.encode() for text in texts]
        forms = [*texts, *(json.dumps({text: text}, separators=(",", ":")) for text in texts)]
        for raw in self._bytes:
            # As bytes in each binary.handling.mode, and as Java's UUID.nameUUIDFromBytes.
            digest = hashlib.md5(raw, usedforsecurity=False).digest()
            forms += [b64encode(raw).decode(), raw.hex(), str(uuid.UUID(bytes=digest, version=3))]
        self._texts = pa.array(forms)

    def within(self, values: pa.Array) -> pa.Array | None:
        """Which of a column's values, as JSON has them, are placeholders. None if none is."""
        found = self._marks(values)
        return pc.fill_null(found, False) if found is not None and found.true_count else None

    def _marks(self, values: pa.Array) -> pa.Array | None:
        type = values.type
        if pa.types.is_string(type):
            return pc.is_in(values, self._texts)
        if pa.types.is_map(type):
            keys = pc.list_flatten(values.cast(pa.list_(type.field(0)))).field(0)
            return self._lists(values.cast(pa.list_(type.field(0))), keys)
        if not pa.types.is_list(type):
            return None
        if not (pa.types.is_integer(type.value_type) or pa.types.is_floating(type.value_type)):
            return self._lists(values, pc.list_flatten(values))
        lengths = pa.array(map(len, self._bytes), pa.int32())
        suspects = pc.indices_nonzero(pc.is_in(pc.list_value_length(values), lengths))
        spelled = [[byte - 256 * (byte > 127) for byte in raw] for raw in self._bytes]
        found = [each for each in suspects.to_pylist() if values[each].as_py() in spelled]
        return pc.is_in(pa.arange(0, len(values)), pa.array(found, pa.int64()))

    def _lists(self, lists: pa.Array, items: pa.Array) -> pa.Array | None:
        """Those whose one item is a placeholder."""
        if (marks := self._marks(items)) is None:
            return None
        holders = pc.list_parent_indices(lists).filter(marks)
        holds = pc.is_in(pa.arange(0, len(lists)), holders)
        return pc.and_(holds, pc.equal(pc.list_value_length(lists), 1))
