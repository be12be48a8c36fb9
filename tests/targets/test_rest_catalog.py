"""Iceberg's own REST catalog checks our schemas and snapshots more strictly than pyiceberg."""

import uuid

import pytest
from pyiceberg.catalog import load_catalog

from tablewatch.testing import TargetConformance
from tablewatch_iceberg._target import expiry
from tests.iceberg.test_rest_fixture import URI, database  # noqa: F401
from tests.targets.support import Target, opener, rows

pytestmark = [pytest.mark.iceberg_rest, pytest.mark.usefixtures("database")]


class TestInARestCatalog(TargetConformance):
    @pytest.fixture
    def name(self):
        return f"n{uuid.uuid4().hex}.target"

    @pytest.fixture
    def open_target(self, name):
        return opener(f"iceberg://lake/{name}", "iceberg", options={"catalog": {"uri": URI}})

    @pytest.fixture
    def scan(self, name):
        return lambda: load_catalog("lake", uri=URI).load_table(name).scan().to_arrow()

    def test_old_snapshots_expire(self, name, open_target, scan, monkeypatch):
        monkeypatch.setattr(expiry, "_KEPT", 3)
        target = Target(open_target, scan)
        versions = target.batches(range(6))
        left = load_catalog("lake", uri=URI).load_table(name).snapshots()
        assert {str(each.snapshot_id) for each in left} == set(versions[3:])
        target.expect(rows(*range(6)))
