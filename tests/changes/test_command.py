"""`tablewatch changes`."""

import json
import os
import pty
import subprocess
import uuid
from contextlib import suppress
from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from tablewatch import ChangeSet, ConfigError, TablewatchError, Watch
from tablewatch._cli import cli
from tablewatch._rows.json_rows import json_lines as encode
from tests.support.cli import TABLEWATCH, json_lines, run
from tests.support.delta_files import Writer, field

APPENDED = [{"id": 4, "status": "new", "_change_type": "insert"}]


def changes(*arguments, input=None, status=0):
    """In this process, which saves loading pyarrow each time."""
    arguments = ["changes", *map(str, arguments)]
    result = CliRunner().invoke(cli, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def events(orders, tmp_path):
    with Watch(orders, state=tmp_path / "state.db", baseline="0", every_commit=True) as watch:
        return [each.to_dict() for each in watch.poll(lambda event: None)]


def on_terminal(*arguments, status=0):
    ours, theirs = pty.openpty()
    command, shown = [TABLEWATCH, "changes", *map(str, arguments)], b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == status
    return shown.decode()


def test_an_event_piped_from_watch_gives_its_rows(orders):
    event = run("watch", orders, "--once", "--baseline", "1").stdout
    assert json_lines("changes", "--event", "-", "--key", "id", input=event) == [
        {"id": 1, "status": "new", "_change_type": "update_preimage"},
        {"id": 1, "status": "paid", "_change_type": "update_postimage"},
    ]


def test_a_range_is_after_from_and_includes_to(orders):
    assert changes(orders, "--from", 0, "--to", 1) == APPENDED
    assert changes(orders, "--from", 2) == []
    assert len(changes(orders, "--full")) == 4
    assert [row["_commit_version"] for row in changes(orders, "--from", 0, "--per-commit")] == list(
        "122"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_event_file_is_read_as_people_save_it(events, tmp_path, encoding):
    file = tmp_path / "event.json"
    file.write_text(f"\n{json.dumps(events[0], indent=2)}\n\n", encoding, newline="\r\n")
    assert changes("--event", file) == APPENDED


def test_several_events_or_a_change_set_can_be_given(orders, events):
    stored = ChangeSet.from_events(events).to_json()
    for text in ("\n".join(map(json.dumps, events)), json.dumps(events), stored):
        assert changes("--event", "-", input=text) == changes(orders, "--from", 0)
    other = json.dumps([events[0], events[1] | {"table": "file:///other"}])
    assert changes(orders, "--event", "-", input=other) == APPENDED


def test_no_event_is_no_rows_and_leaves_the_output_alone(orders, tmp_path):
    output = tmp_path / "changes.parquet"
    assert changes("--event", "-", input="") == []
    changes("--event", "-", "--output", output, input="")
    assert not output.exists()
    changes(orders, "--from", 0, "--to", 1, "--output", output)
    changes("--event", "-", "--output", output, input="\n")
    assert pq.read_table(output).to_pylist() == APPENDED


@pytest.mark.parametrize("name", ["rows.jsonl", "ROWS.JSONL", "rows.ndjson", "a.csv.json"])
def test_a_json_name_gets_json_lines(orders, tmp_path, name):
    changes(orders, "--from", 0, "--to", 1, "--output", tmp_path / name)
    assert list(map(json.loads, (tmp_path / name).read_text().splitlines())) == APPENDED
    changes(orders, "--from", 2, "--json", "--output", tmp_path / name)
    assert (tmp_path / name).read_text() == ""


@pytest.mark.parametrize("name", ["rows.csv", "ROWS.TSV", "rows.txt", "rows.jsonl.gz"])
def test_another_text_name_is_refused_and_its_file_kept(orders, tmp_path, name):
    (tmp_path / name).write_text("earlier")
    changes(orders, "--full", "--output", tmp_path / name, status=2)
    assert (tmp_path / name).read_text() == "earlier"


@pytest.mark.parametrize(
    "text", ["{", "7", '{"table": "x"}', b"\xff\xfe\xfd", "[" * 100_000], ids=len
)
def test_what_is_no_event_is_a_usage_error(text):
    with pytest.raises(ConfigError, match="event"):
        changes("--event", "-", input=text)


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "t",
        "--from 0",
        "--event - --to 1",
        "t --from 0 --output s3://b/x",
        "t --from 0 --option x",
        "t --from 0 --json --output x.parquet",
    ],
)
def test_wrong_usage_is_status_2(arguments):
    assert changes(*arguments.split(), status=2) == []


def test_a_failure_midway_keeps_the_earlier_output(tmp_path):
    table, folder = Writer(tmp_path / "table", field("id")), tmp_path / "out"
    table.append({"id": [1]})
    (table.path / table.append({"id": [2]})["path"]).write_bytes(b"damaged")
    with pytest.raises(TablewatchError, match=r"cannot be written.*No such file"):
        changes(table.path, "--full", "--output", folder / "rows")
    folder.mkdir()
    (folder / "rows").write_text("earlier")
    failed = run("changes", table.path, "--full", "--output", folder / "rows", status=1)
    assert "cannot be read" in failed.stderr
    assert [file.read_text() for file in folder.iterdir()] == ["earlier"]


def test_a_terminal_gets_a_harmless_table_or_a_progress_bar(tmp_path):
    table = Writer(tmp_path / "table", field("text", "string"))
    table.append({"text": ["\x1b]0;title\x07[red]"] * 300})
    shown = on_terminal(table.path, "--full")
    assert "\\u001b]0;title\\u0007[red]" in shown
    assert "the first 200 rows" in shown
    assert "300 rows read" in on_terminal(table.path, "--full", "--output", tmp_path / "rows")


def test_names_are_neither_markup_nor_control_codes_on_a_terminal(tmp_path):
    names = ["price[usd]", "rate[/s]", ":smile:", "x\x1b[2J\x9by"]
    table = Writer(tmp_path / "table", *map(field, names))
    table.append({name: [1] for name in names})
    for shown in (on_terminal(table.path, "--full"), on_terminal(table.path, "--full", "--json")):
        assert all(name in shown for name in [*names[:3], "x\\u001b[2J\\u009by"])
    assert "x\\u001b[2J" in on_terminal(table.path, names[3], status=2)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([2**63 - 1]), [2**63 - 1]),
        (pa.array([float("nan"), float("-inf"), 0.1]), ["NaN", "-Infinity", 0.1]),
        (pa.array([Decimal("1e-10"), 0], pa.decimal128(38, 10)), ["0.0000000001", "0.0000000000"]),
        (pa.array([b"\xff\0"]), ["/wA="]),
        (pa.array([bytes(16)], pa.uuid()), [str(uuid.UUID(int=0))]),
        (pa.array(["é\u2028\x85\x7f\n"]), ["é\u2028\x85\x7f\n"]),
        (pa.array([date(1, 2, 3)]), ["0001-02-03"]),
        (pa.array([time(9, 30)]), ["09:30:00.000000"]),
        (pa.array([1], pa.timestamp("ns", "Asia/Tokyo")), ["1970-01-01T00:00:00.000000001Z"]),
        (pa.array([253402300800 * 10**6], pa.timestamp("us")), ["10000-01-01T00:00:00.000000"]),
        (pa.array([[{"x": float("inf")}, None], []]), [[{"x": "Infinity"}, None], []]),
        (pa.array([[("k", b"a")]], pa.map_("string", "binary")), [{"k": "YQ=="}]),
        (pa.array([[(1, "a")]], pa.map_("int8", "string")), [[[1, "a"]]]),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_json_loses_nothing(values, expected):
    nothing = values.take(pa.array([None], pa.int8()))
    batch = pa.record_batch({"v": pa.concat_arrays([values[:1], nothing, values])}).slice(1)
    lines = encode(batch).decode().splitlines()
    assert [json.loads(line)["v"] for line in lines] == [None, *expected]
