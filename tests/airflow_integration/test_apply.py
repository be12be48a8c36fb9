"""`TableApplyOperator`, through `dag.test()`."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.delta import append
from tests.support.docs import snippets

DAG = """
from airflow import DAG
from tablewatch_airflow import TableApplyOperator

def fail_if_asked(context, result=None):
    assert not context["dag_run"].conf.get("fail")

with DAG({dag_id!r}, schedule=None):
    TableApplyOperator(
        task_id="apply", source={source!r}, target={target!r}, keys="id", scd=2,
        sequence_by="seq", except_columns=["seq"], post_execute=fail_if_asked,
    )
"""


@pytest.fixture
def feed(airflow, dag_id, tmp_path):
    source, target = str(tmp_path / "feed"), str(tmp_path / "history")
    airflow.add_dags(DAG.format(dag_id=dag_id, source=source, target=target))

    def send(city, seq):
        write_deltalake(source, pa.table({"id": [1], "city": [city], "seq": [seq]}), mode="append")

    return send


def test_the_target_is_published_when_it_changes_even_after_a_failed_try(
    airflow, dag_id, feed, tmp_path
):
    target = tmp_path / "history"
    feed("Oslo", 1)
    first = airflow.test(dag_id)
    states = [first.states["apply"], airflow.test(dag_id).states["apply"]]
    feed("Lima", 2)
    states += [
        airflow.test(dag_id, fail=True).states["apply"],
        airflow.test(dag_id).states["apply"],
    ]

    assert states == ["success", "skipped", "failed", "success"]
    assert first.xcoms["apply"]["summary"]["applied"] == 1
    enrollment, update = airflow.events(target.as_uri())
    assert (enrollment["change"], update["change"]) == ("enrollment", "new_version")
    assert update["version"] == str(DeltaTable(target).version())
    rows = pa.table(DeltaTable(target).scan()).select(["city", "__START_AT", "__END_AT"])
    assert sorted(tuple(row.values()) for row in rows.to_pylist()) == [
        ("Lima", 2, None),
        ("Oslo", 1, 2),
    ]


def test_templated_options_are_rendered_and_typed(airflow, dag_id, tmp_path):
    source, target = str(tmp_path / "orders"), tmp_path / "history"
    airflow.add_dags(f"""
        from airflow import DAG
        from airflow.operators.python import PythonOperator
        from tablewatch_airflow import TableApplyOperator

        with DAG({dag_id!r}, schedule=None):
            TableApplyOperator(
                task_id="apply", source={source!r}, target={str(target)!r}, keys="{{{{ 'id' }}}}",
                scd="{{{{ 1 + 1 }}}}", resync="{{{{ dag_run.conf.get('resync') }}}}",
                engine="{{{{ dag_run.conf.get('engine', '') }}}}",
                delete_when="{{{{ dag_run.conf.get('when') }}}}", skip_if_unchanged=False,
            ) >> PythonOperator(task_id="after", python_callable=lambda: None)
    """)
    for values in ([1], [2, 3]):
        for value in values:
            write_deltalake(source, pa.table({"id": [1], "v": [value]}), mode="overwrite")
        assert airflow.test(dag_id).errors == {}
    assert sorted(pa.table(DeltaTable(target).scan())["v"].to_pylist()) == [1, 2, 3]

    assert airflow.test(dag_id).states == {"apply": "success", "after": "success"}
    assert len(airflow.events(target.as_uri())) == 2
    assert "resync is 'maybe'" in airflow.test(dag_id, resync="maybe").errors["apply"][0]


def test_templates_are_rendered_inside_groups_and_a_later_task_needs_no_options(
    airflow, dag_id, tmp_path
):
    (tmp_path / "seed.csv").write_text("id,v,since,until\n1,OLD,2026-03-01,\n")
    (tmp_path / "2.csv").write_text("id;v\n1;new\n")
    (tmp_path / "3.csv").write_text("id;v\n1;newer\n")
    airflow.add_dags(
        """
        from pathlib import Path
        from airflow import DAG
        from tablewatch_airflow import TableApplyOperator
        from tablewatch_cdc import Dumps, Shape

        folder = Path(FOLDER)
        with DAG(DAG_ID, schedule=None):
            TableApplyOperator(
                task_id="first", source=folder / "2.csv", target=folder / "target", keys="id",
                scd=2, seed=folder / "{{ 'seed' }}.csv",
                dumps=Dumps(snapshot_at="2026-03-0{{ 2 }}"),
                shape=Shape(set={"v": "{{ 'upper' }}(v)"}, unchanged_when="{{ '' }}"),
                validity=dict(valid_from="since", valid_to="{{ 'until' }}", current="{{ None }}"),
            ) >> TableApplyOperator(
                task_id="later", source=folder / "3.csv", target=folder / "target",
                dumps={"snapshot_at": "2026-03-0{{ 3 }}"},
            )
        """.replace("FOLDER", repr(str(tmp_path))).replace("DAG_ID", repr(dag_id))
    )
    assert airflow.test(dag_id).errors == {}
    found = pa.table(DeltaTable(tmp_path / "target").scan())
    assert found.column_names == ["id", "v", "since", "until"]
    starts = {row["since"].day: row["v"] for row in found.to_pylist()}
    assert starts == {1: "OLD", 2: "NEW", 3: "NEWER"}


def test_the_source_is_an_inlet_and_wrong_options_are_refused_while_parsing(airflow):
    inlets, *problems = airflow.execute("""
        from datetime import datetime
        from airflow import DAG
        from tablewatch import ConfigError
        from tablewatch_airflow import TableApplyOperator, table_asset

        named = table_asset("/named", name="named")
        with DAG("d", schedule=[named], start_date=datetime(2026, 1, 1)):
            def make(id, source="/plain", **options):
                options = {"keys": "id"} | options
                return TableApplyOperator(task_id=id, source=source, target="/target", **options)

            result = [[each.uri for each in make("a").inlets]]
            assert make("b", "/named").inlets[1] == named
            for id, options in {"c": {"scd": 3}, "d": {"resync": "no!"}, "e": {"keys": []}}.items():
                try:
                    make(id, **options)
                except ConfigError as error:
                    result.append(error.problem)
    """)
    assert inlets == ["file:///target", "file:///plain"]
    assert problems == ["scd is 3", "resync is 'no!'", "keys is empty"]


def test_any_option_of_apply_is_passed_on_and_anything_else_is_refused(airflow):
    options, errors = airflow.execute("""
        import inspect
        from unittest import mock
        from airflow import DAG
        import tablewatch_cdc
        from tablewatch_airflow import TableApplyOperator

        def later_apply(source, target, *, keys, scd=1, future=None, storage_options=None):
            raise LookupError({"keys": keys, "scd": scd, "future": future})

        tables = {"source": "/a", "target": "/b", "keys": "id"}
        result = [None, []]
        with mock.patch("tablewatch_cdc.apply", later_apply), DAG("d", default_args={"scd": 2}):
            try:
                TableApplyOperator(task_id="a", **tables, future="day", retries=1).execute({})
            except LookupError as error:
                result[0] = error.args[0]
            for name in ("futur", "storage_options"):
                try:
                    TableApplyOperator(task_id=name, **tables, **{name: "x"})
                except Exception as error:
                    result[1].append("Invalid arguments" in str(error))

        # An option that is named must not change its meaning by having another default.
        ours = inspect.signature(TableApplyOperator.__init__).parameters
        for name, theirs in inspect.signature(tablewatch_cdc.apply).parameters.items():
            assert name not in ours or ours[name].default == theirs.default, name
    """)
    assert options == {"keys": "id", "scd": 2, "future": "day"}
    assert errors == [True, True]


def test_the_documented_dag_mirrors_a_table(airflow, tmp_path):
    append(tmp_path / "orders", 1, 2)
    [source] = snippets("docs/airflow.md", __file__)
    airflow.add_dags(source.replace("/data/", f"{tmp_path}/"))
    assert airflow.test("order_history").xcoms["apply"]["summary"]["applied"] == 2
