import os

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import Event, GroupEvent
from tests.support.receiver import Receiver


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """The OpenLineage client reads files at home, and writes to the environment."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    for name in before:
        if name.startswith(("OPENLINEAGE", "TABLEWATCH_")):
            del os.environ[name]
    os.environ["HOME"] = str(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def event():
    """Its table's name would trouble a shell, a header and a URL."""
    table = "s3://lake/a.b/café $(touch pwned) `x`;'\"\r\nX: y"
    return Event(
        change="new_version",
        table=table,
        format="iceberg",
        table_id="5f1c",
        version="5184430069070270604",
        timestamp="2026-03-01T09:30:00.000Z",
        dedup_id=f"{table}@5f1c:5184430069070270604",
    )


@pytest.fixture
def group(event):
    versions = {event.table: event.version, "file:///data/quiet": "3", "gs://lake/empty": None}
    return GroupEvent(name="día 1", sequence=2, dedup_id="g:2", events=(event,), versions=versions)


@pytest.fixture(params=["event", "group"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def orders(tmp_path):
    write_deltalake(tmp_path / "orders", pa.table({"id": [1]}))
    return tmp_path / "orders"


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("tablewatch._sinks.retries._FIRST_PAUSE", 0.01)
