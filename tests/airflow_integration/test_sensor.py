"""The sensor, run by `dag.test()`. `nox -s airflow_versions` repeats this on 2.11."""

import pytest

DAG = """
from pathlib import Path
from airflow import DAG
from tablewatch_airflow import TableVersionSensor

class Sensor(TableVersionSensor):
    '''Lets the test's writer commit after each look that finds nothing.'''

    def poke(self, context):
        done = False
        try:
            done = super().poke(context)
            return done
        finally:
            if not done:
                for path in sorted(staged.iterdir())[:{per_look}]:
                    path.rename(log / path.name)

log, staged = Path({log!r}), Path({staged!r})
with DAG({dag_id!r}, schedule=None):
    Sensor(task_id="wait", table=log.parent, poke_interval=0.05, {arguments})
"""


@pytest.fixture
def sense(airflow, dag_id, log, tmp_path):
    def sense(arguments, later=(), per_look=1):
        """The commits whose versions are in `later` appear only while the sensor waits."""
        staged = tmp_path / "staged"
        staged.mkdir()
        for version in later:
            log.file(version).rename(staged / log.file(version).name)
        names = {"log": str(log.folder), "staged": str(staged), "dag_id": dag_id}
        airflow.add_dags(DAG.format(arguments=arguments, per_look=per_look, **names))
        return airflow.test(dag_id)

    return sense


@pytest.mark.parametrize(
    ("mode", "per_look"), [("mode='poke'", 1), ("mode='reschedule'", 1), ("deferrable=True", 3)]
)
def test_it_waits_through_maintenance_for_data_past_the_version(sense, log, mode, per_look):
    log.write()
    log.optimize()
    log.write()
    run = sense(f"after_version='{{{{ 1 }}}}', {mode}", later=[1, 2, 3], per_look=per_look)
    assert run.states == {"wait": "success"}
    event = run.xcoms["wait"]["return_value"]
    assert (event["previous_version"], event["version"]) == ("1", "3")


def test_maintenance_alone_lets_it_time_out(sense, log):
    log.optimize()
    run = sense("after_version=0, timeout=0.2")
    assert run.states == {"wait": "failed"}
    assert "AirflowSensorTimeout" in run.errors["wait"][0]


def test_without_a_version_any_will_do(sense):
    run = sense("after_version=None, deferrable=True")
    assert run.xcoms["wait"]["return_value"]["version"] == "0"


def test_a_table_that_stays_unreadable_fails_a_deferred_task(sense, log):
    log.write()
    log.file(1).write_text("{not json\n")
    run = sense("after_version=0, deferrable=True", later=[1])
    assert run.states == {"wait": "failed"}
    assert log.path.as_uri() in run.errors["wait"][0]
