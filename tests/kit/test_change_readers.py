"""Our own change readers keep every rule of the conformance suite."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.schema import Field
from pyiceberg.expressions import In
from pyiceberg.types import StringType

from tablewatch import Table
from tablewatch.testing import ChangeReaderConformance, RowWriter
from tests.support import iceberg_catalogs


class DeltaRows(RowWriter):
    def __init__(self, path, **creation):
        self.path, self.creation = path, creation

    def table(self):
        return Table(self.path)

    def append(self, rows):
        write_deltalake(self.path, rows, mode="append", **self.creation)
        return str(DeltaTable(self.path).version())

    def delete(self, ids):
        table = DeltaTable(self.path)
        table.delete(f"id IN ({', '.join(map(str, ids))})")
        return str(table.version())

    def compact(self):
        DeltaTable(self.path).optimize.compact()

    def recreate(self):
        shutil.rmtree(self.path)

    def add_column(self, name):
        DeltaTable(self.path).alter.add_columns(Field(name, "string"))

    def vacuum(self):
        DeltaTable(self.path).vacuum(0, dry_run=False, enforce_retention_duration=False)


class TestDelta(ChangeReaderConformance):
    @pytest.fixture(
        params=[
            {},
            {"partition_by": ["name"]},
            {"configuration": {"delta.enableChangeDataFeed": "true"}},
        ],
        ids=["plain", "partitioned", "with a feed"],
    )
    def writer(self, request, tmp_path):
        return DeltaRows(tmp_path / "orders", **request.param)


class IcebergRows(RowWriter):
    def __init__(self, folder, by_catalog):
        self.catalog, self.folder = iceberg_catalogs.sql_catalog(folder), folder
        self.by_catalog, self.written = by_catalog, None

    def table(self):
        if self.by_catalog:
            options = {"catalog": self.catalog.properties}
            return Table("iceberg://lake/sales.orders", options=options)
        return Table(self.folder / "sales/orders")

    def append(self, rows):
        self.written = self.written or self.catalog.create_table("sales.orders", rows.schema)
        self.written.append(rows)
        return str(self.written.current_snapshot().snapshot_id)

    def delete(self, ids):
        self.written.delete(In("id", ids))
        return str(self.written.current_snapshot().snapshot_id)

    def compact(self):
        iceberg_catalogs.compact(self.written)

    def recreate(self):
        self.catalog.drop_table("sales.orders")
        shutil.rmtree(self.folder / "sales/orders")
        self.written = None

    def add_column(self, name):
        self.written.update_schema().add_column(name, StringType()).commit()

    def vacuum(self):
        live = pa.table(self.written.inspect.files())["file_path"].to_pylist()
        for file in (self.folder / "sales/orders/data").rglob("*.parquet"):
            if not any(each.endswith(file.name) for each in live):
                file.unlink()


class TestIceberg(ChangeReaderConformance):
    @pytest.fixture(params=[False, True], ids=["folder", "catalog"])
    def writer(self, request, tmp_path):
        return IcebergRows(tmp_path, request.param)
