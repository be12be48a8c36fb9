"""Both routes keep the rules of every format, on tables that deltalake writes."""

import shutil

import pytest
from deltalake import DeltaTable

from tablewatch import Table
from tablewatch.testing import FormatConformance, Writer
from tests.support import delta

pytestmark = pytest.mark.databricks


class UnityWriter(Writer):
    def __init__(self, workspace, route, path):
        self.workspace, self.route, self.path = workspace, route, path
        workspace.register(path)

    def table(self):
        return Table(self.workspace.url(**self.route))

    def append(self):
        delta.append(self.path)
        return str(DeltaTable(self.path).version())

    def compact(self):
        delta.compact(self.path)

    def expire(self):
        table = DeltaTable(self.path)
        table.create_checkpoint()
        for file in (self.path / "_delta_log").glob("0*"):
            if int(file.name[:20]) < table.version():
                file.unlink()

    def recreate(self):
        shutil.rmtree(self.path)
        self.workspace.register(self.path)


class TestUnityCatalog(FormatConformance):
    @pytest.fixture
    def writer(self, workspace, route, tmp_path):
        return UnityWriter(workspace, route, tmp_path / "orders")

    # Delta has none: RESTORE is a new commit.
    test_a_rollback_is_reported = None
