"""Both routes keep the rules of every format, on tables that deltalake writes."""

import pytest

from tablewatch import Table
from tablewatch.testing import FormatConformance
from tests.support.delta_writer import DeltaWriter

pytestmark = pytest.mark.databricks


class UnityWriter(DeltaWriter):
    def __init__(self, workspace, route, path):
        super().__init__(path)
        self.workspace, self.route = workspace, route
        workspace.register(path)

    def table(self):
        return Table(self.workspace.url(**self.route))

    def recreate(self):
        super().recreate()
        self.workspace.register(self.path)


class TestUnityCatalog(FormatConformance):
    @pytest.fixture
    def writer(self, workspace, route, tmp_path):
        return UnityWriter(workspace, route, tmp_path / "orders")

    # Delta has none: RESTORE is a new commit.
    test_a_rollback_is_reported = None
