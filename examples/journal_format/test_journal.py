import json
import shutil
import uuid

import pytest

from tablewatch import Table
from tablewatch.testing import FormatConformance, Writer


class JournalWriter(Writer):
    def __init__(self, path):
        self.journal = path / "_journal"
        self.recreate()

    def table(self):
        return Table(self.journal.parent)

    def append(self, operation="append"):
        self.head += 1
        self.journal.mkdir(exist_ok=True)
        entry = {"table": self.id, "operation": operation}
        (self.journal / str(self.head)).write_text(json.dumps(entry))
        return str(self.head)

    def compact(self):
        self.append("compact")

    def expire(self):
        for number in range(self.head):
            (self.journal / str(number)).unlink(missing_ok=True)

    def recreate(self):
        shutil.rmtree(self.journal, ignore_errors=True)
        self.id, self.head = str(uuid.uuid4()), -1


class TestJournal(FormatConformance):
    @pytest.fixture
    def writer(self, tmp_path):
        return JournalWriter(tmp_path)
