"""A real table, its producer, and a consumer that copies it, each run by `dag.test()`."""

import json
import textwrap

from deltalake import DeltaTable

from tests.support import delta

DAG = """
import json
from datetime import datetime, timedelta
from pathlib import Path

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowSkipException
from tablewatch_airflow import (
    ChangeSetDataflow, TableVersionProducerOperator, pinned_version, table_asset, version_range,
    version_ranges,
)
from tests.airflow_integration.copying import merge

folder = Path({folder!r})
orders = table_asset(folder / "orders")

def obey(ti, dag_run):
    name = ti.task_id + (f"[{{ti.map_index}}]" if ti.map_index >= 0 else "")
    assert name not in dag_run.conf.get("fail", ())
    if name in dag_run.conf.get("skip", ()):
        raise AirflowSkipException

@task(inlets=[orders])
def find():
    changes = version_range()
    (folder / "handed").write_text(changes.to_json())
    return changes

@task
def load(changes, ti=None, dag_run=None):
    (folder / "loaded").write_text(changes.to_json())
    merge(changes, folder / "copy", dag_run.conf.get("only"))
    obey(ti, dag_run)

@task
def step(item=None, ti=None, dag_run=None):
    obey(ti, dag_run)

def named(name, **arguments):
    return step.override(task_id=name, **arguments)()

with DAG({dag_id!r} + "_producer", schedule=None):
    TableVersionProducerOperator(task_id="publish", table=folder / "orders")

with DAG({dag_id!r}, schedule=[orders], start_date=datetime(2026, 1, 1)):
{tasks}
"""
PLAIN = "load(ChangeSetDataflow(find()))"
ENDS_GREEN = f"{PLAIN} >> named('notify', trigger_rule='all_done')"


class Pipeline:
    def __init__(self, airflow, dag_id, folder):
        self.airflow, self.dag_id, self.folder = airflow, dag_id, folder
        self.table = folder / "orders"

    def deploy(self, tasks):
        self.airflow.reset()
        tasks = textwrap.indent(textwrap.dedent(tasks), "    ")
        self.airflow.add_dags(DAG.format(folder=str(self.folder), dag_id=self.dag_id, tasks=tasks))

    def start(self, tasks):
        """Load version 0, which holds the id 0."""
        self.deploy(tasks)
        self.commit(0)
        assert self.run() == (None, [], "0")
        return self

    def commit(self, *ids, delete=None):
        if ids:
            delta.append(self.table, *ids)
        if delete:
            DeltaTable(self.table).delete(delete)
        assert self.airflow.test(f"{self.dag_id}_producer").states["publish"] == "success"

    def run(self, **conf):
        self.last = self.airflow.test(self.dag_id, **conf)
        handed = json.loads((self.folder / "handed").read_text())
        return handed["from_version"], handed.get("unconfirmed", []), handed["to_version"]

    def clear(self, run_id, *task_ids):
        """Run some tasks of an earlier run again."""
        self.last = self.airflow.clear(self.dag_id, run_id, task_ids)

    def copy(self):
        return json.loads((self.folder / "copy").read_text())

    def edit(self, statement, run_id=None):
        """Run SQL on the rows of a run, by default the last."""
        self.airflow.execute(
            "query(sql, dag_id=dag_id, run_id=run_id)",
            sql=f"{statement} where dag_id = :dag_id and run_id = :run_id",
            dag_id=self.dag_id,
            run_id=run_id or self.last.run_id,
        )
