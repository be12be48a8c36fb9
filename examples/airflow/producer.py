"""A task looks at the table every five minutes, and a consumer runs on each new version.

This works on Airflow 2.11 and 3.
"""

from datetime import UTC, datetime, timedelta

from airflow import DAG
from airflow.decorators import task

from tablewatch_airflow import TableVersionProducerOperator, table_asset, version_range

orders = table_asset("s3://lake/orders")
start = datetime(2026, 1, 1, tzinfo=UTC)

with DAG("orders_producer", schedule=timedelta(minutes=5), start_date=start, catchup=False):
    TableVersionProducerOperator(
        task_id="publish", table="s3://lake/orders", conn_id="aws_default", outlets=[orders]
    )

with DAG("orders_consumer", schedule=[orders], start_date=start, max_active_runs=1):

    @task(inlets=[orders])
    def count_changed_rows():
        changes = version_range()
        rows = sum(batch.num_rows for batch in changes.read())
        print(f"{rows} rows in all" if changes.is_full else f"{rows} rows changed")

    count_changed_rows()
