"""What can go wrong with a database server, and not with a file."""

import os
import subprocess
import sys
import uuid

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import CheckpointError, ConfigError, PluginError, open_store
from tests.support.cli import TABLEWATCH, json_lines, run
from tests.support.docs import snippets
from tests.support.postgres import PASSWORD, USER, sql
from tests.support.servers import free_port

needs_server = pytest.mark.postgres


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hun@ter2@127.0.0.1/db",
        "postgresql://me:hun/ter2@127.0.0.1/db",
        "postgresql://me:12/ter2@127.0.0.1/db",
        "postgresql://me:%ter2@127.0.0.1/db",
        "postgresql://me:ter2@127.0.0.1/db?sslmod=require",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(ConfigError, match="percent-encoded") as caught:
        open_store(url)
    assert "ter2" not in str(caught.value)


def test_a_server_that_is_down_is_named_without_the_password():
    place = f"127.0.0.1:{free_port()}/db"
    with pytest.raises(CheckpointError, match=f"{place} cannot be used") as caught:
        open_store(f"postgres://me:ter2@{place}").keys()
    assert "ter2" not in str(caught.value)


def test_a_missing_driver_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "tablewatch._stores.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(PluginError, match=r"tablewatch\[postgres\]"):
        open_store("postgresql://127.0.0.1/db")


@needs_server
def test_the_command_line_loses_nothing_while_the_server_is_down(postgres, database, tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]}))
    watch = ["watch", tmp_path, "--once", "--state", database]
    assert [event["change"] for event in json_lines(*watch)] == ["enrollment"]
    write_deltalake(tmp_path, pa.table({"id": [2]}), mode="append")
    postgres.stop()
    try:
        failed = run(*watch, status=1)
    finally:
        postgres.start()
    assert failed.stdout == ""
    assert PASSWORD not in failed.stderr
    assert [event["version"] for event in json_lines(*watch)] == ["1"]


@needs_server
@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_takes_no_swap_back_and_fails_no_later_call(postgres, database, crash):
    sql(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET synchronous_commit = off")
    sql(database, "CHECKPOINT")
    with open_store(database) as store:
        for revision in range(20):
            assert store.swap("default", "t", revision, "kept")
        postgres.stop(crash)
        postgres.start()
        assert store.load("default", "t") == (20, "kept")


@needs_server
def test_a_frozen_server_is_an_error_and_not_a_hang(postgres, database):
    with open_store(f"{database}?connect_timeout=1") as store:
        store.swap("default", "t", 0, "kept")
        with postgres.frozen(), pytest.raises(CheckpointError, match="no answer in 1 s"):
            store.keys()
        assert store.load("default", "t") == (1, "kept")


@needs_server
def test_a_row_that_someone_keeps_locked_is_an_error_and_not_a_hang(database):
    with open_store(f"{database}?connect_timeout=1") as store:
        store.swap("default", "t", 0, "kept")
        with psycopg.connect(database) as person:
            person.execute("SELECT * FROM tablewatch_checkpoints FOR UPDATE")
            with pytest.raises(CheckpointError, match="timeout"):
                store.swap("default", "t", 1, "late")
        assert store.load("default", "t") == (1, "kept")


@needs_server
def test_a_wrong_password_is_not_shown(database):
    with pytest.raises(CheckpointError, match="authentication failed") as caught:
        open_store(database.replace(PASSWORD, "ter2")).keys()
    assert "ter2" not in str(caught.value)


@needs_server
def test_each_schema_is_a_store_of_its_own(database):
    sql(database, "CREATE SCHEMA team")
    with open_store(f"{database}?options=-csearch_path%3Dteam") as team:
        team.swap("default", "t", 0, "team's")
    assert sql(database, "SELECT data FROM team.tablewatch_checkpoints") == [("team's",)]
    with open_store(database) as public:
        assert public.keys() == []


@needs_server
def test_a_role_needs_only_select_to_look(database):
    role = f"viewer_{uuid.uuid4().hex}"
    sql(database, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    with open_store(database.replace(f"{USER}:", f"{role}:")) as viewer:
        with pytest.raises(CheckpointError, match="Let its role create"):
            viewer.keys()
        with open_store(database) as owner:
            owner.swap("default", "t", 0, "{}")
        sql(database, f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
        assert viewer.keys() == [("default", "t")]


@needs_server
def test_a_table_of_the_same_name_is_not_taken_over(database):
    sql(database, "CREATE TABLE tablewatch_checkpoints AS SELECT 1 AS mine")
    with pytest.raises(CheckpointError, match="already exists"):
        open_store(database).keys()
    tables = sql(database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert tables == [("tablewatch_checkpoints",)]


@needs_server
def test_a_dropped_table_is_an_error_and_not_an_empty_store(database):
    with open_store(database) as store:
        store.swap("default", "t", 0, "{}")
    sql(database, "DROP TABLE tablewatch_checkpoints")
    with pytest.raises(CheckpointError, match="Restore them"):
        open_store(database).load("default", "t")


@needs_server
def test_the_documented_command_takes_its_password_from_the_environment(
    postgres, database, tmp_path
):
    write_deltalake(tmp_path / "orders", pa.table({"id": [1]}))
    settings = {
        "PATH": f"{os.path.dirname(TABLEWATCH)}:{os.environ['PATH']}",
        "PGHOST": "127.0.0.1",
        "PGPORT": str(postgres.port),
        "PGDATABASE": database.rpartition("/")[2],
        "PGUSER": USER,
        "PGPASSWORD": PASSWORD,
    }
    [command] = snippets("docs/stores.md", __file__)
    subprocess.run(["sh", "-c", command], cwd=tmp_path, env=os.environ | settings, check=True)
    assert sql(database, "SELECT name FROM tablewatch_checkpoints") == [("default",)]
