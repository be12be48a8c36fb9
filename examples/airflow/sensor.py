"""Waits, without holding a worker, for data past the version that the run is given."""

from airflow import DAG
from airflow.decorators import task

from tablewatch_airflow import TableVersionSensor

with DAG("refunds_follow_up", schedule=None, params={"version": "0"}):
    wait = TableVersionSensor(
        task_id="wait",
        table="s3://lake/refunds",
        conn_id="aws_default",
        after_version="{{ params.version }}",
        deferrable=True,
        timeout=3600,
    )

    @task
    def report(event):
        print(f"{event['operation']} wrote version {event['version']}")

    report(wait.output)
