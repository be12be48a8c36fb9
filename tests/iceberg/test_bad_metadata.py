"""Damaged or oversized metadata gives a result or a worded error, and loses nothing."""

import gzip
import os
from random import Random

import pytest

from tablewatch import TableError
from tablewatch_iceberg._metadata import document as _metadata
from tablewatch_iceberg._sources import folder as _folder
from tests.support import cli
from tests.support.mangling import mangle_bytes, mangle_json, poll_or_refuse
from tests.support.watching import poll


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(_folder, "_PAUSES", ())


def nested(depth):
    return lambda content: b'{"x":' + b"[" * depth + b"]" * depth + b"," + content[1:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-20], "damaged"),
        (lambda content: gzip.compress(content)[:-20], "damaged"),
        (lambda content: b"[]", "damaged"),
        (lambda content: b'{"format-version": 2}', "damaged"),
        (lambda content: content.replace(b'"snapshots"', b'"other"'), "which its metadata lacks"),
        (lambda content: content.replace(b'version": 2', b'version": 4'), "format version 4"),
        (lambda content: content.replace(b"table-uuid", b"view-uuid"), "is a view"),
        (nested(100_000), "nested too deeply"),
    ],
)
def test_a_damaged_file_is_an_error_until_it_is_repaired(folder, watching, damage, message):
    watch, first = watching(), folder.append()
    poll(watch)
    second, content = folder.append(), folder.file.read_bytes()
    folder.file.write_bytes(damage(content))
    with pytest.raises(TableError, match=message):
        poll(watch)
    folder.file.write_bytes(content)
    assert poll(watch) == [f"new_version {first}->{second}"]


@pytest.mark.parametrize(
    "change", [nested(500), gzip.compress, lambda content: b"\xef\xbb\xbf" + content + b"\r\n"]
)
def test_deep_nesting_unnamed_gzip_and_a_byte_order_mark_are_read(folder, watching, change):
    head = folder.append()
    folder.file.write_bytes(change(folder.file.read_bytes()))
    assert poll(watching()) == [f"enrollment ->{head}"]


def test_a_cycle_of_parents_is_an_error(folder, watching):
    folder.append()
    folder.fields["snapshots"][0]["parent-snapshot-id"] = int(folder.append())
    folder.commit()
    with pytest.raises(TableError, match="cycle"):
        poll(watching())


def test_an_oversized_file_is_refused_on_one_line(folder):
    os.truncate(folder.file, 1 << 40)
    [line] = cli.run("history", folder.path, status=1).stderr.splitlines()
    assert "over the limit of 256 MiB" in line


def test_gzip_is_unpacked_only_up_to_the_limit(folder, watching, monkeypatch):
    monkeypatch.setattr(_metadata, "MAX_BYTES", 16 << 20)
    folder.file.write_bytes(gzip.compress(bytes(1 << 20)) * 10_000)
    with pytest.raises(TableError, match="over the limit"):
        poll(watching())


@pytest.mark.parametrize("mangle", [mangle_bytes, mangle_json])
def test_mangled_metadata_never_loses_the_commit_in_it(folder, watching, mangle):
    folder.append()
    folder.append(branch="audit")
    first = folder.compact()
    folder.expire()
    head = folder.append()
    content = folder.file.read_bytes()
    for seed in range(120):
        folder.file.write_bytes(content)
        with watching(name=str(seed)) as watch:
            watch.rewind(first)
            folder.file.write_bytes(mangle(content, Random(seed)))
            events = poll_or_refuse(watch) or []
            folder.file.write_bytes(content)
            assert events or poll(watch) == [f"new_version {first}->{head}"], seed
