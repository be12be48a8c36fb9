"""The files that AWS DMS writes to S3.

A change has `Op`, which is I, U or D. The rows of a full load, in files called LOAD*, may lack it.
Change files are named by the time at which they were begun, and hold changes in the log's order.
"""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import DMS_OP, TABLE_MARK
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import IMPLIED
from tablewatch_cdc._model.types import LOCAL_TIME, type_of
from tablewatch_cdc._sources.content import Content, InputFile, is_ordering, named_columns

#: Text that sorts as the files follow each other: the full load's, and then the changes'.
FILE_ORDER = "_dms_file"


def is_load(file: InputFile) -> bool:
    return file.name.rpartition("/")[2].upper().startswith("LOAD")


def _table_marks(file: InputFile, options: Options, known: pa.Schema) -> list[str]:
    """A full load lies in its table's own folder, so one in another folder is another table's."""
    folder = file.name.rpartition("/")[0].encode(errors="backslashreplace").decode()
    if not (folder and is_load(file)) or "_file" in named_columns(options):
        return []
    for name in known.names:
        if name.startswith(TABLE_MARK) and name.lower() != (TABLE_MARK + folder).lower():
            raise file.refusal(
                f"it is a full load in {folder}, and another is in {name.removeprefix(TABLE_MARK)}",
                "Give one table's own folder as the source, then run again.",
            )
    return [TABLE_MARK + folder]


class DmsFile(Content):
    def __init__(self, inner: Content, options: Options, known: pa.Schema) -> None:
        self.file, self.held, self._inner = inner.file, inner.held, inner
        self._op = next(
            (name for name in inner.schema.names if name.lower() == DMS_OP.lower()), None
        )
        fields = [
            field.with_type(LOCAL_TIME) if self._is_time(field, options, known) else field
            for field in inner.schema
            if field.name != self._op
        ]
        # As a tiebreak, text would be ordered by the numbers that it spells.
        order = pa.string() if FILE_ORDER in options.sequence_by else pa.binary()
        marks = dict.fromkeys(_table_marks(self.file, options, known), pa.null())
        added = {DMS_OP: pa.string(), FILE_ORDER: order, **marks}.items()
        self.schema = pa.schema(fields + [pa.field(*f, metadata={IMPLIED: b""}) for f in added])

    def batches(self) -> Iterator[pa.RecordBatch]:
        name = self.file.name.rpartition("/")[2].encode(errors="backslashreplace").decode()
        order, before = f"{0 if is_load(self.file) else 1}/{name}", 0
        for batch in self._inner.batches():
            ops = pa.repeat("I", len(batch))
            if self._op in batch.schema.names:
                ops = self._checked(batch[self._op], before)
                batch = batch.drop_columns(self._op)
            batch = batch.append_column(DMS_OP, ops)
            yield batch.append_column(FILE_ORDER, pa.repeat(order, len(batch)))
            before += len(batch)

    def place(self, row: int) -> str:
        return self._inner.place(row)

    def _is_time(self, field: pa.Field, options: Options, known: pa.Schema) -> bool:
        """The time of a change is text even in Parquet."""
        if not (pa.types.is_string(field.type) and is_ordering(field.name, options)):
            return False
        if options.sequence_as or type_of(known, field.name) not in (pa.null(), LOCAL_TIME):
            return False
        try:
            for batch in self._inner.batches():
                batch[field.name].cast(LOCAL_TIME)
        except pa.ArrowInvalid:
            return False
        return True

    def _checked(self, given: pa.Array, before: int) -> pa.Array:
        ops = pc.utf8_upper(pc.utf8_trim_whitespace(given.cast(pa.string())))
        ops = ops.fill_null("I" if is_load(self.file) else "")
        if (row := pc.index(pc.is_in(ops, pa.array(["I", "U", "D"])), False).as_py()) >= 0:
            raise self.file.refusal(
                f"{self.place(before + row + 1)}: the column {DMS_OP!r} has "
                f"{str(given[row].as_py() or '')[:60]!r}, where DMS writes I, U or D",
                "Check that this is a file of DMS's, and that --csv-columns names every column.",
            )
        return ops
