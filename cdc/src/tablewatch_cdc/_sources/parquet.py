"""The records of a Parquet file."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, overlaid
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.content import Content, InputFile, width

_PLAIN = ("NONE", "STRING", "DATE", "DECIMAL")
_BATCH_BYTES = 16 << 20


class ParquetFile(Content):
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self.file = file
        with file.open() as opened:
            footer = pq.read_metadata(opened)
        given = footer.schema.to_arrow_schema()
        file.check_width(width(field for field in given if options.needs(field.name)))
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

        #: Whether an engine can scan the file itself.
        self.is_plain = len(set(lowered(given.names))) == len(given)
        fields, by_name = [], {field.name.lower(): field for field in known}
        for field in given:
            plain.clear()
            before = pa.struct(filter(None, [by_name.get(field.name.lower())]))
            fields += overlaid(pa.struct([field]), before, typed)
            self.is_plain &= all(plain) or not options.needs(field.name)
        self.schema = canonical_schema(pa.schema(fields), options)

    def batches(self) -> Iterator[pa.RecordBatch]:
        names = [field.name for field in self.schema if not pa.types.is_null(field.type)]
        with self.file.open() as opened:
            file = pq.ParquetFile(opened, coerce_int96_timestamp_unit="us")
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
            yield from file.iter_batches(
                max(min(_BATCH_BYTES // (size + 1), 65536), 1), columns=names or None
            )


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
