import pytest
from tablewatch_journal_target import JournalTarget

from tablewatch import Table
from tablewatch.testing import TargetConformance


class TestJournalTarget(TargetConformance):
    @pytest.fixture
    def open_target(self, tmp_path):
        return lambda: JournalTarget(Table(tmp_path / "target"))
