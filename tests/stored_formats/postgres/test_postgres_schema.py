from pathlib import Path

import pytest

from tablewatch import Watch, open_store
from tests.support.postgres import PostgresServer, sql

pytestmark = pytest.mark.postgres


def test_a_database_of_schema_1_keeps_its_pending_event_and_can_be_written():
    with PostgresServer() as server:
        sql(server.url(), Path(__file__).with_name("schema_1.sql").read_text())
        with open_store(server.url()) as store:
            watch = Watch("file:///data/orders", state=store)
            [event] = watch.checkpoint().pending
            assert event.dedup_id == "file:///data/orders@5f1c:1"
            assert [each.key for each in store.heartbeats("")] == ["example/1"]
            revision, data = store.load("default", event.table)
            assert store.swap("default", event.table, revision, data)
