"""Writes a Delta table for the conformance suite, with deltalake."""

import shutil

from deltalake import DeltaTable

from tablewatch import Table
from tablewatch.testing import Writer
from tests.support import delta


class DeltaWriter(Writer):
    def __init__(self, path):
        self.path = path

    def table(self):
        return Table(self.path)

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
