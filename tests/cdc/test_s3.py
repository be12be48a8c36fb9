"""Sources and targets in an object store."""

import statistics

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, Table
from tablewatch.plugin import open_storage
from tablewatch.targets import CommitConflictError, Folder
from tablewatch_cdc import apply
from tablewatch_cdc._apply import Applier
from tests.support.scd import FORMATS, OPTIONS, feed_table, model, ordered, parquet, stream

pytestmark = pytest.mark.s3


@pytest.mark.parametrize("format", FORMATS)
def test_files_in_a_bucket_are_applied_to_a_table_in_it(tmp_path, bucket, s3_server, format):
    first, second = stream(1, 60), stream(2, 60)
    name = parquet(tmp_path, feed_table(first)).name
    feed_table(second).to_pandas().to_json(tmp_path / "b.jsonl", orient="records", lines=True)
    s3_server.upload(tmp_path, f"{bucket}/in")
    target, options = f"{bucket}/a target", OPTIONS | {"scd": 2, "target_format": format}
    sources = [f"{bucket}/in/{each}" for each in (name, "b.jsonl", name)]
    assert [apply(each, target, **options).committed for each in sources] == [True, True, False]
    found = DeltaTable(target).scan() if format == "delta" else ChangeSet.between(target, None)
    found = pa.table(found).select(range(5)).to_pylist()
    assert ordered(row.values() for row in found) == model(first + second, scd=2)


@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_in_a_bucket_is_one_listing_and_each_file_is_read_once(
    tmp_path, bucket, s3_server, s3_requests, monkeypatch, format
):
    monkeypatch.setattr("tablewatch_cdc._sources.seen._RECENT", 0)

    def arrive(*names):
        folder = tmp_path / names[0].replace("/", "-")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"id,seq\n{name},1\n")
        s3_server.upload(folder, f"{bucket}/in")

    target, given = f"{bucket}/target", {"keys": "id", "sequence_by": "seq"}
    arrive("b.csv", "2026/03/a b.csv", "_temporary/0/c.csv", "d.csv.tmp")
    assert apply(f"{bucket}/in/*/**/*.csv", target, target_format=format, **given).files == 1
    assert apply(f"{bucket}/in", target).files == 1
    arrive("2025/late.csv")
    with Table(f"{bucket}/in") as origin, Table(target) as table:
        applier = Applier(origin, table, given, None, "duckdb")
        assert applier.run().files == 1
        s3_requests.clear()
        assert applier.is_idle()
        assert len(s3_requests) == 1, s3_requests
    assert not apply(f"{bucket}/in", target).files
    found = pa.table(ChangeSet.between(target, None))["id"].to_pylist()
    assert sorted(found) == ["2025/late.csv", "2026/03/a b.csv", "b.csv"]


def test_only_the_first_writer_creates_a_commit_file(bucket):
    folder = Folder(open_storage(f"{bucket}/table"))
    folder.put(f"{folder.location}/commit", b"first")
    with pytest.raises(CommitConflictError):
        folder.put(f"{folder.location}/commit", b"second")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("scd", [1, 2])
def test_the_requests_of_one_row_and_of_nothing_new_do_not_grow_with_age(
    tmp_path, bucket, s3_requests, format, scd
):
    def requests(source):
        s3_requests.clear()
        options = {"keys": "id", "sequence_by": "seq", "scd": scd, "target_format": format}
        apply(source, f"{bucket}/target", **options)
        return list(s3_requests)

    requests(parquet(tmp_path, {"id": range(0, 100, 2), "seq": [0] * 50}))
    counts = []
    # Far enough for a checkpoint of each table, and for small files to be folded.
    for seq in range(1, 27):
        source = parquet(tmp_path, {"id": [seq * 37 % 100], "seq": [seq]})
        counts.append(len(requests(source)))
    # Iceberg's two commits take 16 of them, so it goes over when a batch also folds files.
    assert statistics.median(counts) <= 25, counts
    assert max(counts) <= (25 if format == "delta" else 32), counts
    assert len(made := requests(source)) <= 6, made


@pytest.mark.parametrize("source", ["table", "file.parquet"])
def test_an_idle_look_is_one_request(tmp_path, bucket, s3_server, s3_requests, source):
    rows = pa.table({"id": [1], "seq": [1]})
    write_deltalake(tmp_path / "table", rows)
    pq.write_table(rows, tmp_path / "file.parquet")
    s3_server.upload(tmp_path, f"{bucket}/in")
    options = {"keys": "id", "sequence_by": "seq"}
    with Table(f"{bucket}/in/{source}") as origin, Table(f"{bucket}/target") as target:
        applier = Applier(origin, target, options, None, "duckdb")
        assert applier.run().committed
        s3_requests.clear()
        assert [applier.is_idle() for _ in range(3)] == [True] * 3
        assert len(s3_requests) == 3, s3_requests
    s3_requests.clear()
    apply(f"{bucket}/in/{source}", f"{bucket}/target", keys="id", sequence_by="seq")
    assert len(s3_requests) <= 6, s3_requests
