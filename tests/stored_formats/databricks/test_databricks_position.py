"""A position that a warehouse gave must match its commit in every later release.

Otherwise an upgrade would announce each table as recreated.
"""

import json
from pathlib import Path

import msgspec

from tablewatch.plugin import Position
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._databricks.warehouse_reader import WarehouseReader

STORED = json.loads(Path(__file__).with_name("warehouse-position-1.json").read_text())


class RecordedWarehouse:
    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def rows(self, statement):
        return STORED[statement.split()[1].lower()]


def test_a_stored_position_is_still_the_head_of_its_table():
    position = msgspec.convert(STORED["position"], Position)
    history = WarehouseReader(RecordedWarehouse(), TableName("h", "a", "b", "c")).read(position)
    assert history.head == history.found == position
