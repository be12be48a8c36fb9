"""Watchers in the triggerer start a consumer on each new version. This needs Airflow 3."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, AssetWatcher

from tablewatch_airflow import IcebergTableSnapshotTrigger, watched_asset

payments = watched_asset("s3://lake/payments", conn_id="aws_default", poll_interval="30s")

with DAG("payments_report", schedule=[payments], max_active_runs=1):
    BashOperator(
        task_id="report",
        inlets=[payments],
        env={"VERSION": "{{ macros.tablewatch.pinned_version() }}"},
        bash_command='echo "SELECT count(*) FROM payments VERSION AS OF $VERSION"',
    )

# Written for the Iceberg provider's trigger. Only the import has changed.
customers = Asset(
    "customers",
    watchers=[AssetWatcher("commits", IcebergTableSnapshotTrigger(table="sales.customers"))],
)

with DAG("customers_report", schedule=[customers], max_active_runs=1):
    BashOperator(
        task_id="report",
        inlets=[customers],
        env={"SNAPSHOT": "{{ macros.tablewatch.pinned_version() }}"},
        bash_command='echo "SELECT count(*) FROM sales.customers VERSION AS OF $SNAPSHOT"',
    )
