"""A target's deletion vectors, as Arrow arrays of positions and as one file for each commit."""

from __future__ import annotations

import array
import base64
import struct
import uuid
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from tablewatch_delta._changes.vectors import MAGIC, Z85_TO_B85
from tablewatch_delta._log import Vector

if TYPE_CHECKING:
    from pyroaring import BitMap64

_B85_TO_Z85 = {b85: z85 for z85, b85 in Z85_TO_B85.items()}
_FILE_VERSION = b"\x01"


def positions_of(bitmap: BitMap64) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(bitmap), [None, pa.py_buffer(bitmap.to_array())])


def with_positions(bitmap: BitMap64, positions: pa.Array) -> BitMap64:
    more = bitmap.copy()
    more.update(array.array("Q", positions.to_pylist()))
    return more


def write_vectors(bitmaps: Mapping[str, BitMap64]) -> tuple[str, bytes, dict[str, Vector]]:
    """The name and content of a file that holds them all, and where each is in it."""
    id, content, vectors = uuid.uuid4(), bytearray(_FILE_VERSION), {}
    spelled = base64.b85encode(id.bytes).decode().translate(_B85_TO_Z85)
    for key, bitmap in bitmaps.items():
        bitmap.run_optimize()
        data = MAGIC + bitmap.serialize()
        vectors[key] = Vector("u", spelled, len(data), len(bitmap), offset=len(content))
        content += struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
    return f"deletion_vector_{id}.bin", bytes(content), vectors
