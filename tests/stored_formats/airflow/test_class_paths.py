"""The class paths that the first release left in Airflow's database and in installed metadata.

A watcher's path and arguments, in their order, are also its identity there.
"""

import json
from importlib.metadata import distribution
from pathlib import Path

from tests.support.airflow import airflow  # noqa: F401
from tests.support.delta import Log

STORED = json.loads(Path(__file__).with_name("class-paths-1.json").read_text())


def test_the_entry_points_are_unchanged_and_load(airflow):  # noqa: F811
    points = {each.group: each.value for each in distribution("tablewatch-airflow").entry_points}
    assert STORED["entry_points"].items() <= points.items()
    source = "from pkgutil import resolve_name; result = [resolve_name(p).__name__ for p in paths]"
    paths = list(STORED["entry_points"].values())
    assert airflow.execute(source, paths=paths) == ["provider_info", "TablewatchPlugin"]


def test_a_serialized_dag_names_each_operator_by_its_old_path_which_imports(airflow):  # noqa: F811
    source = """
        from pkgutil import resolve_name
        from airflow.providers.databricks.assets.databricks import UnityTableIdentity
        from airflow.sdk import DAG
        from airflow.serialization.serialized_objects import DagSerialization
        import tablewatch_airflow as it

        with DAG("all") as dag:
            it.TableVersionProducerOperator(task_id="producer", table="/a")
            it.TableApplyOperator(task_id="apply", source="/a", target="/b", keys="id")
            it.DatabricksDeltaTableVersionProducerOperator(
                task_id="databricks", unity_table=UnityTableIdentity("host", "a", "b", "c")
            )
            it.TableVersionSensor(task_id="sensor", table="/a", after_version=0)
        tasks = [each["__var"] for each in DagSerialization.serialize_dag(dag)["tasks"]]
        result = {t["task_id"]: f"{t['_task_module']}.{t['task_type']}" for t in tasks}
        assert all(resolve_name(path) is type(dag.get_task(id)) for id, path in result.items())
    """
    assert airflow.execute(source) == STORED["operators"]


def test_watchers_keep_their_identity_and_the_key_of_their_checkpoint(airflow):  # noqa: F811
    source = """
        from pkgutil import resolve_name
        from tablewatch_airflow import IcebergTableSnapshotTrigger, watched_asset

        [watcher] = watched_asset(
            "s3://lake/orders", name="orders", conn_id="lake", poll_interval="30s",
            quiet_period="2m", kinds={"maintenance", "data"},
        ).watchers
        declared = [watcher.trigger, IcebergTableSnapshotTrigger(table="sales.orders")]
        loaded = [resolve_name(path)(**arguments) for path, arguments in stored]
        result = [[each.serialize() for each in some] for some in (declared, loaded)]
        result.append([each._state()[1] for each in declared])
    """
    declared, loaded, keys = airflow.execute(source, stored=STORED["watchers"])
    assert json.dumps(declared) == json.dumps(loaded) == json.dumps(STORED["watchers"])
    assert keys == STORED["watcher_variables"]


def test_a_sensor_that_the_first_release_deferred_wakes_and_resumes(airflow, tmp_path):  # noqa: F811
    source = """
        import asyncio
        from pkgutil import resolve_name
        from airflow.sdk.exceptions import TaskDeferred
        from tablewatch_airflow import TableVersionSensor

        sensor = TableVersionSensor(task_id="wait", table=table, after_version=0, deferrable=True)
        if stored is None:
            try:
                sensor.poke({})
            except TaskDeferred as deferred:
                path, arguments = deferred.trigger.serialize()
                result = [path, list(arguments), deferred.method_name]
        else:
            trigger = resolve_name(stored["classpath"])(**stored["kwargs"] | {"table": table})
            event = asyncio.run(asyncio.wait_for(anext(trigger.run()), 60))
            result = getattr(sensor, stored["next_method"])({}, event.payload)["version"]
    """
    log, stored = Log(tmp_path / "orders"), STORED["deferral"]
    today = airflow.execute(source, table=str(log.path), stored=None)
    assert today == [stored["classpath"], list(stored["kwargs"]), stored["next_method"]]
    log.write()
    assert airflow.execute(source, table=str(log.path), stored=stored) == "1"
