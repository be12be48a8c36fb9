"""A sink's URL: what is refused, and the identity that checkpoints keep."""

import subprocess
import sys

import pytest

from tablewatch import CheckpointError, ConfigError, PluginError, Watch, open_sink
from tablewatch._sinks import resolve_sink

# Each line spells one sink. They are opened, and nothing is sent.
SPELLINGS = [
    ["file:a b.jsonl", "file:./x/../a%20b.jsonl", "FILE://{here}/a b.jsonl", "file:~/a b.jsonl"],
    ["file://./b.jsonl", "file:{here}/b.jsonl", "file://localhost{here}/b.jsonl"],
    ["https://localhost", "HTTPS://LocalHost:443/", " https://me:hunter2@localhost/#timeout=1s"],
    ["http://localhost", "http://localhost:80/?"],
    ["https://localhost:8443"],
    ["https://localhost/hunter2/~é", "https://localhost/hunter2/%7e%c3%a9"],
    ["https://localhost/hunter2%2F~é"],
    ["https://localhost/?key=hunter2"],
    ["https://localhost/?key=hunter22"],
    ["command:echo 'a b' hunter2", 'command://echo  "a b" hunter2 #timeout=1s'],
    ["command:echo a b hunter2"],
    ["command:/bin/echo", "command:./echo #cwd=/bin"],
    [
        "kafka://127.0.0.1:9,127.0.0.1:10/a",
        "kafka://127.0.0.1:10,127.0.0.1:9/a/?sasl.password=hunter2#timeout=1s",
    ],
    ["kafka://127.0.0.1:9,127.0.0.1:10/b"],
    ["openlineage:http://localhost", "openlineage:http://me:hunter2@localhost:80/api/v1/lineage"],
    ["openlineage:http://localhost/hunter2", "openlineage:http://localhost/hunter2/"],
]


def identity(url):
    with open_sink(url) as sink:
        return sink.identity


def test_spellings_of_a_sink_share_an_identity_that_is_theirs_alone_and_no_secret(tmp_path):
    found = [{identity(url.format(here=tmp_path)) for url in urls} for urls in SPELLINGS]
    assert [each for each in found if len(each) != 1] == []
    assert len(set.union(*found)) == len(SPELLINGS)
    assert "hunter2" not in str(found)


def test_identities_never_change_since_checkpoints_hold_them():
    assert identity("file:///data/events.jsonl") == "file:///data/events.jsonl"
    assert identity("https://localhost/hook") == "https://localhost/#6fc2d0517add"
    assert identity("command:echo hello") == "command:echo#6d9387f23a79"
    assert identity("kafka://127.0.0.1:9/events") == "kafka://127.0.0.1:9/events"
    assert identity("openlineage:http://localhost") == "openlineage:http://localhost/#8182c1b1cb58"


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("events.jsonl", "file:events.jsonl"),
        ("localhost/hunter2", "https://host/hook"),
        ("kafak://127.0.0.1:9/hunter2", "kafka"),
        ("file:", "does not name a file"),
        ("file:out/", "does not name a file"),
        ("file://out/events.jsonl", "file:relative"),
        ("https://", "not a valid"),
        ("https://me:hunter2/x@localhost", "not a valid"),
        ("https://local host/hunter2", "not a valid"),
        ("https://me:a#hunter2@localhost", "%23"),
        ("https://localhost#timout=1s", "timeout, attempts"),
        ("https://localhost#timeout=soon", "not a duration"),
        ("https://localhost#timeout=0", "zero"),
        ("https://localhost#attempts=0", "1 to 100"),
        ("https://localhost#secret_env=UNSET", "UNSET has no value"),
        ("https://localhost#token_env=hunter2", "has no value"),
        ("command:", "names no command"),
        ("command:echo 'hunter2", "open quote"),
        ("command:cat >> hunter2", "sh -c"),
        ("command:cat | wc", "sh -c"),
        ("command:KEY=hunter2 echo", "not an executable"),
        ("command:./missing.sh", "not an executable"),
        ("kafka://127.0.0.1:9", "/topic"),
        ("kafka://me:hunter2@127.0.0.1:9/t", "not valid"),
        ("kafka://127.0.0.1:9/t?acks=0", "in-sync"),
        ("kafka://127.0.0.1:9/t?request.required.acks=1", "in-sync"),
        ("kafka://127.0.0.1:9/t?delivery.report.only.error=true", "does not let"),
        ("kafka://127.0.0.1:9/t?sasl.pasword=hunter2", "sasl.pasword"),
        ("openlineage:localhost/hunter2", "not a valid"),
        ("openlineage:", "OPENLINEAGE_URL"),
    ],
)
def test_a_bad_url_says_what_to_write_and_shows_no_secret(url, advice):
    with pytest.raises(ConfigError) as caught:
        open_sink(url)
    assert advice in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_relative_path_can_be_fixed_to_a_folder(tmp_path, event):
    folder = tmp_path / "con fig#é&%41"
    folder.mkdir()
    (folder / "run.sh").write_text("#!/bin/sh\ncat >> $1\n")
    (folder / "run.sh").chmod(0o755)
    for url in ("file:out.jsonl", "command:./run.sh out.jsonl #timeout=1m"):
        open_sink(resolve_sink(url, folder))(event)
    assert (folder / "out.jsonl").read_text() == f"{event.to_json()}\n" * 2
    assert resolve_sink("https://localhost/a", folder) == "https://localhost/a"


def test_one_sink_cannot_take_the_events_of_another(orders):
    with Watch(orders, state="state.db") as watch:
        watch.poll(open_sink("file:a.jsonl"))
        assert watch.poll(open_sink("file:./a.jsonl")) == []
        with pytest.raises(CheckpointError, match="another sink"):
            watch.poll(open_sink("file:b.jsonl"))


@pytest.mark.parametrize(
    ("extra", "library"), [("kafka", "confluent_kafka"), ("openlineage", "openlineage.client")]
)
def test_a_missing_library_says_what_to_install(monkeypatch, extra, library):
    monkeypatch.delitem(sys.modules, f"tablewatch._sinks.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(PluginError, match=rf"tablewatch\[{extra}\]"):
        open_sink(f"{extra}:")


def test_the_plain_sinks_need_no_extra():
    script = """
import sys, tablewatch.lineage
for url in ("stdout", "file:a", "command:echo", "https://localhost"):
    tablewatch.open_sink(url)
assert not {"requests", "urllib3", "openlineage", "confluent_kafka"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
