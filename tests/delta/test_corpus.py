"""The reference tables that real engines wrote."""

import shutil

import pytest

from tablewatch import Table
from tests.support.corpus import each_table_of
from tests.support.watching import accept, poll

pytestmark = pytest.mark.corpus

each_table = each_table_of("delta")


@each_table
def test_id_head_and_kinds_match(corpus, expected):
    table = Table(corpus / expected["path"])
    history = table.history()
    assert table.format == "delta"
    assert (history.head.table_id, history.head.version) == (expected["table_id"], expected["head"])
    assert [(each.version, each.operation, each.kind) for each in history.commits] == [
        (each["version"], each["operation"], each["kind"]) for each in expected["commits"]
    ]


@each_table
def test_a_replay_fires_for_exactly_the_data_commits(corpus, expected, tmp_path, watching):
    source, log = corpus / expected["path"] / "_delta_log", tmp_path / "orders/_delta_log"
    log.mkdir(parents=True)
    files = sorted(file for file in source.iterdir() if file.name[:20].isdigit())
    # An expired log can be opened only from its first checkpoint on.
    start = int(files[0].name[:20])
    first = source / f"{start:020}.json"
    if not first.exists() or b'"metaData"' not in first.read_bytes():
        start = min(int(file.name[:20]) for file in files if ".checkpoint." in file.name)
    kinds = {int(each["version"]): each["kind"] for each in expected["commits"]}
    watch, previous = watching(), None
    for version in range(start, int(expected["head"]) + 1):
        while files and int(files[0].name[:20]) <= version:
            shutil.copyfile(files[0], log / files.pop(0).name)
        if version == start:
            change = "enrollment"
        elif str(version) in expected.get("id_changed_at", []):
            change = "recreated"
        else:
            change = "new_version" if kinds[version] == "data" else None
        events = [(each.change, each.previous_version, each.version) for each in watch.poll(accept)]
        assert events == ([(change, previous, str(version))] if change else [])
        previous = str(version) if change else previous
        assert poll(watch) == []
    assert watch.checkpoint().position.table_id == expected["table_id"]
