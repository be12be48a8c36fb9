"""The reference tables that real engines wrote."""

import shutil

import pyarrow.parquet as pq
import pytest

from tablewatch import ChangeSet, ChangeSetError, Table
from tablewatch_hudi._changes.columns import META
from tests.support.corpus import each_table_of
from tests.support.hudi_rows import check_range, each_range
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


def rows_at(path, version):
    """By the `hudi` package's own time travel, or for a table too old for it, by file names."""
    from hudi import HudiReadOptions, HudiTable

    if len(version) == 14:
        batches = [pq.ParquetFile(each).read() for each in path.rglob(f"*_{version}.parquet")]
    else:
        batches = HudiTable(str(path)).read(HudiReadOptions().with_as_of_timestamp(version))
    rows = (row for batch in batches for row in batch.to_pylist())
    return [{k: v for k, v in row.items() if k not in META} for row in rows]


@each_table
def test_every_range_gives_the_difference_of_its_versions(corpus, expected):
    path = corpus / expected["path"]
    if not expected["has_data_files"]:
        changes = ChangeSet.between(path, None)
        assert changes.summary()["net_rows"] is not None
        if expected["head"]:
            with pytest.raises(ChangeSetError, match="is gone"):
                changes.read()
        else:
            assert len(changes.read().read_all()) == 0
        return
    states = {each["version"]: rows_at(path, each["version"]) for each in expected["commits"]}
    for changes, old, new in each_range(path, states):
        summary = check_range(changes, old, new)
        assert summary["partitions"] is not None or expected["name"] == "v0_cow_clean"
    counts = [0, *map(len, states.values())]
    nets = {version: counts[at + 1] - counts[at] for at, version in enumerate(states)}
    for commit in Table(path).history().commits:
        assert commit.net_rows in (None, 0 if commit.operation == "clean" else nets[commit.version])
