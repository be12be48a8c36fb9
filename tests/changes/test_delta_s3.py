"""Change sets of a table in an object store."""

import os

import pytest
from deltalake import DeltaTable

from tablewatch import ChangeSet, ChangeSetError
from tests.support.change_sets import tuples
from tests.support.cli import json_lines
from tests.support.delta_files import Writer, add, field, remove

pytestmark = pytest.mark.s3


def test_only_the_changed_files_are_fetched(orders, s3_server, bucket, s3_requests):
    DeltaTable(orders, 1).create_checkpoint()
    s3_server.upload(orders, f"{bucket}/orders")
    assert json_lines("changes", f"{bucket}/orders", "--from", 1) == [
        {"id": 1, "status": "new", "_change_type": "delete"},
        {"id": 1, "status": "paid", "_change_type": "insert"},
    ]
    assert len([each for each in s3_requests if "/part-" in each and "GET" in each]) == 2
    assert not [each for each in s3_requests if "/part-" in each and "HEAD" in each]


@pytest.mark.parametrize("per_commit", [False, True])
def test_each_file_takes_one_request(tmp_path, s3_server, bucket, s3_requests, per_commit):
    table = Writer(tmp_path, field("id"))
    for each in range(12):
        table.append({"id": [each]})
    s3_server.upload(tmp_path, f"{bucket}/table")
    changes = ChangeSet.between(f"{bucket}/table", 0)
    s3_requests.clear()
    assert changes.summary()["net_rows"] == 12
    assert not [each for each in s3_requests if each.endswith(".parquet")]
    s3_requests.clear()
    assert len(changes.read(per_commit=per_commit).read_all()) == 12
    fetched = [each for each in s3_requests if "list-type" not in each]
    assert len(fetched) == len(set(fetched)) == 13 + 12


def test_compacted_and_vacuumed_appends_are_read_from_what_is_left(tmp_path, s3_server, bucket):
    table = Writer(tmp_path, field("id"))
    file = table.append({"id": [1]})
    table.commit(remove(file, dataChange=False), add(table.file({"id": [1]}), dataChange=False))
    (tmp_path / file["path"]).unlink()
    s3_server.upload(tmp_path, f"{bucket}/table")
    assert tuples(f"{bucket}/table", 0) == [(1, "insert")]


def test_vectors_and_clones_are_read(tmp_path, s3_server, bucket):
    table = Writer(tmp_path, field("id"))
    files = [table.append({"id": [2 * each, 2 * each + 1]}) for each in range(20)]
    table.commit(remove(files[0]), add(table.without(files[0], [1])))
    other = s3_server.new_bucket()
    table.commit(add(files[1], path=f"{other.replace('s3:', 's3a:')}/a%20b/{files[1]['path']}"))
    s3_server.upload(tmp_path, f"{bucket}/table")
    s3_server.upload(tmp_path, f"{other}/a b")
    assert tuples(f"{bucket}/table", 20) == [(1, "delete"), (2, "insert"), (3, "insert")]
    assert len(tuples(f"{bucket}/table", None, 21)) == 39

    s3_server.delete(f"{bucket}/table/deletion_vector")
    with pytest.raises(ChangeSetError, match="VACUUM"):
        tuples(f"{bucket}/table", 20)


def test_credentials_are_given_when_reading(orders, s3_server, bucket, monkeypatch):
    s3_server.upload(orders, f"{bucket}/orders")
    changes, secret = (
        ChangeSet.between(f"{bucket}/orders", 0, 1),
        os.environ["AWS_SECRET_ACCESS_KEY"],
    )
    assert secret not in changes.to_json()
    credential = {"access_key_id": os.environ["AWS_ACCESS_KEY_ID"], "secret_access_key": secret}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    options = {"credential_provider": lambda: credential | {"token": None, "expires_at": None}}
    assert changes.read(storage_options=options).read_all()["id"].to_pylist() == [4]
