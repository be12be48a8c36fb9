import pytest

from tests.support.iceberg_files import HandTable


@pytest.fixture
def table(tmp_path):
    return HandTable(tmp_path / "orders")
