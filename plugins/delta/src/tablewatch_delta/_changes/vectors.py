"""Deletion vectors, as in PROTOCOL.md, "Deletion Vector Format"."""

from __future__ import annotations

import base64
import string
import struct
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING
from uuid import UUID

from tablewatch import ChangeSetError, PluginError
from tablewatch.plugin import install_advice
from tablewatch_delta._log import Vector
from tablewatch_delta._log.folder import Folder

if TYPE_CHECKING:
    from pyroaring import BitMap64

MAGIC = struct.pack("<I", 1681511377)
_UUID_LENGTH = 20
# Python decodes Z85 only from 3.13 on. It is base 85 with another alphabet.
Z85_TO_B85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def vector_path(vector: Vector, folder: Folder) -> str | None:
    """The file that holds a vector, or None if it is in the log itself."""
    text = vector.path_or_inline_dv
    if vector.storage_type == "u":
        prefix, id = text[:-_UUID_LENGTH], UUID(bytes=_decode(text[-_UUID_LENGTH:]))
        return f"{prefix}/deletion_vector_{id}.bin".lstrip("/")
    if vector.storage_type == "p":
        return folder.resolve(text)
    if vector.storage_type != "i":
        raise _unreadable(f"has the unknown storage type {vector.storage_type!r}")
    return None


def deleted_rows(
    vector: Vector | None, folder: Folder, read: Callable[[str, int, int], bytes]
) -> BitMap64:
    """`read` takes a vector's path, a start and a length."""
    try:
        from pyroaring import BitMap64
    except ImportError:
        raise PluginError(
            "reading deletion vectors needs pyroaring", install_advice("tablewatch-delta[changes]")
        ) from None
    if vector is None:
        return BitMap64()
    size = vector.size_in_bytes
    if path := vector_path(vector, folder):
        framed = read(path, vector.offset or 1, size + 8)
        data = framed[4:-4]
        if framed[:4] + framed[-4:] != struct.pack(">II", size, zlib.crc32(data)):
            raise _unreadable(f"in {path} fails its checksum")
    else:
        data = _decode(vector.path_or_inline_dv)[:size]
    if not data.startswith(MAGIC):
        raise _unreadable("is in an unknown format")
    rows = BitMap64.deserialize(data[len(MAGIC) :])
    if len(rows) != vector.cardinality:
        raise _unreadable(f"holds {len(rows)} rows where the log says {vector.cardinality}")
    return rows


def _decode(z85: str) -> bytes:
    # Rust writers mark a short last group with a leading "#" for each byte that it lacks.
    last = z85[-5:].lstrip("#")
    data = base64.b85decode((z85[:-5] + last.rjust(5, "0")).translate(Z85_TO_B85))
    return data[:-4] + data[len(data) + 1 - len(last) :]


def _unreadable(cause: str) -> ChangeSetError:
    return ChangeSetError(f"a deletion vector {cause}", "Check the table with its own engine.")
