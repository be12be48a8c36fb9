"""Sources and targets in an object store."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tablewatch import ChangeSet
from tablewatch.plugin import open_storage
from tablewatch.targets import CommitConflictError, Folder
from tablewatch_cdc import apply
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


def test_only_the_first_writer_creates_a_commit_file(bucket):
    folder = Folder(open_storage(f"{bucket}/table"))
    folder.put(f"{folder.location}/commit", b"first")
    with pytest.raises(CommitConflictError):
        folder.put(f"{folder.location}/commit", b"second")
