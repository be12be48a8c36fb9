"""Pins, cleared runs, a run's conf, gaps and several tables.

`nox -s airflow_versions` repeats this on 2.11.
"""

import json
import os
from datetime import UTC, datetime

import pytest
from deltalake import DeltaTable

from tests.airflow_integration.pipeline import PLAIN
from tests.support import delta
from tests.support.docs import snippets


def vacuum(table):
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)


def test_the_tasks_of_a_run_keep_the_version_that_the_first_of_them_got(pipeline):
    pipeline.deploy("""
        @task(inlets=[orders])
        def pinned():
            return pinned_version()

        @task
        def write():
            from tests.support.delta import append
            append(folder / "orders")

        def publish(id):
            return TableVersionProducerOperator(task_id=id, table=folder / "orders")

        publish("before") >> pinned() >> write() >> publish("between") >> pinned()
    """)
    delta.append(pipeline.table)
    for version in "01":
        xcoms = pipeline.airflow.test(pipeline.dag_id).xcoms
        assert [xcoms[each]["return_value"] for each in ("pinned", "pinned__1")] == [version] * 2


def test_a_cleared_run_reads_from_its_own_start_to_the_newest_version(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    pipeline.run()
    older = pipeline.last.run_id
    pipeline.commit(2)
    pipeline.run()
    pipeline.commit(3, delete="id = 2")
    (pipeline.folder / "copy").write_text("[0, 2]")  # The run had loaded nothing, and gone green.

    pipeline.clear(older, "find", "load")
    handed = json.loads((pipeline.folder / "handed").read_text())
    assert (handed["from_version"], handed["to_version"]) == ("0", "4")
    assert pipeline.copy() == [0, 1, 3]
    assert pipeline.run() == ("4", [], "4")
    assert "the range is from version 0 to 4, and over the unconfirmed 1, 2" in (
        pipeline.airflow.log.read_text()
    )


def test_an_old_load_that_is_cleared_alone_does_not_bring_back_deleted_rows(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    pipeline.run(fail=["load"])
    failed = pipeline.last.run_id
    pipeline.commit(2, delete="id = 1")
    pipeline.run()
    pipeline.clear(failed, "load")
    assert pipeline.copy() == [0, 2]
    # It failed again, and so may have stopped halfway.
    assert pipeline.run() == ("0", ["1"], "3")


def test_a_runs_conf_asks_for_the_whole_table_or_a_start(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    assert pipeline.run(tablewatch={"full": True}) == (None, [], "1")
    pipeline.commit(2)
    assert pipeline.run(tablewatch={"from_version": 0}) == ("0", ["1"], "2")
    pipeline.run(tablewatch={"from": "0"})
    assert "unknown field `from`" in pipeline.last.errors["find"][0]
    assert pipeline.run() == ("2", [], "2")


def test_a_mistyped_start_fails_only_its_own_run(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    for version, problem in [("99", "comes after"), ("v1", "not a Delta version"), ("", "empty")]:
        pipeline.run(tablewatch={"from_version": version})
        assert problem in pipeline.last.errors["find"][0]
    assert pipeline.run() == ("0", [], "1")
    assert pipeline.copy() == [0, 1]


def test_vacuumed_files_lead_to_a_reload_which_is_repeated_if_it_fails(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1, 2, delete="id = 0")
    vacuum(pipeline.table)
    assert pipeline.run(fail=["load"], only=1) == ("0", [], "2")
    assert pipeline.run() == (None, [], "2")
    assert pipeline.copy() == [1, 2]


@pytest.mark.parametrize(("on_gap", "state"), [("reload", "success"), ("fail", "failed")])
def test_a_task_that_reads_without_asking_is_never_given_the_table_as_changes(
    pipeline, on_gap, state
):
    pipeline.start(f"""
        @task(inlets=[orders])
        def read():
            changes = version_range(on_gap={on_gap!r})
            (folder / "handed").write_text(changes.to_json())
            changes.read().read_all()

        read()
    """)
    pipeline.commit(1, delete="id = 0")
    vacuum(pipeline.table)
    pipeline.run()
    assert pipeline.last.errors["read"][0].startswith("ChangeSetError")
    pipeline.run()
    assert pipeline.last.state == state


def test_of_several_tables_only_those_that_changed_are_given(pipeline):
    pipeline.deploy("""
        quiet = table_asset(folder / "quiet")

        @task(inlets=[orders, quiet])
        def changed():
            nothing = version_range(quiet)
            assert not nothing.is_full and not nothing.read().read_all()
            return {name: each.from_version for name, each in version_ranges().items()}

        changed()
    """)

    def changed(**conf):
        run = pipeline.airflow.test(pipeline.dag_id, tablewatch=conf)
        return run.errors.get("changed") or run.xcoms["changed"]["return_value"]

    url = pipeline.table.as_uri()
    pipeline.commit(0)
    assert [changed(), changed()] == [{url: None}, {}]
    pipeline.commit(1)
    assert changed() == {url: "0"}
    assert changed(from_version={str(pipeline.table): 0}) == {url: "0"}
    assert "the DAG reads several tables" in changed(from_version=0)[0]
    assert "no inlet of this DAG" in changed(from_version={"/other": 0})[0]


def test_a_task_for_one_side_of_an_or_works_before_that_side_has_an_event(airflow, dag_id):
    airflow.add_dags(f"""
        from datetime import datetime
        from airflow import DAG
        from airflow.decorators import task
        from tablewatch_airflow import ChangeSetDataflow, table_asset, version_range

        a, b = table_asset("/{dag_id}/a"), table_asset("/{dag_id}/b")
        with DAG({dag_id!r}, schedule=a | b, start_date=datetime(2026, 1, 1)):
            @task(inlets=[b])
            def find():
                return version_range()

            @task
            def load(changes):
                return [changes.is_full, changes.to_version, changes.read().read_all().num_rows]

            load(ChangeSetDataflow(find()))
    """)
    assert airflow.test(dag_id).xcoms["load"]["return_value"] == [False, None, 0]


def test_the_documented_backfill_reads_what_was_committed_in_its_interval(airflow, tmp_path):
    table = tmp_path / "orders"
    for version, day in enumerate((1, 2, 2, 3)):
        delta.append(table, *range(10**version))
        file = table / "_delta_log" / f"{version:020}.json"
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        time = datetime(2026, 3, day, 12, version, tzinfo=UTC).timestamp()
        next(each for each in actions if "commitInfo" in each)["commitInfo"]["timestamp"] = int(
            time * 1000
        )
        file.write_text("".join(f"{json.dumps(each)}\n" for each in actions))
        os.utime(file, (time, time))
    [source] = snippets("docs/airflow.md", __file__)
    airflow.add_dags(source.replace("/data/", f"{tmp_path}/"))
    # A run for 3 March covers the day that has just ended.
    run = airflow.test("orders_by_interval", "2026-03-03T00:00:01Z")
    assert run.xcoms["count"]["return_value"] == 110
