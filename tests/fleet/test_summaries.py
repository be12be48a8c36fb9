"""Summaries on the service's events, in groups, in a command and on a terminal."""

import json
import shlex
import sys

import jsonschema
import pyarrow as pa
import pytest
from click.testing import CliRunner
from deltalake import write_deltalake

from tablewatch import Event, PluginError, Watch, open_sink
from tablewatch._cli import cli as command
from tablewatch._cli.watch import _readable
from tablewatch._fleet.config import load_config
from tests.support.docs import ROOT
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.watching import poll

SCHEMA = json.loads((ROOT / "docs/event.schema.json").read_text())


@pytest.fixture
def append(tmp_path):
    catalog, tables = sql_catalog(tmp_path), {}

    def append(name, *ids):
        rows = pa.table({"id": list(ids)})
        if name not in tables:
            tables[name] = catalog.create_table(f"sales.{name}", rows.schema, f"{tmp_path}/{name}")
        tables[name].append(rows)

    return append


def test_by_asks_for_a_summary_which_fits_the_schema_and_reaches_a_command(fleet, append, tmp_path):
    append("a", 1)
    fleet.write("a", by=["id"])
    fleet.once()
    append("a", 7, 5)
    [event] = fleet.once()
    assert (event.summary["net_rows"], event.summary["bounds"]) == (2, {"id": {"min": 5, "max": 7}})
    jsonschema.validate(event.to_dict(), SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(event.to_dict() | {"summary": {"net_rows": "2"}}, SCHEMA)
    script = f'printf %s "$TABLEWATCH_SUMMARY" > {tmp_path}/got'
    open_sink(f"command:sh -c {shlex.quote(script)}")(event)
    assert json.loads((tmp_path / "got").read_text()) == event.summary


def test_a_groups_merged_event_is_summarized_over_all_that_it_covers(fleet, append):
    append("a", 1)
    append("b", 1)
    fleet.write(text='[[group]]\nname = "g"\ntables = ["a", "b"]\nwhen = "all"\nby = ["id"]')
    fleet.once()
    for id in (3, 9):
        append("a", id)
        assert fleet.once() == []
    append("b", 4)
    [fired] = fleet.once()
    assert [(each.summary["net_rows"], each.summary["bounds"]["id"]) for each in fired.events] == [
        (2, {"min": 3, "max": 9}),
        (1, {"min": 4, "max": 4}),
    ]
    jsonschema.validate(fired.to_dict(), SCHEMA)
    assert "id: 3 to 9" in _readable(fired)


def test_a_terminal_gets_a_few_plain_lines():
    summary = {
        "net_rows": 1180,
        "files_added": 3,
        "files_removed": None,
        "partitions": [{"day": None, "n": number} for number in range(10)],
        "bounds": {"at\x1b[2J": {"min": "a", "max": "b"}, "other": None},
        "columns": {"added": ["note"], "dropped": [], "renamed": {"a": "b"}, "retyped": []},
    }
    names = dict.fromkeys(["table", "format", "table_id", "version", "dedup_id"], "t")
    shown = _readable(Event(change="new_version", summary=summary, **names)).splitlines()[1:]
    assert [line.strip() for line in shown] == [
        "net rows: +1,180",
        "files: 3 added, unknown removed",
        f"partitions: {', '.join(f'day=null/n={n}' for n in range(8))}, and 2 more",
        "at\\u001b[2J: a to b",
        "other: unknown",
        "columns: added note; renamed a to b",
    ]


def test_a_missing_extra_is_refused_at_the_start(append, tmp_path, monkeypatch):
    append("a", 1)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    load_config(None, {}, [f"{tmp_path}/a"]).check_summaries()
    with pytest.raises(PluginError, match="Install tablewatch"):
        load_config(None, {"summary": True}, [f"{tmp_path}/a"]).check_summaries()


def test_history_shows_net_rows(append, tmp_path):
    append("a", 1, 2)
    shown = json.loads(CliRunner().invoke(command, ["history", f"{tmp_path}/a"]).stdout)
    assert [each["net_rows"] for each in shown["commits"]] == [2]


@pytest.mark.s3
def test_an_idle_poll_is_still_one_request(tmp_path, s3_server, bucket, s3_requests):
    write_deltalake(tmp_path / "t", pa.table({"id": [1]}))
    s3_server.upload(tmp_path / "t", f"{bucket}/t")
    with Watch(f"{bucket}/t", state=":memory:", by=["id"]) as watch:
        assert poll(watch) == ["enrollment ->0"]
        s3_requests.clear()
        assert poll(watch) == []
    assert len(s3_requests) == 1
