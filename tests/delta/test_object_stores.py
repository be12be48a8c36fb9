"""Delta tables in S3, on a real server."""

import json

import pytest
from deltalake import DeltaTable

from tablewatch import Table, TableError, TableNotFoundError
from tests.support import cli
from tests.support.delta import append, compact
from tests.support.watching import poll

pytestmark = pytest.mark.s3


def test_a_tables_life_on_s3(bucket, s3_server, watching):
    url = f"{bucket}/sales/orders"
    append(url)
    watch = watching(url)
    assert poll(watch) == ["enrollment ->0"]
    append(url)
    compact(url)
    assert poll(watching(url.replace("s3:", "s3a:") + "/")) == ["new_version 0->1"]
    append(url)
    append(url)
    DeltaTable(url).create_checkpoint()
    for version in range(4):
        s3_server.delete(f"{url}/_delta_log/{version:020}.json")
    assert poll(watch) == ["new_version 1->4 gap"]
    s3_server.delete(url)
    with pytest.raises(TableNotFoundError):
        poll(watch)
    for _ in range(5):
        append(url)
    assert poll(watch) == ["recreated 4->4"]


def test_an_idle_poll_is_one_request_even_in_a_new_watch(
    bucket, s3_server, s3_requests, log, watching
):
    log.write(40)
    (log.folder / "_staged_commits").mkdir()
    for number in range(1100):
        (log.folder / f"_staged_commits/{number}.json").touch()
    url = f"{bucket}/café orders"
    s3_server.upload(log.path, url)
    assert poll(watching(url)) == ["enrollment ->40"]
    s3_requests.clear()
    assert poll(watching(url)) == []
    assert len(s3_requests) == 1


def test_a_backlog_is_read_in_order(bucket, s3_server, log, watching):
    log.write(20)
    log.optimize(20)
    log.write()
    s3_server.upload(log.path, f"{bucket}/orders")
    events = poll(watching(f"{bucket}/orders", baseline=0, every_commit=True))
    assert events == [*(f"new_version {n}->{n + 1}" for n in range(20)), "new_version 20->41"]


def test_paging_through_a_backlog_fetches_each_commit_once(
    bucket, s3_server, s3_requests, log, watching
):
    log.write(130)
    s3_server.upload(log.path, f"{bucket}/orders")
    assert len(poll(watching(f"{bucket}/orders", baseline=0, every_commit=True))) == 130
    fetched = [each for each in s3_requests if each.startswith("GET") and each.endswith(".json")]
    assert len(fetched) == len(set(fetched)) == 131


def test_enrollment_fetches_no_commit_behind_the_checkpoint(
    bucket, s3_server, s3_requests, log, watching
):
    log.write(40)
    log.expire(before=0)
    log.write(5)
    s3_server.upload(log.path, f"{bucket}/orders")
    assert poll(watching(f"{bucket}/orders")) == ["enrollment ->45"]
    assert len({each for each in s3_requests if each.startswith("GET") and ".json" in each}) == 6


def test_storage_options_outrank_the_environment(bucket, s3_server, monkeypatch):
    append(f"{bucket}/orders")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    options = s3_server.environment()
    assert Table(f"{bucket}/orders", storage_options=options).history().head.version == "0"


def test_an_aws_profile_is_used(bucket, tmp_path, monkeypatch):
    append(f"{bucket}/orders")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    with pytest.raises(TableError, match="no AWS credentials"):
        Table(f"{bucket}/orders").history()
    (tmp_path / "credentials").write_text(
        "[lake]\naws_access_key_id = tablewatch\naws_secret_access_key = dummy-secret-key\n"
    )
    assert Table(f"{bucket}/orders").history().head.version == "0"


@pytest.mark.parametrize(
    ("table", "env", "message"),
    [
        ("{}/orders", {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "is denied"),
        ("{}/orders", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "cannot be read"),
        ("{}/typo", {}, "no such folder"),
        ("{}-typo/orders", {}, "does not exist"),
    ],
)
def test_a_failure_is_one_line_with_no_secret(bucket, table, env, message):
    append(f"{bucket}/orders")
    [line] = cli.run("watch", "--once", table.format(bucket), env=env, status=1).stderr.splitlines()
    assert table.format(bucket) in line
    assert message in line
    assert "-secret" not in line


def test_gcs_is_read_through_its_xml_api(bucket, s3_server, log, watching):
    """MinIO stands in for GCS: unsigned, the two answer the same requests."""
    name = bucket.removeprefix("s3://")
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    read = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    policy = {"Version": "2012-10-17", "Statement": [{**read, "Resource": resources}]}
    s3_server.client().put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
    s3_server.upload(log.path, f"{bucket}/orders")
    account = {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
    options = {
        "service_account_key": json.dumps({**account, "gcs_base_url": s3_server.endpoint}),
        "skip_signature": True,
        "allow_http": True,
    }
    watch = watching(Table(f"gs://{name}/orders", storage_options=options))
    assert poll(watch) == ["enrollment ->0"]
    log.write()
    s3_server.upload(log.path, f"{bucket}/orders")
    assert (poll(watch), poll(watch)) == (["new_version 0->1"], [])
