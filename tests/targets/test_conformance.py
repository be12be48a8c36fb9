"""Our own writers pass the suite that other formats' writers are given."""

import pytest

from tablewatch import ConfigError, Table
from tablewatch.targets import Edit
from tablewatch.testing import TargetConformance
from tests.targets.plain_format import ListTarget
from tests.targets.support import HOMES, opener, rows


class TestOnDisk(TargetConformance):
    @pytest.fixture(params=HOMES)
    def target(self, request, tmp_path):
        return HOMES[request.param](tmp_path / "target")

    @pytest.fixture
    def open_target(self, target):
        return target.open

    @pytest.fixture
    def scan(self, target):
        return target.scan


@pytest.mark.s3
class TestOnS3(TargetConformance):
    @pytest.fixture(params=["delta", "iceberg"])
    def open_target(self, request, bucket):
        return opener(f"{bucket}/target", request.param)


class TestAWriterOfTheFirstRelease(TargetConformance):
    @pytest.fixture
    def open_target(self, tmp_path):
        return lambda: ListTarget(Table(tmp_path / "target"))

    def test_options_that_it_lacks_are_refused_by_their_flags(self, open_target):
        for flag, value in [("partition_by", ["v"]), ("merge_on_read", True)]:
            with pytest.raises(ConfigError, match=flag.replace("_", "-")):
                open_target().submit(None, Edit(rows(0).schema, "", **{flag: value}))
        assert open_target().read() is None
