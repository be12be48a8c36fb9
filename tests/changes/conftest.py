import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake


@pytest.fixture
def orders(tmp_path):
    """Version 0 writes ids 1 to 3, version 1 appends id 4, and version 2 updates id 1."""
    path = tmp_path / "orders"
    write_deltalake(path, pa.table({"id": [1, 2, 3], "status": ["new"] * 3}))
    write_deltalake(path, pa.table({"id": [4], "status": ["new"]}), mode="append")
    DeltaTable(path).update({"status": "'paid'"}, predicate="id = 1")
    return path
