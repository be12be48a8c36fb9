"""The reference tables that real engines wrote."""

import gzip
import json
import re
import shutil

import pytest

from tablewatch import Table
from tests.support.corpus import each_table_of
from tests.support.watching import accept, poll

pytestmark = pytest.mark.corpus

each_table = each_table_of("iceberg")


@each_table
@pytest.mark.parametrize("by", ["file", "folder"])
def test_id_head_and_kinds_match(corpus, expected, by):
    file = corpus / expected["path"]
    table = Table(file if by == "file" else file.parents[1])
    history = table.history()
    assert table.format == "iceberg"
    assert (history.head.table_id, history.head.version) == (expected["table_id"], expected["head"])
    assert [(each.version, each.operation, each.kind) for each in history.commits] == [
        (each["version"], each["operation"], each["kind"]) for each in expected["commits"]
    ]


@each_table
def test_a_replay_fires_for_exactly_the_data_commits(corpus, expected, tmp_path, watching):
    target = tmp_path / "orders/metadata"
    target.mkdir(parents=True)
    for manifest in (corpus / expected["path"]).parent.glob("*.avro"):
        shutil.copyfile(manifest, target / manifest.name)
    files = (corpus / expected["path"]).parent.glob("*.metadata.json")
    kinds = {each["version"]: each["kind"] for each in expected["commits"]}
    watch, head, published, polled = watching(), None, None, False
    for file in sorted(files, key=lambda file: int(re.search(r"\d+", file.name)[0])):
        content = file.read_bytes()
        metadata = json.loads(gzip.decompress(content) if ".gz" in file.name else content)
        if "gc_disabled" in file.name:
            continue
        shutil.copyfile(file, target / file.name)
        parents = {
            str(each["snapshot-id"]): str(each.get("parent-snapshot-id"))
            for each in metadata.get("snapshots", [])
        }
        before, head = head, str(metadata.get("current-snapshot-id"))
        head = head if head in parents else None
        new = [head]
        while new[-1] in parents and new[-1] != before:
            new.append(parents[new[-1]])
        # Snapshots that were later undone or expired are not listed. All of them add rows.
        data = [each for each in new[:-1] if kinds.get(each, "data") == "data"]
        if not polled:
            news = head and ("enrollment", head)
        elif before and new[-1] != before:
            news = ("rollback", head)
        else:
            news = data and ("new_version", data[0])
        events = [(each.change, each.version, each.previous_version) for each in watch.poll(accept)]
        assert events == ([(*news, published)] if news else []), file.name
        published, polled = news[1] if news else published, True
        assert poll(watch) == []
    assert watch.checkpoint().position.version == expected["head"]
