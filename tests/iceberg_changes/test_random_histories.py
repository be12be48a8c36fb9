"""For every pair of versions of a seeded history, the change set is the multiset difference."""

import os
import random
import warnings
from itertools import combinations

import pyarrow as pa
import pytest
from pyiceberg.transforms import IdentityTransform, TruncateTransform
from pyiceberg.types import LongType, StringType

from tablewatch import ChangeSet
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.iceberg_histories import random_history
from tests.support.multisets import assert_is_difference

#: Raise it for a longer search.
SEEDS = int(os.environ.get("TABLEWATCH_SEEDS", "3"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_merge_on_read_histories(tmp_path, seed):
    table, rows = random_history(tmp_path / "orders", seed, commits=8)
    for start, end in combinations([None, *rows], 2):
        changes = ChangeSet.between(table.path, start, end)
        assert_is_difference(changes, rows.get(start, []), rows[end])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_histories_that_pyiceberg_writes(tmp_path, seed):
    writer = _Writer(sql_catalog(tmp_path), seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Delete operation did not match")
        writer.write(snapshots=8)
    table = writer.table
    scans = {
        each.snapshot_id: table.scan(snapshot_id=each.snapshot_id) for each in table.snapshots()
    }
    rows = {version: scan.to_arrow().to_pylist() for version, scan in scans.items()}
    for start, end in combinations([None, *scans], 2):
        old = []
        if start:
            # The old rows, under the names that their columns' ids have at the end.
            names = {field.field_id: field.name for field in scans[end].projection().fields}
            ids = {field.name: field.field_id for field in scans[start].projection().fields}
            old = [{names.get(ids[name]): row[name] for name in row} for row in rows[start]]
        assert_is_difference(ChangeSet.between(table.location(), start, end), old, rows[end])


class _Writer:
    def __init__(self, catalog, seed):
        self.random = random.Random(seed)
        point = pa.struct([("x", pa.float64()), ("tags", pa.list_(pa.string()))])
        schema = pa.schema([("id", pa.int32()), ("region", pa.string()), ("point", point)])
        properties = {
            "format-version": str(1 + seed % 2),
            "commit.manifest-merge.enabled": str(seed % 3 == 0),
            "commit.manifest.min-count-to-merge": "2",
        }
        self.table = catalog.create_table("sales.orders", schema, properties=properties)

    def write(self, snapshots):
        self.append()
        moves = [self.append, self.overwrite, self.delete, self.evolve]
        while len(self.table.snapshots()) < snapshots:
            self.random.choice([*moves, *moves, self.repartition, self.roll_back])()

    def append(self):
        self.table.append(self._rows())

    def overwrite(self):
        self.table.overwrite(self._rows(), f"id <= {self.random.randrange(5)}")

    def delete(self):
        self.table.delete(self.random.choice(["id = 1", "id > 2", "region = 'east'"]))

    def evolve(self):
        extras = self.table.schema().column_names
        extras = [name for name in extras if name.startswith("extra")]
        with self.table.update_schema() as update:
            if not extras:
                update.add_column("extra", StringType())
            elif self.random.random() < 0.5:
                update.rename_column(extras[0], extras[0] + "_renamed")
            else:
                update.delete_column(extras[0])
            update.update_column("id", LongType())

    def repartition(self):
        if len(self.table.specs()) == 1:
            transform = self.random.choice([IdentityTransform(), TruncateTransform(1)])
            self.table.update_spec().add_field("region", transform, "place").commit()

    def roll_back(self):
        chosen = self.random.choice(self.table.snapshots()).snapshot_id
        self.table.manage_snapshots().set_current_snapshot(chosen).commit()

    def _rows(self):
        choose, schema = self.random.choice, self.table.schema().as_arrow()
        points = [None, {"x": float("nan"), "tags": []}, {"x": -0.0, "tags": ["a", None]}]
        rows = [
            dict.fromkeys(schema.names, choose(["a", None]))
            | {"id": choose(range(5)), "region": choose(["east", "west"]), "point": choose(points)}
            for _ in range(self.random.randint(1, 6))
        ]
        return pa.Table.from_pylist(rows, schema)
