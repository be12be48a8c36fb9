"""The positions that releases keep in checkpoints. Later releases must resume from them."""

from pathlib import Path

import msgspec

from tablewatch import Checkpoint, Policy, Table
from tablewatch.plugin import Continuity, Position
from tests.support.hudi import Timeline
from tests.support.iceberg_metadata import MetadataFolder


def stored(name):
    return msgspec.json.decode(Path(__file__).with_name(f"{name}.json").read_bytes(), type=Position)


def observe(path, format, name=None):
    table = Table(path)
    blank = Checkpoint.blank(table.url, "default")
    checkpoint = msgspec.structs.replace(blank, format=format, position=stored(name or format))
    observation = table.observe(checkpoint, Policy(every_commit=True))
    return observation.continuity, [each.version for each in observation.commits]


def test_an_iceberg_position_is_resumed(tmp_path):
    folder = MetadataFolder(tmp_path / "orders")
    position = stored("iceberg")
    first = position.version
    folder.stage(None)
    folder.fields["table-uuid"] = position.table_id
    folder.fields["snapshots"][0]["snapshot-id"] = int(first)
    folder.point(first)
    second = folder.append()
    assert observe(folder.path, "iceberg") == (Continuity.CONTINUOUS, [second])
    folder.point(first)
    assert observe(folder.path, "iceberg") == (Continuity.ROLLBACK, [first])


def test_a_hudi_position_is_resumed(tmp_path):
    timeline = Timeline(tmp_path / "orders", 6)
    late, _, _, new = (timeline.write() for _ in range(4))
    assert observe(timeline.path, "hudi") == (Continuity.CONTINUOUS, [late, new])


def test_a_hudi_position_remembers_a_savepoint_that_has_since_been_deleted(tmp_path):
    timeline = Timeline(tmp_path / "orders", 6)
    _, missed, new = (timeline.write() for _ in range(3))
    timeline.archive(missed)
    assert observe(timeline.path, "hudi", "hudi-savepoint") == (Continuity.GAP, [new])
