"""The producer operator, run by `dag.test()`. `nox -s airflow_versions` repeats this on 2.11."""

import json
import shutil
import time

import pytest

from tests.support import delta

HEADER = """
from airflow import DAG
from airflow.decorators import task
from tablewatch_airflow import TableVersionProducerOperator, table_asset
"""


class Producer:
    def __init__(self, airflow, dag_id, table, arguments="", task_id="publish"):
        self.airflow, self.dag_id, self.task_id, self.uri = airflow, dag_id, task_id, table.as_uri()
        airflow.add_dags(
            f"{HEADER}\nwith DAG({dag_id!r}, schedule=None):\n"
            f"    TableVersionProducerOperator(task_id={task_id!r}, table={str(table)!r},\n"
            f"        outlets=[table_asset({str(table)!r})], {arguments})"
        )

    def run(self, **conf):
        self.last = self.airflow.test(self.dag_id, **conf)
        return self.last.states[self.task_id]

    def events(self):
        return self.airflow.events(self.uri)

    def published(self):
        return [f"{each['change']}@{each['version']}" for each in self.events() if "change" in each]

    def on_events(self, statement, **values):
        """Run SQL on this asset's events."""
        asset = "dataset" if self.airflow.release < (3, 0) else "asset"
        sql = statement.format(events=f"{asset}_event")
        sql += f" where {asset}_id in (select id from {asset} where uri = :uri)"
        self.airflow.execute("query(sql, **values)", sql=sql, values=values | {"uri": self.uri})


@pytest.fixture
def producer(airflow, dag_id, log):
    return lambda arguments="": Producer(airflow, dag_id, log.path, arguments)


def test_only_runs_that_find_new_data_publish(airflow, dag_id, tmp_path):
    table = tmp_path / "sales"
    for _ in range(3):
        delta.append(table)
    producer = Producer(airflow, dag_id, table)

    states = []
    for commit in (None, None, delta.append, delta.compact, None):
        if commit:
            commit(table)
        states.append(producer.run())

    assert states == ["success", "skipped", "success", "skipped", "skipped"]
    assert producer.published() == ["enrollment@2", "new_version@3"]
    event = producer.events()[1]
    assert event["dedup_id"] == f"{table.as_uri()}@{event['table_id']}:3"
    assert (event["previous_version"], event["operation"], event["sequence"]) == ("2", "WRITE", 2)
    assert event["checkpoint_key"] == f"{dag_id}.publish"
    assert producer.last.xcoms == {}


def test_a_failed_task_publishes_nothing_and_the_next_try_has_the_same_dedup_id(
    airflow, dag_id, log, tmp_path
):
    tries = tmp_path / "tries"
    airflow.add_dags(f"""{HEADER}
def fail_once(context, result):
    with open({str(tries)!r}, "a") as file:
        print(context["outlet_events"][asset].extra["dedup_id"], file=file)
    if context["dag_run"].conf.get("fail"):
        raise RuntimeError("after execute")

class Failing(TableVersionProducerOperator):
    def execute(self, context):
        fail_once(context, super().execute(context))

asset = table_asset({str(log.path)!r})
with DAG({dag_id!r}, schedule=None):
    Failing(task_id="publish", table={str(log.path)!r})
""")
    assert airflow.test(dag_id, fail=True).states == {"publish": "failed"}
    assert airflow.events(log.path.as_uri()) == []
    assert airflow.test(dag_id).states == {"publish": "success"}
    [event] = airflow.events(log.path.as_uri())
    assert tries.read_text().split() == [event["dedup_id"]] * 2


def test_events_of_other_tasks_and_keys_are_passed_over(airflow, dag_id, log, producer):
    ours = producer()
    theirs = Producer(airflow, f"{dag_id}_theirs", log.path)
    ours.run()
    log.write()
    theirs.run()
    asset = "dataset" if airflow.release < (3, 0) else "asset"
    # More than one page of events that hold no checkpoint.
    for _ in range(5):
        ours.on_events(
            f"insert into {{events}} ({asset}_id, extra, timestamp) "
            f"select {asset}_id, '{{{{}}}}', strftime('%Y-%m-%d %H:%M:%f000') from {{events}}"
        )

    assert [ours.run(), ours.run()] == ["success", "skipped"]
    assert ours.published() == ["enrollment@0", "enrollment@1", "new_version@1"]


def test_a_renamed_task_goes_on_from_the_checkpoint_key(airflow, dag_id, log, producer):
    producer().run()
    key = f"checkpoint_key='{dag_id}.publish'"
    assert Producer(airflow, f"{dag_id}_new", log.path, key, "renamed").run() == "skipped"


def test_a_task_that_is_given_another_table_does_not_take_the_first_ones_checkpoint(
    airflow, dag_id, log, tmp_path
):
    # A copy has the same id and versions, so only its URL tells it from the original.
    copy = shutil.copytree(log.path, tmp_path / "copy")
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}, schedule=None):
    TableVersionProducerOperator(
        task_id="publish", table="{{{{ dag_run.conf.table }}}}", outlets=[table_asset("/{dag_id}")]
    )
""")
    runs = [airflow.test(dag_id, table=str(each)) for each in (log.path, copy, log.path)]
    assert [each.states["publish"] for each in runs] == ["success", "success", "skipped"]
    assert [(each["change"], each["table"]) for each in airflow.events(f"file:///{dag_id}")] == [
        ("enrollment", log.path.as_uri()),
        ("enrollment", copy.as_uri()),
    ]


def test_a_cleaned_checkpoint_leads_to_publishing_with_the_same_dedup_id(producer):
    producer = producer()
    producer.run()
    [before] = producer.events()
    producer.on_events("delete from {events}")
    assert producer.run() == "success"
    assert [each["dedup_id"] for each in producer.events()] == [before["dedup_id"]]


def test_a_corrupt_or_newer_checkpoint_is_a_clear_error(producer, log):
    producer = producer()
    producer.run()
    [good] = producer.events()
    log.write()
    for damage, message in [
        ({"checkpoint": "garbage"}, "the checkpoint is corrupt"),
        ({"version": "41"}, "does not match its event"),
        ({"checkpoint": {"schema": 99}}, "from a newer release"),
    ]:
        producer.on_events("update {events} set extra = :extra", extra=json.dumps(good | damage))
        assert producer.run() == "failed"
        assert message in producer.last.errors["publish"][0]
        assert "new checkpoint_key" in producer.last.errors["publish"][0]
    assert len(producer.events()) == 1


def test_a_templated_baseline_and_ignored_operations_decide_what_fires(producer, log):
    producer = producer("baseline_version='{{ 0 + 1 }}', ignored_operations=['write']")
    log.write(2)
    assert producer.run() == "skipped"
    log.optimize()
    assert producer.run() == "success"
    assert producer.published() == ["new_version@3"]
    assert producer.events()[0]["previous_version"] == "1"


def test_the_scan_limit_gives_a_gap_and_a_recreation_can_fail_the_task(producer, log):
    producer = producer("baseline_version=0, max_history_rows=2, on_recreation='fail'")
    log.write()
    log.optimize(2)
    producer.run()
    assert producer.events()[0]["history_gap"] is True
    log.recreate()
    assert producer.run() == "failed"
    assert "the table was recreated" in producer.last.errors["publish"][0]


def test_every_commit_publishes_a_backlog_one_event_a_run(producer, log):
    producer = producer("baseline_version=0, every_commit=True")
    log.optimize(120)
    log.write(2)
    assert [producer.run() for _ in range(3)] == ["success", "success", "skipped"]
    assert producer.published() == ["new_version@121", "new_version@122"]


def test_the_quiet_period_counts_from_commit_times(airflow, dag_id, log, producer):
    log.write(timestamp=int((time.time() - 7200) * 1000))
    log.write(timestamp=int(time.time() * 1000))
    assert producer("baseline_version=0, quiet_period='1h'").run() == "skipped"
    arguments = "baseline_version=0, quiet_period='1h', max_wait='90m'"
    impatient = Producer(airflow, f"{dag_id}_impatient", log.path, arguments)
    assert impatient.run() == "success"
    assert impatient.published() == ["new_version@2"]


def test_an_unreadable_table_fails_the_task_instead_of_skipping_it(airflow, dag_id, tmp_path):
    producer = Producer(airflow, dag_id, tmp_path / "missing")
    assert producer.run() == "failed"
    assert "there is no such folder" in producer.last.errors["publish"][0]


def test_declaring_a_producer_needs_neither_its_table_nor_its_connection(airflow):
    found = airflow.execute("""
        from tablewatch import ConfigError
        from tablewatch_airflow import TableVersionProducerOperator as Producer, table_asset

        task = Producer(task_id="a", table="s3a://lake/orders/", conn_id="not_defined")
        result = [task.inlets[0].uri, task.outlets[0].uri, task.max_active_tis_per_dag]
        for arguments in (
            {"table": "/a", "on_recreation": "ignore"},
            {"table": "{{ params.table }}"},
            {"table": "/a", "outlets": [table_asset("/b"), table_asset("/c")]},
        ):
            try:
                Producer(task_id="b", **arguments)
            except ConfigError as error:
                result.append(error.problem)
    """)
    assert found == [
        "s3://lake/orders",
        "s3://lake/orders",
        1,
        "on_recreation is 'ignore'",
        *["the task b cannot tell which asset stands for the table"] * 2,
    ]
