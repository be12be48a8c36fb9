import json
import shutil
import uuid

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tablewatch_journal
import tablewatch_journal_rows

from tablewatch import Table, plugin
from tablewatch.testing import ChangeReaderConformance, RowWriter


class JournalRows(RowWriter):
    def __init__(self, path):
        self.path = path
        self.recreate()

    def table(self):
        plugins = plugin.Plugins(tablewatch_journal, tablewatch_journal_rows, installed=False)
        return Table(self.path, plugins=plugins)

    def append(self, rows):
        return self.commit("append", self.files, rows)

    def delete(self, ids):
        return self.commit("delete", {}, self.rows().filter(~pc.field("id").isin(ids)))

    def compact(self):
        self.commit("compact", {}, self.rows())

    def recreate(self):
        shutil.rmtree(self.path, ignore_errors=True)
        (self.path / "_journal").mkdir(parents=True)
        self.id, self.head, self.files = str(uuid.uuid4()), -1, {}

    def rows(self):
        return pa.concat_tables(pq.read_table(self.path / name) for name in self.files)

    def commit(self, operation, kept, rows):
        file = self.path / f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, file)
        self.head, self.files = self.head + 1, {**kept, file.name: file.stat().st_size}
        entry = {"table": self.id, "operation": operation, "files": self.files}
        (self.path / f"_journal/{self.head}").write_text(json.dumps(entry))
        return str(self.head)


class TestJournalRows(ChangeReaderConformance):
    @pytest.fixture
    def writer(self, tmp_path):
        return JournalRows(tmp_path / "table")
