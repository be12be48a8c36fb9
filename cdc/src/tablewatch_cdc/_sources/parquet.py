"""The records of a Parquet file."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch import Table
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, overlaid
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.base import conformed, needed

_PLAIN = ("NONE", "STRING", "DATE", "DECIMAL")
_BATCH_BYTES = 16 << 20


class ParquetFile:
    def __init__(self, path: Path, address: Table, options: Options, known: pa.Schema) -> None:
        self._path, self._options = path, options
        self._location = address.storage.local_path or address.location
        self._footer = footer = pq.read_metadata(path)
        leaves = map(footer.schema.column, range(footer.num_columns))
        plain: list[bool] = []

        def typed(type: pa.DataType, before: pa.DataType) -> pa.DataType:
            # An extension type can stand for several leaves.
            own = [next(leaves) for _ in range(_leaf_count(type))]
            plain.extend(map(_is_plain, own))
            if own[0].physical_type != "INT96":
                return type
            # Spark and Hive write instants this way, and Arrow takes them for local times. So did
            # the first release within a struct, list or map, and its targets keep their types.
            return LOCAL_TIME if before == LOCAL_TIME else INSTANT

        fields, self._is_plain = [], True
        for field in footer.schema.to_arrow_schema():
            plain.clear()
            fields += overlaid(pa.struct([field]), pa.struct(known), typed)
            self._is_plain &= all(plain) or not options.needs(field.name)
        self.schema = canonical_schema(pa.schema(fields), options)

    def load(self, engine: Engine) -> Relation:
        wanted = needed(self.schema, self._options)
        if self._is_plain and len({name.lower() for name in self.schema.names}) == len(self.schema):
            return engine.scan([self._location], wanted, lambda *_: self._path.open("rb"))
        groups = map(self._footer.row_group, range(self._footer.num_row_groups))
        width = max((each.total_byte_size // max(each.num_rows, 1) for each in groups), default=0)
        with pq.ParquetFile(self._path, coerce_int96_timestamp_unit="us") as file:
            batches = file.iter_batches(max(min(_BATCH_BYTES // (width + 1), 65536), 1))
            return engine.load(conformed(batches, wanted, self._options), wanted)


def _leaf_count(type: pa.DataType) -> int:
    type = getattr(type, "storage_type", type)
    return sum(_leaf_count(type.field(index).type) for index in range(type.num_fields)) or 1


def _is_plain(leaf: pq.ColumnSchema) -> bool:
    """Whether every engine reads the column as its canonical type, with nothing lost."""
    type = leaf.logical_type
    if type.type == "NONE":
        return leaf.physical_type not in ("INT96", "FIXED_LEN_BYTE_ARRAY")
    described = str(type)
    in_micros = type.type == "TIMESTAMP" and "microseconds" in described
    return type.type in _PLAIN or in_micros or "isSigned=true" in described
