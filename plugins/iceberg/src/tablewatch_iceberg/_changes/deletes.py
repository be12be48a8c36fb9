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
from tablewatch_iceberg._changes.scan import Scan
from tablewatch_iceberg._metadata.definition import Field, TableDefinition
from tablewatch_iceberg._metadata.manifests import Content, ContentFile
from tablewatch_iceberg._metadata.places import Place, place_of
from tablewatch_iceberg._sources.files import TableFiles

_POSITION_COLUMNS: list[Field] = [
    {"id": 2147483546, "name": "file_path", "type": "string"},
    {"id": 2147483545, "name": "pos", "type": "long"},
]
_VECTOR_MAGIC = bytes.fromhex("d1d33964")


class Deletes:
    def __init__(self, files: TableFiles, definition: TableDefinition) -> None:
        self._files = files
        self._definition = definition
        self._equality = EqualityDeletes(files, definition)
        self._shared: dict[ContentFile, dict[Place, BitMap]] = {}

    def positions(self, data: Scan, deletes: Collection[ContentFile]) -> BitMap:
        """The rows of `data` that any of `deletes` removes. They must all apply to it."""
        deleted = BitMap()
        by_equality = [file for file in deletes if file.content == Content.EQUALITY_DELETES]
        for positions in self._equality.matches(data, by_equality):
            deleted |= _bitmap(positions)
        for file in deletes:
            if file.blob:
                deleted |= _vector(file, self._files.read(file.path, *file.blob))
            elif file.content == Content.POSITION_DELETES:
                deleted |= self._listed(file).get(place_of(data.file.path), BitMap())
        return deleted & BitMap(range(data.file.rows))

    def close(self) -> None:
        self._equality.close()

    def _listed(self, file: ContentFile) -> dict[Place, BitMap]:
        if file in self._shared:
            return self._shared[file]
        listed: dict[Place, BitMap] = defaultdict(BitMap)
        with Scan(self._files, self._definition, file) as scan:
            for _, batch in scan.batches(_POSITION_COLUMNS):
                # The rows are sorted by path, so a run is nearly always all of a path's rows.
                runs, start = pc.run_end_encode(batch["file_path"]), 0
                for path, end in zip(runs.values, runs.run_ends.to_pylist(), strict=True):
                    listed[place_of(path.as_py())] |= _bitmap(batch["pos"][start:end])
                    start = end
        if file.target is None:
            self._shared[file] = listed
        return listed


def _bitmap(positions: pa.Array) -> BitMap:
    values = array.array("I")
    narrow = positions.drop_null().cast(pa.uint32())
    if len(narrow):
        values.frombytes(narrow.buffers()[1].slice(4 * narrow.offset, 4 * len(narrow)))
    return BitMap(values)


def _vector(file: ContentFile, blob: bytes) -> BitMap:
    """A Puffin deletion-vector-v1 blob: length, magic, a 64-bit roaring bitmap, checksum."""
    body = blob[4:-4]
    framing = struct.pack(">II", len(body), zlib.crc32(body))
    if body.startswith(_VECTOR_MAGIC) and blob[:4] + blob[-4:] == framing:
        positions = BitMap64.deserialize(body[4:])
        if len(positions) == file.rows and (not positions or positions.max() < 2**32):
            return BitMap(positions)
    raise ChangeSetError(
        f"a deletion vector in {file.path.rpartition('/')[2]} is damaged",
        "Check the table with its own engine.",
    )
