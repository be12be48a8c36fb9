"""A damaged or oversized timeline gives a result or a worded error, and loses nothing."""

import os
from random import Random

import pytest

from tablewatch import TableError
from tests.support.hudi import avro
from tests.support.mangling import mangle_bytes, mangle_json, poll_or_refuse
from tests.support.watching import poll

BAD_CONTENT = {
    "truncated": b'{"operationType": "UPS',
    "no object": b"[]",
    "deep": b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    "compressed": avro("Commit", {"x": "string"}, {"x": ""}, codec="deflate"),
    "empty items": avro("Commit", {"x": {"type": "array", "items": "null"}}, {"x": []}),
    "holds itself": avro("Commit", {"x": ["null", "Commit"]}, {"x": None}),
    "many types": avro("Commit", {f"x{n}": ["null", "int"] for n in range(300)}, {}),
}


@pytest.mark.parametrize("damage", BAD_CONTENT)
def test_a_damaged_instant_is_an_error_until_it_is_repaired(timeline, watching, damage):
    watch, first = watching(), timeline.write()
    poll(watch)
    second, content = timeline.write(), timeline.file.read_bytes()
    timeline.file.write_bytes(BAD_CONTENT[damage])
    with pytest.raises(TableError, match=f"the instant {second}.* is damaged"):
        poll(watch)
    timeline.file.write_bytes(content)
    assert poll(watch) == [f"new_version {first}->{second}"]


def test_an_empty_instant_counts_as_data(timeline, watching):
    watch, first = watching(), timeline.write()
    poll(watch)
    second = timeline.complete(timeline.start(), "commit")
    assert poll(watch) == [f"new_version {first}->{second}"]


@pytest.mark.parametrize("which", ["instant", "properties"])
def test_an_oversized_file_is_refused(timeline, watching, which):
    timeline.write()
    properties = timeline.path / ".hoodie/hoodie.properties"
    os.truncate(timeline.file if which == "instant" else properties, 1 << 40)
    with pytest.raises(TableError, match="over the limit"):
        poll(watching())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hoodie.table.version=10", "table version '10'"),
        ("hoodie.timeline.path=../../other", "not a folder within"),
    ],
)
def test_properties_that_cannot_be_honoured_are_refused(timeline, watching, line, message):
    timeline.write_properties(line)
    with pytest.raises(TableError, match=message):
        poll(watching())


def test_mangled_timelines_never_lose_the_commit_in_them(timeline, watching):
    first = timeline.write()
    timeline.undo("rollback", timeline.start())
    undo = timeline.file
    head = timeline.write()
    for seed in range(120):
        random = Random(seed)
        file = random.choice([timeline.file, undo, timeline.path / ".hoodie/hoodie.properties"])
        content, moved = file.read_bytes(), file
        with watching(name=str(seed)) as watch:
            watch.rewind(first)
            if random.random() < 0.2:
                name = (
                    mangle_bytes(file.name.encode(), random).replace(b"/", b"").replace(b"\0", b"")
                )
                moved = file.rename(file.with_name(f"2{os.fsdecode(name[1:])}"))
            else:
                mangle = mangle_json if content[:1] == b"{" and seed % 2 else mangle_bytes
                file.write_bytes(mangle(content, random))
            events = poll_or_refuse(watch) or []
            moved.rename(file).write_bytes(content)
            assert events or poll(watch) == [f"new_version {first}->{head}"], seed
