"""Finding the current metadata in a folder."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import pytest

from tablewatch import Table, TableNotFoundError
from tablewatch._storage.local import LocalStorage
from tests.support.iceberg_metadata import MetadataFolder
from tests.support.watching import poll

BY_CATALOG = "{number:05d}-{uuid}.metadata.json"
NAMES = [
    "v{number}.metadata.json",
    "v{number}.gz.metadata.json",
    "v{number}.metadata.json.gz",
    "v17490255{number:02d}7.metadata.json",
    BY_CATALOG,
    "{number:05d}-{uuid}.gz.metadata.json",
    "00000-{uuid}.metadata.json",
]


@pytest.mark.parametrize("by_file", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_each_way_of_naming_files_is_followed(tmp_path, watching, name, by_file):
    folder = MetadataFolder(tmp_path / "orders #1 100%", name=name)
    watch = watching(folder.file if by_file else folder.path)
    poll(watch)
    previous = ""
    for _ in range(12):
        version = folder.append()
        assert poll(watch) == [f"new_version {previous}->{version}"]
        previous = version
    assert Table(folder.path).history().head.version == previous


@pytest.mark.parametrize("hint", [b"", b"1", b"2\n", b"99", b"v2", b"\xff\xfe", b"../../x"])
def test_no_version_hint_misleads(folder, hint):
    folder.append()
    head = folder.append()
    (folder.folder / "version-hint.text").write_bytes(hint)
    assert Table(folder.path).history().head.version == head


def test_files_with_no_number_are_found_by_the_hint(tmp_path):
    folder = MetadataFolder(tmp_path / "orders", name="{uuid}.metadata.json")
    head = folder.append()
    (folder.folder / "version-hint.text").write_text(folder.file.name.partition(".")[0])
    assert Table(folder.path).history().head.version == head


def test_a_hadoop_commit_that_is_not_yet_renamed_does_not_count(folder):
    head = folder.append()
    folder.append()
    folder.file.rename(folder.folder / "12345678-1234-4234-8234-123456789012.metadata.json")
    assert Table(folder.path).history().head.version == head


@pytest.mark.parametrize("by_file", [False, True])
def test_deleting_old_metadata_files_changes_nothing(folder, watching, by_file):
    first = folder.append()
    name = folder.file if by_file else folder.path
    poll(watching(name))
    head = folder.append()
    for file in set(folder.folder.iterdir()) - {folder.file}:
        file.unlink()
    assert poll(watching(name)) == [f"new_version {first}->{head}"]


def test_a_mistyped_metadata_file_is_not_found(folder):
    with pytest.raises(TableNotFoundError, match="no such metadata file"):
        Table(folder.folder / "v99.metadata.json").history()


def test_a_metadata_file_of_any_name_opens_alone(folder, tmp_path):
    head = folder.append()
    shutil.copy(folder.file, tmp_path / "export.metadata.json")
    assert Table(tmp_path / "export.metadata.json").history().head.version == head


def test_a_metadata_file_keeps_to_its_own_table_in_a_shared_folder(tmp_path, watching):
    ours = MetadataFolder(tmp_path / "orders", name=BY_CATALOG)
    watch = watching(ours.file)
    other = MetadataFolder(tmp_path / "other", name=BY_CATALOG)
    head = ours.append()
    for _ in range(4):
        other.append()
    shutil.copytree(other.folder, ours.folder, dirs_exist_ok=True)
    assert poll(watch) == [f"enrollment ->{head}"]


@pytest.mark.parametrize("by_file", [False, True])
def test_a_new_table_is_found_among_a_dropped_ones_files(tmp_path, watching, by_file):
    folder = MetadataFolder(tmp_path / "orders", name=BY_CATALOG)
    *_, old = (folder.append() for _ in range(5))
    watch = watching(folder.file if by_file else folder.path)
    poll(watch)
    folder.recreate(purge=False)
    previous = folder.append()
    for file in folder.folder.iterdir():
        os.utime(file, (0, 0))
    assert poll(watch) == [f"recreated {old}->{previous}"]
    for _ in range(6):
        version = folder.append()
        assert poll(watch) == [f"new_version {previous}->{version}"]
        previous = version


def test_a_failed_commits_file_does_not_displace_the_one_that_was_seen(tmp_path, watching):
    folder = MetadataFolder(tmp_path / "orders", name=BY_CATALOG)
    watch, first = watching(), folder.append()
    poll(watch)
    loser = json.loads(folder.file.read_text()) | {"refs": {}, "current-snapshot-id": -1}
    loser["last-updated-ms"] += 5
    name = BY_CATALOG.format(number=folder.number, uuid=uuid.uuid4())
    (folder.folder / name).write_text(json.dumps(loser))
    assert poll(watch) == []
    second = folder.append()
    assert poll(watch) == [f"new_version {first}->{second}"]


def test_an_idle_poll_reads_no_file_even_in_a_new_process(folder, watching, monkeypatch):
    folder.append()
    watch = watching()
    poll(watch)
    monkeypatch.setattr(LocalStorage, "read", lambda *_: pytest.fail("a file was read"))
    assert poll(watch) == poll(watching()) == []


def test_touching_or_copying_files_is_no_change(folder, watching, tmp_path):
    folder.append()
    watch = watching()
    poll(watch)
    folder.path.rename(tmp_path / "old")
    shutil.copytree(tmp_path / "old", folder.path, copy_function=shutil.copyfile)
    assert poll(watch) == []


def test_watching_a_folder_imports_no_heavy_library(folder, tmp_path):
    folder.append()
    script = (
        "import sys, tablewatch; tablewatch.Watch(sys.argv[1], state=sys.argv[2]).poll(id); "
        "print(sorted({'pyiceberg', 'pyarrow', 'fastavro', 'duckdb'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, folder.path, tmp_path / "state.db"]
    assert subprocess.check_output(command, text=True) == "[]\n"


@pytest.mark.s3
@pytest.mark.parametrize("name", [NAMES[0], BY_CATALOG])
@pytest.mark.parametrize("manifests", [0, 1100])
def test_an_idle_poll_of_an_object_store_is_one_listing(
    tmp_path, watching, s3_server, bucket, s3_requests, name, manifests
):
    folder = MetadataFolder(tmp_path / "orders", name=name)
    first, url = folder.append(), f"{bucket}/orders"
    files = [folder.folder / f"snap-{number}.avro" for number in range(manifests)]
    for file in files:
        file.touch()
    s3_server.upload(folder.path, url)
    watch = watching(url)
    assert poll(watch) == [f"enrollment ->{first}"]
    s3_requests.clear()
    assert poll(watch) == []
    assert len(s3_requests) == 1
    for file in folder.folder.iterdir():
        file.unlink()
    second = folder.append()
    s3_server.upload(folder.path, url)
    assert poll(watch) == [f"new_version {first}->{second}"]


def test_the_stub_that_bigquery_writes_before_its_first_export_is_an_empty_table(folder, watching):
    folder.file.write_text('{"properties": {}, "current-snapshot-id": -1}')
    watch = watching()
    assert poll(watch) == []
    first = folder.append()
    assert poll(watch) == [f"new_version ->{first}"]
