import pytest

from tests.support.fixtures import watching  # noqa: F401
from tests.support.iceberg_metadata import MetadataFolder


@pytest.fixture
def folder(tmp_path):
    return MetadataFolder(tmp_path / "orders")
