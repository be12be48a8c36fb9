"""What is particular to a pooler. The store suite and the replica tests run through it too."""

from contextlib import ExitStack

import psycopg
import pytest

from tablewatch import CheckpointError, open_store
from tests.support.postgres import USER, sql

pytestmark = pytest.mark.postgres

SETTINGS = """
    SELECT current_setting('statement_timeout'), current_setting('search_path'),
        current_setting('default_transaction_isolation'), current_setting('synchronous_commit'),
        (SELECT count(*) FROM pg_prepared_statements)
"""


def on_both_connections(url, statement):
    with ExitStack() as stack:
        clients = [stack.enter_context(psycopg.connect(url)) for _ in range(2)]
        return [client.execute(statement).fetchall() for client in clients]


def test_the_pools_connections_are_left_as_they_were(database, pooled):
    name = database.rpartition("/")[2]
    sql(database, f"CREATE SCHEMA team; ALTER DATABASE {name} SET synchronous_commit = off")
    before = on_both_connections(pooled, SETTINGS)
    with open_store(f"{pooled}?options=-csearch_path%3Dteam") as store:
        for revision in range(20):
            assert store.swap("default", "t", revision, "{}")
            assert store.load("default", "t") == (revision + 1, "{}")
    assert on_both_connections(pooled, SETTINGS) == before


def test_each_write_has_its_settings_whichever_connection_it_gets(database, pooled):
    defaults = ["synchronous_commit = off", "default_transaction_isolation = serializable"]
    for default in defaults:
        sql(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET {default}")
    with open_store(pooled) as store:
        store.keys()
        sql(
            database,
            "ALTER TABLE tablewatch_checkpoints ADD seen text DEFAULT concat_ws(', ',"
            " current_setting('synchronous_commit'), current_setting('transaction_isolation'),"
            " current_setting('statement_timeout'))",
        )
        on_both_connections(pooled, "SELECT 1")
        for table in "abcd":
            store.swap("default", table, 0, "{}")
    seen = sql(database, "SELECT DISTINCT seen FROM tablewatch_checkpoints")
    assert seen == [("on, read committed, 10s",)]


@pytest.mark.parametrize(
    ("schema", "options"),
    [("team", "-c%20search_path%3Dteam"), ('"a b"', "--search-path%3D%22a%5C%20b%22")],
)
def test_the_schema_option_works_through_the_pooler(database, pooled, schema, options):
    sql(database, f"CREATE SCHEMA {schema}")
    with open_store(f"{pooled}?options={options}") as store:
        store.swap("default", "t", 0, "team's")
    assert sql(database, f"SELECT data FROM {schema}.tablewatch_checkpoints") == [("team's",)]


def test_an_option_that_the_pooler_refuses_can_be_set_on_the_role(database, pooled):
    with pytest.raises(CheckpointError, match="ALTER ROLE"):
        open_store(f"{pooled}?options=-cwork_mem%3D8MB").keys()
    sql(database, f"ALTER ROLE {USER} IN DATABASE {database.rpartition('/')[2]} SET work_mem='8MB'")
    with open_store(pooled) as store:
        assert store.keys() == []
