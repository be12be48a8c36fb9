"""When a consumer's range is done, and what follows one that is not.

`nox -s airflow_versions` repeats this on 2.11.
"""

import shutil
import sys

import pyarrow as pa
import pytest

from tests.airflow_integration.pipeline import ENDS_GREEN, PLAIN
from tests.support import iceberg_catalogs as iceberg
from tests.support.airflow import python


def test_after_failures_in_a_row_behind_green_runs_the_copy_is_the_table(pipeline):
    pipeline.start(ENDS_GREEN)
    pipeline.commit(1, 2, 3)
    assert pipeline.run(fail=["load"], only=2) == ("0", [], "1")
    assert pipeline.last.state == "success"
    pipeline.commit(4, delete="id in (0, 1)")
    assert pipeline.run(fail=["notify"]) == ("0", ["1"], "3")
    assert pipeline.copy() == [2, 3, 4]
    pipeline.commit(0, delete="id = 4")
    assert pipeline.run(fail=["load"], only=0) == ("0", ["1", "3"], "5")
    assert pipeline.run() == ("0", ["1", "3"], "5")
    assert pipeline.copy() == [0, 2, 3]
    assert pipeline.run() == ("5", [], "5")


def test_a_rollback_to_the_start_of_an_unconfirmed_range_undoes_it(pipeline):
    if python() != sys.executable:
        pytest.skip("older Airflows are installed without the Iceberg plugin")
    catalog = iceberg.sql_catalog(pipeline.folder)
    table = catalog.create_table("sales.orders", iceberg.ROWS.schema, pipeline.table.as_uri())
    pipeline.deploy(PLAIN)
    first = iceberg.append(table)
    pipeline.commit()
    pipeline.run()
    table.append(pa.table({"id": [2]}))
    pipeline.commit()
    *_, undone = pipeline.run(fail=["load"])
    assert pipeline.copy() == [1, 2]
    table.manage_snapshots().rollback_to_snapshot(int(first)).commit()
    pipeline.commit()
    assert pipeline.run() == (first, [undone], first)
    assert pipeline.copy() == [1]


def test_a_reload_that_stopped_halfway_is_repeated_even_once_its_cause_is_cleaned_away(pipeline):
    pipeline.start(PLAIN)
    shutil.rmtree(pipeline.table)
    pipeline.commit(5, 6)
    assert pipeline.run(fail=["load"], only=1) == (None, [], "0")
    events = "dataset_event" if pipeline.airflow.release < (3, 0) else "asset_event"
    sql = f"delete from {events} where source_dag_id = '{pipeline.dag_id}_producer'"
    pipeline.airflow.execute("query(sql)", sql=sql)
    assert pipeline.run() == (None, [], "0")
    assert pipeline.copy() == [5, 6]


def test_a_failure_anywhere_downstream_holds_the_range_and_one_elsewhere_does_not(pipeline):
    pipeline.start(f"""
        @task_group
        def checks(item):
            step.override(task_id="check")(item)

        loaded, end = {PLAIN}, named("end", trigger_rule="all_done")
        loaded >> checks.expand(item=[0, 1]) >> end
        [loaded, named("prepare")] >> named("export") >> end
        loaded >> named("alert", trigger_rule="one_failed") >> end
        loaded >> named("tidy").as_teardown()
        named("unrelated") >> end
    """)
    pipeline.commit(1)
    # `prepare` is not downstream, but it leaves `export` upstream_failed.
    for name in ("checks.check[1]", "prepare", "tidy", "unrelated"):
        assert pipeline.run(fail=[name]) == ("0", [], "1")
        assert (pipeline.last.state, pipeline.last.states[name]) == ("success", "failed")
    assert pipeline.last.states["alert"] == "skipped"
    assert pipeline.run() == ("1", [], "1")


def test_a_range_is_held_if_every_task_that_it_was_passed_to_was_skipped(pipeline):
    pipeline.start("""
        changes = ChangeSetDataflow(find())
        named("gate") >> load(changes)
    """)
    pipeline.commit(1)
    pipeline.run(skip=["gate"])
    assert (pipeline.last.state, pipeline.last.states["load"]) == ("success", "skipped")
    pipeline.run()
    assert pipeline.copy() == [0, 1]


def test_a_failed_task_still_counts_after_its_fix_has_renamed_it(pipeline):
    pipeline.start(ENDS_GREEN)
    pipeline.commit(1)
    pipeline.run(fail=["load"], only=0)
    pipeline.deploy(ENDS_GREEN.replace("load(", "load.override(task_id='mended')("))
    assert pipeline.run() == ("0", [], "1")


def test_a_retry_is_handed_the_same_start_and_its_success_counts(pipeline):
    pipeline.start("""
        @task(inlets=[orders], retries=1, retry_delay=timedelta(0))
        def flaky(ti=None):
            changes = version_range()
            assert ti.try_number == 2
            (folder / "handed").write_text(changes.to_json())

        flaky() >> named("after")
    """)
    pipeline.commit(1)
    assert pipeline.run() == ("0", [], "1")


def test_a_run_that_is_deleted_or_only_marked_a_success_confirms_nothing(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    pipeline.run(fail=["load"])
    pipeline.edit("update dag_run set state = 'success'")
    assert pipeline.run() == ("0", [], "1")
    pipeline.edit("update task_instance set state = iif(task_id = 'load', null, state)")
    assert pipeline.run() == ("0", [], "1")
    pipeline.edit("delete from task_instance")
    pipeline.edit("delete from dag_run")
    assert pipeline.run() == ("0", [], "1")


def test_an_older_range_that_an_overlapping_run_applies_late_is_undone(pipeline):
    pipeline.start(PLAIN)
    pipeline.commit(1)
    pipeline.run(only=0)
    slow = pipeline.last.run_id
    pipeline.edit("update dag_run set state = 'running'")
    pipeline.commit(2, delete="id = 1")
    assert pipeline.run() == ("0", ["1"], "3")

    (pipeline.folder / "copy").write_text("[0, 1, 2]")
    pipeline.edit("update dag_run set state = 'success'", slow)
    pipeline.run()
    assert pipeline.copy() == [0, 2]
    assert pipeline.run() == ("3", [], "3")


def test_each_instance_of_a_mapped_task_has_its_own_range(pipeline):
    pipeline.deploy("""
        @task(inlets=[orders])
        def each(item, ti=None, dag_run=None):
            start = version_range().from_version
            obey(ti, dag_run)
            return [start]

        each.expand(item=[0, 1]) >> named("end", trigger_rule="all_done")
    """)
    pipeline.commit(0)
    pipeline.airflow.test(pipeline.dag_id, fail=["each[1]"])
    xcoms = pipeline.airflow.test(pipeline.dag_id).xcoms
    assert [xcoms[f"each[{index}]"]["return_value"] for index in (0, 1)] == [["0"], [None]]
