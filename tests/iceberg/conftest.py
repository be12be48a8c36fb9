import pytest

from tests.support.fixtures import watching  # noqa: F401
from tests.support.iceberg_catalogs import ROWS, RestServer, append, sql_catalog
from tests.support.iceberg_metadata import MetadataFolder


@pytest.fixture
def folder(tmp_path):
    return MetadataFolder(tmp_path / "orders")


@pytest.fixture
def catalog(tmp_path):
    return sql_catalog(tmp_path)


@pytest.fixture
def table(catalog):
    table = catalog.create_table("sales.orders", ROWS.schema)
    append(table)
    return table


@pytest.fixture
def server(catalog):
    with RestServer(catalog) as server:
        yield server
