"""The state of a target is found wherever a release has kept it."""

import gzip
import json
from pathlib import Path

import pytest
from deltalake import write_deltalake

from tablewatch.targets import Edit
from tests.targets.support import Delta, Iceberg, moved_copy, rows

HERE = Path(__file__).parent


@pytest.fixture
def first(tmp_path):
    """Tables with the state in a property, and for Iceberg in each summary too."""
    return moved_copy(HERE.parent / "scd" / "v1", "/tmp/tablewatch-v1", tmp_path / "v1")


@pytest.fixture
def second(tmp_path):
    """Tables of two batches, with the state in files, and for Iceberg in a property too."""
    return moved_copy(HERE / "v2", "/tmp/tablewatch-v2", tmp_path / "v2")


def marks(target):
    """Wherever the first release looks for the state. It refuses a schema above 1."""
    if isinstance(target, Delta):
        return [target.theirs().metadata().configuration["tablewatch.apply"]]
    table = target.theirs()
    return [
        table.properties["tablewatch.apply"],
        table.current_snapshot().summary["tablewatch.apply"],
    ]


@pytest.mark.parametrize("home", [Delta, Iceberg])
def test_version_1_moves_with_its_next_commit_and_shuts_out_the_first_release(first, home):
    target = home(first / home.__name__.lower())
    base, before = target.head(), target.scan()
    assert marks(target)[0] == base.state
    schema = target.stored(base.files[0]).schema
    target.open().submit(base, Edit(schema, "moved"))
    assert target.head().state == "moved"
    assert sorted(map(repr, target.scan().to_pylist())) == sorted(map(repr, before.to_pylist()))
    assert all(json.loads(mark) == {"schema": 2} for mark in marks(target))
    target.open().submit(target.head(), Edit(schema, "later", remove=target.head().files))
    target.set_back(base.version)
    assert (target.head().state, list(target.head().foreign)) == (base.state, [])


def test_an_append_to_version_1_is_named_even_after_a_compaction(first):
    target = Delta(first / "delta")
    write_deltalake(target.path, target.scan()[:1], mode="append")
    target.theirs().optimize.compact()
    assert target.head().foreign == ["version 2 (WRITE) added rows"]


@pytest.mark.parametrize("home", [Delta, Iceberg])
def test_version_2_gives_the_state_of_each_commit_and_goes_on(second, home):
    target = home(second / home.__name__.lower())
    assert target.head().state == "2"
    target.set_back(1 if home is Delta else target.theirs().snapshots()[0].snapshot_id)
    assert target.head().state == "1"
    target.batches([3])
    target.expect(rows(1, 3))


@pytest.mark.parametrize("home", [Delta, Iceberg])
def test_a_later_home_of_the_state_is_handed_over_as_a_newer_state(second, home):
    """The mark is the version of the records that hold the state, and `apply` refuses this one."""
    target = home(second / home.__name__.lower())
    for path in target.path.rglob("*.json"):
        path.write_text(path.read_text().replace(r"{\"schema\":2}", r"{\"schema\":3}"))
    (target.path / "_tablewatch_state/head.json.gz").unlink(missing_ok=True)
    assert target.head().state == '{"schema":3}'


def test_a_cache_of_the_log_in_another_form_is_passed_over(second):
    (second / "delta/_tablewatch_state/head.json.gz").write_bytes(gzip.compress(b'{"other":1}'))
    assert Delta(second / "delta").head().state == "2"
