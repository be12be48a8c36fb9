"""Arrow tables between tasks: XCom keeps the name of a Parquet file."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from tablewatch import PluginError, TablewatchError
from tablewatch.plugin import Storage, describe_error, install_advice
from tablewatch.targets import Folder
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._dataflows.base import Dataflow
from tablewatch_airflow._dataflows.elements import Index

if TYPE_CHECKING:
    import pyarrow as pa


class _Reference(msgspec.Struct):
    schema: Literal[1]
    folder: str
    path: str
    rows: int


class ArrowDataflow(Dataflow):
    """The upstream task gives any Arrow table or stream; the downstream one gets a pyarrow table.

    :param folder: A URL in object storage, or a path that every worker shares. Files are never
        deleted, so give it a lifecycle rule.
    :param conn_id: The connection to that storage. By default, the environment's.
    """

    def __init__(
        self,
        upstream: Any,
        index: Index | None = None,
        *,
        folder: str | os.PathLike[str],
        conn_id: str | None = None,
    ) -> None:
        if find_spec("pyarrow") is None:
            raise PluginError("ArrowDataflow needs pyarrow", install_advice("tablewatch[changes]"))
        super().__init__(upstream, index)
        self.folder = os.fspath(folder)
        self.conn_id = conn_id

    def serialize(self, value: Any, context: Mapping[str, Any]) -> dict[str, Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if not hasattr(value, "__arrow_c_stream__"):
            raise TablewatchError(
                f"{self!r} was given a {type(value).__name__}",
                "Return a pyarrow, Polars, pandas or DuckDB table, or another Arrow stream.",
            )
        stream, ti = pa.RecordBatchReader.from_stream(value), context["ti"]
        # Each try has its own file, so a retry never overwrites one that is being read.
        folders = [re.sub(r"[^\w-]", "_", each) for each in (ti.dag_id, ti.run_id, ti.task_id)]
        path = "/".join([*folders, f"{uuid.uuid4().hex}.parquet"])
        storage, rows = self._storage(self.folder), 0
        folder = Folder(storage)
        with (
            folder.open(f"{folder.location}/{path}", "wb") as file,
            pq.ParquetWriter(file, stream.schema, compression="zstd") as writer,
        ):
            for batch in stream:
                writer.write_batch(batch)
                rows += batch.num_rows
        return msgspec.structs.asdict(_Reference(1, storage.url, path, rows))

    def deserialize(self, stored: Any, context: Mapping[str, Any]) -> pa.Table:
        import pyarrow as pa
        import pyarrow.parquet as pq

        again = f"Clear the task {self.upstream.task_id}, so that it writes the table again."
        try:
            reference = msgspec.convert(stored, _Reference)
        except msgspec.ValidationError as error:
            raise TablewatchError(
                f"{self!r} finds no reference in XCom that this release reads ({error})", again
            ) from None
        url = f"{reference.folder}/{reference.path}"
        try:
            with (
                self._storage(reference.folder).local_copy(reference.path) as copy,
                pq.ParquetFile(copy) as file,
            ):
                return file.read()
        except FileNotFoundError:
            raise TablewatchError(f"{url}, which {self!r} stored, is gone", again) from None
        except (pa.ArrowException, OSError) as error:
            raise TablewatchError(f"{url} cannot be read: {describe_error(error)}", again) from None

    def _storage(self, folder: str) -> Storage:
        return open_table(folder, self.conn_id).storage
