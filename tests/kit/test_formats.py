"""The three formats keep every rule of the conformance suite."""

import shutil

import pytest

from tablewatch import Table
from tablewatch.testing import FormatConformance, Writer
from tests.support import iceberg_catalogs
from tests.support.delta_writer import DeltaWriter
from tests.support.hudi import Timeline
from tests.support.iceberg_metadata import MetadataFolder


class TestDelta(FormatConformance):
    @pytest.fixture
    def writer(self, tmp_path):
        return DeltaWriter(tmp_path / "orders")


class PyIcebergWriter(Writer):
    def __init__(self, catalog, url, properties=None):
        self.catalog, self.url, self.properties = catalog, url, properties
        self.written = None

    def table(self):
        return Table(self.url, options={"catalog": self.properties})

    def append(self):
        if self.written is None:
            self.written = self.catalog.create_table("sales.orders", iceberg_catalogs.ROWS.schema)
        return iceberg_catalogs.append(self.written)

    def compact(self):
        iceberg_catalogs.compact(self.written)

    def expire(self):
        iceberg_catalogs.expire(self.written)

    def recreate(self):
        # The old table's files stay in the folder.
        self.catalog.drop_table("sales.orders")
        self.written = None

    def drop(self):
        shutil.rmtree(self.written.location().removeprefix("file://"))
        self.recreate()

    def roll_back(self, version):
        self.written.manage_snapshots().rollback_to_snapshot(int(version)).commit()


class TestIcebergByPyIceberg(FormatConformance):
    @pytest.fixture(params=["sql", "rest", "folder"])
    def writer(self, request, tmp_path):
        catalog, url = iceberg_catalogs.sql_catalog(tmp_path), "iceberg://lake/sales.orders"
        if request.param == "rest":
            with iceberg_catalogs.RestServer(catalog) as server:
                yield PyIcebergWriter(catalog, url, {"uri": server.uri})
        elif request.param == "sql":
            yield PyIcebergWriter(catalog, url, catalog.properties)
        else:
            yield PyIcebergWriter(catalog, tmp_path / "sales/orders")


class JavaStyleWriter(Writer):
    def __init__(self, folder, by_file):
        self.folder = folder
        self.name = folder.file if by_file else folder.path

    def table(self):
        return Table(self.name)

    def append(self):
        return self.folder.append()

    def compact(self):
        self.folder.compact()

    def expire(self):
        self.folder.expire()

    def recreate(self):
        self.folder.recreate()

    def drop(self):
        shutil.rmtree(self.folder.path)

    def roll_back(self, version):
        self.folder.point(version)


class TestIcebergInJavaStyle(FormatConformance):
    @pytest.fixture(params=[(1, False), (2, True), (3, False)], ids=["v1", "v2 by file", "v3"])
    def writer(self, request, tmp_path):
        version, by_file = request.param
        return JavaStyleWriter(MetadataFolder(tmp_path / "orders", format_version=version), by_file)


class HudiWriter(Writer):
    def __init__(self, timeline):
        self.timeline = timeline

    def table(self):
        return Table(self.timeline.path)

    def append(self):
        return self.timeline.write("deltacommit")

    def compact(self):
        self.timeline.compact()

    def expire(self):
        self.timeline.archive(*self.timeline.times()[:-1])

    def recreate(self):
        self.timeline.recreate()

    def drop(self):
        shutil.rmtree(self.timeline.path)

    def roll_back(self, version):
        self.timeline.restore(version)


class TestHudi(FormatConformance):
    @pytest.fixture(params=[6, 9])
    def writer(self, request, tmp_path):
        return HudiWriter(Timeline(tmp_path / "orders", request.param))
