"""Which positions of a data file its delete files remove."""

from __future__ import annotations

import array
import struct
import zlib
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap, BitMap64

from tablewatch import ChangeSetError
from tablewatch_iceberg._changes.equality import EqualityDeletes
from tablewatch_iceberg._changes.notes import DataRead, DeleteFile
from tablewatch_iceberg._changes.scans import Scans
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.places import Place, place_of

_POSITION_COLUMNS: list[Field] = [
    {"id": 2147483546, "name": "file_path", "type": "string"},
    {"id": 2147483545, "name": "pos", "type": "long"},
]
_VECTOR_MAGIC = bytes.fromhex("d1d33964")


class Deletes:
    def __init__(self) -> None:
        self._equality = EqualityDeletes()
        self._shared: dict[str, dict[Place, BitMap]] = {}

    def positions(self, scans: Scans, data: DataRead, deletes: Collection[DeleteFile]) -> BitMap:
        """The rows of `data` that any of `deletes` removes. They must all apply to it."""
        deleted = BitMap()
        by_equality = [each for each in deletes if each.equality_ids]
        for positions in self._equality.matches(scans, data, by_equality):
            deleted |= _bitmap(positions)
        for each in deletes:
            if each.blob:
                deleted |= _vector(each, scans.files.read(each.file, *each.blob))
            elif not each.equality_ids:
                deleted |= self._listed(scans, each).get(place_of(data.path), BitMap())
        return deleted & BitMap(range(data.rows))

    def close(self) -> None:
        self._equality.close()

    def _listed(self, scans: Scans, file: DeleteFile) -> dict[Place, BitMap]:
        if file.location in self._shared:
            return self._shared[file.location]
        listed: dict[Place, BitMap] = defaultdict(BitMap)
        for _, batch in scans.batches(file, _POSITION_COLUMNS):
            # The rows are sorted by path, so a run is nearly always all of a path's rows.
            runs, start = pc.run_end_encode(batch["file_path"]), 0
            for path, end in zip(runs.values, runs.run_ends.to_pylist(), strict=True):
                listed[place_of(path.as_py())] |= _bitmap(batch["pos"][start:end])
                start = end
        if not file.targeted:
            self._shared[file.location] = listed
        return listed


def _bitmap(positions: pa.Array) -> BitMap:
    values = array.array("I")
    narrow = positions.drop_null().cast(pa.uint32())
    if len(narrow):
        values.frombytes(narrow.buffers()[1].slice(4 * narrow.offset, 4 * len(narrow)))
    return BitMap(values)


def _vector(file: DeleteFile, blob: bytes) -> BitMap:
    """A Puffin deletion-vector-v1 blob: length, magic, a 64-bit roaring bitmap, checksum."""
    body = blob[4:-4]
    framing = struct.pack(">II", len(body), zlib.crc32(body))
    if body.startswith(_VECTOR_MAGIC) and blob[:4] + blob[-4:] == framing:
        positions = BitMap64.deserialize(body[4:])
        if len(positions) == file.rows and (not positions or positions.max() < 2**32):
            return BitMap(positions)
    raise ChangeSetError(
        f"a deletion vector in {file.location} is damaged",
        "Check the table with its own engine.",
    )
