"""Connections against MinIO, whose STS hands out real temporary credentials."""

import json

import pytest
from deltalake import DeltaTable

from tablewatch import ChangeSet
from tests.support import delta
from tests.support.airflow import STRANGER
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, bucket, s3_server  # noqa: F401

pytestmark = pytest.mark.s3

APPLY = """
from airflow import DAG
from tablewatch_airflow import TableApplyOperator

with DAG({dag_id!r}, schedule=None):
    TableApplyOperator(
        task_id="apply", source="{lake}/orders", target="{lake}/mirror", keys="id",
        target_format={format!r}, source_conn_id="lake", target_conn_id="lake",
    )
"""
FLOW = """
import pyarrow as pa
from airflow.sdk import DAG, task
from tablewatch_airflow import ArrowDataflow

with DAG({dag_id!r}, schedule=None):
    @task
    def make():
        return pa.table({{"id": range(100_000)}})

    @task
    def count(rows):
        return rows.num_rows

    count(ArrowDataflow(make(), folder="{lake}/flows", conn_id="lake"))
"""
ROLE = {"role_arn": "arn:aws:iam::123456789012:role/writer"}
IDENTITIES = pytest.mark.parametrize("identity", [ROLE, {}], ids=["role", "keys"])
FORMATS = pytest.mark.parametrize("format", ["delta", "iceberg"])


@pytest.fixture
def lake(airflow, request):
    # Airflow has started by now, so its environment lacks what points this one at the bucket.
    url = request.getfixturevalue("bucket")
    delta.append(f"{url}/orders", 1, 2)
    return url


@pytest.fixture
def connect(airflow, request):
    def define(extra):
        endpoint = request.getfixturevalue("s3_server").endpoint
        extra = extra | {"endpoint_url": endpoint, "region_name": "us-east-1"}
        fields = {"conn_type": "aws", "login": ACCESS_KEY, "password": SECRET_KEY, "extra": extra}
        airflow.setenv(AIRFLOW_CONN_LAKE=fields, **STRANGER)

    return define


@IDENTITIES
@FORMATS
def test_a_target_is_written_with_the_connection_and_no_part_of_the_environment(
    airflow, dag_id, lake, connect, identity, format
):
    connect(identity)
    airflow.add_dags(APPLY.format(dag_id=dag_id, lake=lake, format=format))
    assert airflow.test(dag_id).errors == {}
    DeltaTable(f"{lake}/orders").delete("id = 1")
    delta.append(f"{lake}/orders", 3)
    assert airflow.test(dag_id).errors == {}

    events = airflow.events(f"{lake}/mirror")
    assert [each["format"] for each in events] == [format] * 2
    rows = ChangeSet.from_events(events).read().read_all()
    assert sorted(rows["id"].to_pylist()) == [2, 3]


@FORMATS
def test_a_role_that_may_only_read_does_not_write_with_the_keys_that_assumed_it(
    airflow, dag_id, lake, connect, format, request
):
    actions = ["s3:GetObject", "s3:ListBucket"]
    allowed = {"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
    connect(ROLE | {"assume_role_kwargs": {"Policy": policy}})
    airflow.add_dags(APPLY.format(dag_id=dag_id, lake=lake, format=format))

    [error] = airflow.test(dag_id).errors["apply"]
    assert f"{lake}/mirror" in error
    assert "denied" in error.lower()
    client = request.getfixturevalue("s3_server").client()
    assert client.list_objects_v2(Bucket=lake[5:], Prefix="mirror")["KeyCount"] == 0


@IDENTITIES
def test_an_arrow_dataflow_goes_through_the_bucket(airflow, dag_id, lake, connect, identity):
    connect(identity)
    airflow.add_dags(FLOW.format(dag_id=dag_id, lake=lake))
    run = airflow.test(dag_id)
    assert run.errors == {}
    assert run.xcoms["count"]["return_value"] == 100_000
