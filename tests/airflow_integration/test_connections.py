"""Airflow connections as a table's credentials."""

import json

import pytest

from tests.support import iceberg_catalogs as iceberg
from tests.support.airflow import STRANGER
from tests.support.receiver import Receiver

ABFSS = "abfss://lake@account.dfs.core.windows.net/orders"
OPEN = """
from tablewatch import TablewatchError
from tablewatch_airflow._connections.tables import open_table

try:
    table = open_table(url, "lake")
    if read:
        table.history()
    result = table.storage_options or table.options
except TablewatchError as error:
    result = str(error)
"""
ROLE = """<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>ROLEKEY</AccessKeyId><SecretAccessKey>role-secret</SecretAccessKey>
<SessionToken>role-token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture
def opened(airflow):
    def open(url, conn_type, *, read=False, **fields):
        airflow.setenv(AIRFLOW_CONN_LAKE={"conn_type": conn_type, **fields})
        return airflow.execute(OPEN, url=url, read=read)

    return open


@pytest.fixture
def forbidding():
    with Receiver() as server:
        server.otherwise = 403
        yield server


def test_s3_requests_are_signed_with_the_connections_keys(opened, forbidding):
    extra = {"endpoint_url": forbidding.url, "region_name": "eu-north-1", "aws_session_token": "t"}
    error = opened("s3://lake/a", "aws", login="KEY", password="top-secret", extra=extra, read=True)
    headers = forbidding.requests[0].headers
    assert "Credential=KEY/" in headers["authorization"]
    assert "/eu-north-1/s3/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "t"
    assert error.startswith("s3://lake/a: ")
    assert "top-secret" not in error


def test_a_role_is_assumed_with_the_connections_keys(opened, forbidding):
    forbidding.replies = [f"HTTP/1.0 200 OK\r\n\r\n{ROLE}".encode()]
    extra = {
        "endpoint_url": forbidding.url,
        "role_arn": "arn:aws:iam::123456789012:role/reader",
        "assume_role_kwargs": {"ExternalId": "lake"},
    }
    opened("s3://lake/a", "aws", login="KEY", password="top-secret", extra=extra, read=True)
    sts, s3 = forbidding.requests[:2]
    assert b"ExternalId=lake" in sts.body
    assert "Credential=KEY/" in sts.headers["authorization"]
    assert "Credential=ROLEKEY/" in s3.headers["authorization"]


def test_a_profile_signs_in_place_of_the_environments_keys(airflow, opened, forbidding, tmp_path):
    file = tmp_path / "credentials"
    file.write_text("[reader]\naws_access_key_id=PROFILEKEY\naws_secret_access_key=secret\n")
    airflow.setenv(AWS_SHARED_CREDENTIALS_FILE=str(file), **STRANGER)
    extra = {"endpoint_url": forbidding.url, "profile_name": "reader"}
    opened("s3://lake/a", "aws", extra=extra, read=True)
    assert "Credential=PROFILEKEY/" in forbidding.requests[0].headers["authorization"]
    assert "x-amz-security-token" not in forbidding.requests[0].headers


@pytest.mark.parametrize("extra", [{}, {"role_arn": "arn:aws:iam::123456789012:role/reader"}])
def test_keys_never_go_with_the_environments_session_token(airflow, opened, forbidding, extra):
    airflow.setenv(**STRANGER)
    extra = extra | {"endpoint_url": forbidding.url}
    opened("s3://lake/a", "aws", login="KEY", password="top-secret", extra=extra, read=True)
    assert "Credential=KEY/" in forbidding.requests[0].headers["authorization"]
    assert "x-amz-security-token" not in forbidding.requests[0].headers


def test_an_azure_connection_string_gives_the_endpoint_and_signature(opened, forbidding):
    text = f"BlobEndpoint={forbidding.url}/account;SharedAccessSignature=sv=1&sig=c2ln%3D"
    opened(ABFSS, "wasb", extra={"connection_string": text}, read=True)
    assert forbidding.requests[0].path.startswith("/account/lake")
    assert "sig=c2ln%3D" in forbidding.requests[0].path


def test_a_google_key_gives_the_service_account(opened):
    key = {"type": "service_account", "client_email": "reader@example.com"}
    options = opened("gs://lake/a", "google_cloud_platform", extra={"keyfile_dict": key})
    assert json.loads(options["service_account_key"]) == key


@pytest.mark.parametrize(
    ("url", "conn_type", "fields", "options"),
    [
        ("s3://lake/a", "aws", {}, {}),
        (
            "gs://lake/a",
            "google_cloud_platform",
            {"extra": {"extra__google_cloud_platform__key_path": "/k.json", "keyfile_dict": ""}},
            {"service_account": "/k.json"},
        ),
        (
            ABFSS,
            "wasb",
            {"login": "account", "password": "a2V5"},
            {"account_name": "account", "account_key": "a2V5"},
        ),
        (
            ABFSS,
            "wasb",
            {"host": "https://account.blob.core.windows.net", "extra": {"sas_token": "?sig=x"}},
            {"account_name": "account", "sas_key": "sig=x"},
        ),
        (
            ABFSS,
            "adls",
            {"host": "account", "login": "app", "password": "p", "extra": {"tenant_id": "t"}},
            {"account_name": "account", "tenant_id": "t", "client_id": "app", "client_secret": "p"},
        ),
    ],
)
def test_the_providers_fields_become_storage_options(opened, url, conn_type, fields, options):
    assert opened(url, conn_type, **fields) == options


@pytest.mark.parametrize(
    ("url", "conn_type", "extra", "message"),
    [
        ("s3://lake/a", "postgres", {}, "the connection 'lake' is of type postgres"),
        ("/data/a", "aws", {}, "a file table takes no connection"),
        ("s3://lake/a", "aws", {"assume_role_method": "assume_role_with_saml"}, "not supported"),
        ("gs://lake/a", "google_cloud_platform", {"impersonation_chain": "x"}, "not supported"),
    ],
)
def test_a_connection_that_does_not_fit_is_refused(opened, url, conn_type, extra, message):
    assert message in opened(url, conn_type, extra=extra)


def test_a_consumer_reads_with_the_producers_connection_and_needs_none_for_versions(
    airflow, dag_id, tmp_path
):
    catalog = iceberg.sql_catalog(tmp_path)
    iceberg.append(catalog.create_table(f"sales.{dag_id}", iceberg.ROWS.schema))
    extra = {"type": "sql", "uri": catalog.properties["uri"]}
    airflow.setenv(AIRFLOW_CONN_LAKE={"conn_type": "iceberg", "extra": extra})
    airflow.add_dags(f"""
        from airflow.sdk import DAG, task
        from tablewatch_airflow import *

        url = "iceberg://lake/sales.{dag_id}"
        with DAG({dag_id!r}):
            @task(inlets=[table_asset(url)])
            def find():
                return version_range()

            @task
            def passed(changes):
                return [changes.read().read_all().num_rows, changes.summary()["net_rows"]]

            @task(inlets=[table_asset(url)])
            def direct():
                changes = version_range(conn_id="missing")
                assert changes.is_full and changes.to_version == pinned_version()
                assert version_range().read().read_all().num_rows == 1
                changes.read()

            found = find()
            producer = TableVersionProducerOperator(task_id="publish", table=url, conn_id="lake")
            producer >> [found, direct()]
            passed(ChangeSetDataflow(found))
    """)
    run = airflow.test(dag_id)
    assert run.xcoms["passed"]["return_value"] == [1, 1]
    assert "catalog.db" not in json.dumps(run.xcoms)
    assert "the Airflow connection 'missing' is not defined" in run.errors["direct"][0]


def test_a_producer_reads_an_iceberg_catalog_and_stores_no_secret(airflow, dag_id, tmp_path):
    with iceberg.RestServer(iceberg.sql_catalog(tmp_path)) as server:
        server.token = "granted-token"
        version = iceberg.append(
            server.catalog.create_table(f"sales.{dag_id}", iceberg.ROWS.schema)
        )
        connection = {"host": server.uri, "login": "id", "password": "client-secret"}
        airflow.setenv(AIRFLOW_CONN_LAKE={"conn_type": "iceberg", **connection})
        url = f"iceberg://lake/sales.{dag_id}"
        airflow.add_dags(f"""
            from airflow.sdk import DAG
            from tablewatch_airflow import TableVersionProducerOperator

            with DAG({dag_id!r}):
                TableVersionProducerOperator(task_id="publish", table={url!r}, conn_id="lake")
        """)
        assert [airflow.test(dag_id).states["publish"] for _ in "12"] == ["success", "skipped"]
    [event] = airflow.events(url)
    assert event["version"] == version
    stored = airflow.execute("result = str(query('select data from serialized_dag'))")
    for secret in ("client-secret", "granted-token"):
        assert secret not in stored + json.dumps(event)
