"""The reference tables that real engines wrote."""

import shutil

import pytest

from tablewatch import Table
from tests.support.corpus import each_table_of
from tests.support.watching import poll

pytestmark = pytest.mark.corpus

each_table = each_table_of("hudi")


@each_table
def test_head_and_kinds_match(corpus, expected):
    table = Table(corpus / expected["path"])
    history = table.history()
    assert table.format == "hudi"
    assert (history.head.table_id, history.head.version) == (None, expected["head"])
    assert [(each.version, each.operation, each.kind) for each in history.commits] == [
        (each["version"], each["operation"], each["kind"]) for each in expected["commits"]
    ]


@each_table
def test_a_replay_fires_for_exactly_the_data_commits(corpus, expected, tmp_path, watching):
    source, target = corpus / expected["path"] / ".hoodie", tmp_path / "orders/.hoodie"
    (target / "timeline").mkdir(parents=True)
    shutil.copyfile(source / "hoodie.properties", target / "hoodie.properties")
    watch, previous = watching(), ""
    assert poll(watch) == []
    for commit in expected["commits"]:
        version = commit["version"]
        files = [*source.glob(f"{version}*"), *source.glob(f"timeline/{version}*")]
        for file in (each for each in files if each.suffix in (".requested", ".inflight")):
            shutil.copyfile(file, target / file.relative_to(source))
        assert poll(watch) == []
        [file] = (each for each in files if each.suffix == f".{commit['action']}")
        shutil.copyfile(file, target / file.relative_to(source))
        fires = commit["kind"] == "data"
        assert poll(watch) == ([f"new_version {previous}->{version}"] if fires else [])
        previous = version if fires else previous
    assert watch.checkpoint().position.version == expected["head"]
