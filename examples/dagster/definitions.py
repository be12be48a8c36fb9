"""A Dagster sensor that starts a run for each new data version of a table.

    ORDERS_TABLE=s3://lake/orders dagster dev -f definitions.py

The checkpoint is the sensor's cursor, so there is no state to set up. Dagster saves the cursor
only once it has the run requests, so a crash loses no change, and it skips a run key it has seen.
"""

import json
import os
from datetime import UTC, datetime

import dagster as dg

from tablewatch import Checkpoint, Event, Policy, Table, decide


def table_sensor(name: str, url: str, job: dg.JobDefinition, policy: Policy) -> dg.SensorDefinition:
    @dg.sensor(name=name, job=job, default_status=dg.DefaultSensorStatus.RUNNING)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with Table(url) as table:
            checkpoint = Checkpoint.blank(table.url)
            if context.cursor and (saved := json.loads(context.cursor))["table"] == table.url:
                checkpoint = Checkpoint.from_dict(saved)
            # If the table cannot be read, the tick fails and the cursor stays.
            observation = table.observe(checkpoint, policy)
        events, checkpoint = decide(checkpoint, observation, policy, datetime.now(UTC))
        return dg.SensorResult(
            run_requests=[
                dg.RunRequest(run_key=event.dedup_id, tags={"tablewatch/event": event.to_json()})
                for event in events
            ],
            cursor=json.dumps(checkpoint.to_dict()),
        )

    return sensor


@dg.op
def load_orders(context: dg.OpExecutionContext) -> str | None:
    event = Event.from_dict(json.loads(context.run.tags["tablewatch/event"]))
    context.log.info(f"Reading {event.table} at version {event.version}")
    return event.version


@dg.job(executor_def=dg.in_process_executor)
def refresh_orders() -> None:
    load_orders()


orders = os.environ.get("ORDERS_TABLE", "./orders")
defs = dg.Definitions(sensors=[table_sensor("orders_changed", orders, refresh_orders, Policy())])
