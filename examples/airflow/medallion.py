"""Bronze to silver by changed rows, and silver to gold by changed day. This needs Airflow 3.3.

Bronze is a Delta table of orders (`id`, `day`, `amount`) that something else writes.
"""

import os

from airflow.sdk import DAG, PartitionedAssetTimetable, task

from tablewatch_airflow import (
    ChangeSetDataflow,
    TableFreshnessOperator,
    TableVersionProducerOperator,
    table_asset,
    version_range,
    watched_asset,
)

LAKE = os.environ.get("LAKE", "/data/lake")
BRONZE, SILVER, GOLD = (f"{LAKE}/{name}" for name in ("bronze", "silver", "gold"))

bronze = watched_asset(BRONZE, name="bronze", poll_interval="2s")
silver = table_asset(SILVER, name="silver")

with DAG("silver", schedule=[bronze], max_active_runs=1):

    @task(inlets=[bronze])
    def find():
        return version_range()

    @task
    def load(changes):
        import pyarrow.compute as pc
        from deltalake import DeltaTable, write_deltalake

        replace = changes.is_full  # Asked before reading: a range that has a gap becomes a reload.
        rows = changes.read().read_all()
        deleted = pc.field("_change_type") == "delete"
        old, new = (rows.filter(each).drop_columns("_change_type") for each in (deleted, ~deleted))
        if replace:
            write_deltalake(SILVER, new, mode="overwrite", partition_by=["day"])
            return
        # Delete if present, then upsert: after a failure, some of these rows may be there already.
        by_id = {"predicate": "s.id = t.id", "source_alias": "s", "target_alias": "t"}
        ids = old.group_by("id").aggregate([])
        DeltaTable(SILVER).merge(ids, **by_id).when_matched_delete().execute()
        upsert = DeltaTable(SILVER).merge(new, **by_id)
        upsert.when_matched_update_all().when_not_matched_insert_all().execute()

    load(ChangeSetDataflow(find())) >> TableVersionProducerOperator(
        task_id="publish", table=SILVER, outlets=[silver], partition_by="day"
    )

with DAG("gold", schedule=PartitionedAssetTimetable(assets=silver), max_active_runs=1):

    @task
    def total(dag_run=None):
        import pyarrow as pa
        from deltalake import DeltaTable, QueryBuilder, write_deltalake

        day = dag_run.partition_key.replace("'", "''")
        # With this key, the days that changed are not all known.
        which = "true" if day == "__unknown__" else f"day = '{day}'"
        query = f"SELECT day, sum(amount) AS total FROM silver WHERE {which} GROUP BY day"
        totals = QueryBuilder().register("silver", DeltaTable(SILVER)).execute(query).read_all()
        scope = {} if which == "true" else {"predicate": which}
        write_deltalake(GOLD, pa.table(totals), mode="overwrite", **scope)

    total()

with DAG("bronze_is_fresh", schedule="@hourly"):
    TableFreshnessOperator(task_id="check", tables=[bronze], max_commit_age="6h")
