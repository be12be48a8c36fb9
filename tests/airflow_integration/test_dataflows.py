"""Dataflows, through `dag.test()`."""

import json
import shutil
import textwrap

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.delta import append
from tests.support.docs import ROOT, snippets

HEAD = """
import pyarrow as pa
try:
    from airflow.sdk import DAG, task, task_group
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.python import PythonOperator
except ImportError:
    from airflow import DAG
    from airflow.decorators import task, task_group
    from airflow.operators.bash import BashOperator
    from airflow.operators.python import PythonOperator
from tablewatch import ChangeSet
from tablewatch_airflow import ArrowDataflow, ChangeSetDataflow, Dataflow
"""


@pytest.fixture
def run(airflow, dag_id, tmp_path):
    def run_body(body, **names):
        names = "".join(f"{name} = {value!r}\n" for name, value in names.items())
        dag = f"FOLDER = {str(tmp_path)!r}\n{names}with DAG({dag_id!r}, schedule=None):\n"
        airflow.add_dags(HEAD + dag + textwrap.indent(textwrap.dedent(body), "    "))
        return airflow.test(dag_id)

    return run_body


def results(done):
    assert set(done.states.values()) == {"success"}, done.errors
    return {task: xcoms.get("return_value") for task, xcoms in done.xcoms.items()}


def test_a_value_arrives_as_an_argument_and_in_the_context_of_any_operator(run):
    found = results(
        run("""
        class Shouted(Dataflow):
            def serialize(self, value, context):
                return {"stored": value}
            def deserialize(self, stored, context):
                return stored["stored"].upper()

        @task
        def z_source():
            return ["a", {"k": 1}, "c"]

        @task
        def keyed(word):
            return {7: "seven", "word": word}

        @task
        def flow(first, everything, **context):
            return [first, everything, context["dataflows"]]

        @task
        def mapped(number, word, **context):
            return f"{number}{word}{context['dataflows']['word']}"

        source = z_source()
        flow(Dataflow(source, 0), everything=Dataflow(source))
        by_key = keyed(Shouted(source, -1))
        classic = PythonOperator(task_id="classic", python_callable=lambda seven: seven)
        Dataflow(by_key, 7).hand_to(classic, "seven")
        bash = BashOperator(task_id="bash", bash_command="echo {{ dataflows.word }}")
        Shouted(by_key, "word").hand_to(bash, "word")
        mapped.partial(word=Dataflow(source, 0)).expand(number=[1])
        """)
    )
    whole = ["a", {"k": 1}, "C"]
    assert found["z_source"] == ["a", {"k": 1}, {"stored": "c"}]
    assert found["flow"] == ["a", whole, {"first": "a", "everything": whole}]
    assert (found["classic"], found["bash"], found["mapped[0]"]) == ("seven", "C", "1aa")


def test_a_million_changed_rows_pass_in_an_xcom_under_2_kb(run, tmp_path):
    table = tmp_path / "orders"
    append(table, -1)
    write_deltalake(table, pa.table({"id": pa.array(range(1_000_000))}), mode="append")
    done = run("""
        @task
        def find():
            return ChangeSet.between(f"{FOLDER}/orders", 0)

        @task
        def total(changes, connected):
            ids = pa.table(changes)["id"].to_pylist()
            return [len(ids), sum(ids), pa.table(connected.full()).num_rows]

        found = find()
        total(ChangeSetDataflow(found), ChangeSetDataflow(found, options={"any": "thing"}))
        """)
    assert results(done)["total"] == [1_000_000, sum(range(1_000_000)), 1_000_001]
    assert len(json.dumps(done.xcoms["find"])) < 2000


def test_an_arrow_table_passes_as_one_parquet_file_with_its_types(run, tmp_path):
    done = run("""
        import datetime, decimal
        moment = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
        ROWS = pa.table({"n": [decimal.Decimal("1.50")], "at": [moment], "s": [{"l": [1, None]}]})

        @task(multiple_outputs=True)
        def make(day):
            return {"rows": ROWS, "day": day}

        @task
        def check(rows, plain):
            return rows.equals(ROWS) and plain["rows"].equals(ROWS) and plain["day"]

        made = make("{{ dag.dag_id[:3] }}")
        check(ArrowDataflow(made, "rows", folder=FOLDER), Dataflow(made))
        """)
    assert results(done)["check"] == "dag"
    reference = done.xcoms["make"]["rows"]
    assert list(tmp_path.rglob("*.parquet")) == [tmp_path / reference["path"]]
    assert (reference["schema"], reference["rows"]) == (1, 1)


def test_bad_indexes_wrong_values_and_missing_files_are_named(run):
    done = run("""
        import shutil

        @task
        def give(value):
            return pa.table({"a": [1]}) if value == "rows" else value

        @task
        def take(value):
            pass

        def case(name, value, flow):
            return take.override(task_id=name)(flow(give.override(task_id=f"give_{name}")(value)))

        case("position", [1, 2], lambda task: Dataflow(task, 2))
        case("key", {"a": 1}, lambda task: Dataflow(task, "b"))
        case("text", "ab", lambda task: Dataflow(task, 0))
        case("type", 5, ChangeSetDataflow)
        gone = case("gone", "rows", lambda task: ArrowDataflow(task, folder=f"{FOLDER}/flows"))
        flows = [f"{FOLDER}/flows"]
        clean = PythonOperator(task_id="clean", python_callable=shutil.rmtree, op_args=flows)
        clean.dag.get_task("give_gone") >> clean >> gone
        """)
    expected = {
        "position": "task give_position has no element 2: it is a sequence of 2 elements",
        "key": "no element 'b': it is a dict with the keys ['a']",
        "text": "no element 0: it is a str",
        "give_type": "was given a int. Return a ChangeSet",
        "gone": "is gone. Clear the task give_gone",
    }
    assert {task for task, state in done.states.items() if state == "failed"} == expected.keys()
    for task, message in expected.items():
        assert message in done.errors[task][0]


def test_a_deferred_task_and_a_mapped_group_store_their_results(run):
    found = results(
        run("""
        from datetime import timedelta
        from tablewatch_airflow._airflow.compat import AIRFLOW_3, BaseOperator
        from airflow.triggers.testing import SuccessTrigger

        class Later(BaseOperator):
            def execute(self, context, resumed=False):
                if not resumed:
                    self.defer(trigger=SuccessTrigger(), method_name="done")
                return pa.table({"n": [9]})
            def done(self, context, event):
                return self.execute(context, resumed=True)

        @task
        def make(n):
            return pa.table({"n": [n]})

        @task
        def first(rows):
            return rows["n"][0].as_py()

        @task_group
        def each(n):
            first(ArrowDataflow(make(n), folder=FOLDER))

        first(ArrowDataflow(Later(task_id="later"), folder=FOLDER))
        each.expand(n=[1, 2])
        """)
    )
    assert [found[task] for task in ("first", "each.first[0]", "each.first[1]")] == [9, 1, 2]


def test_two_classes_cannot_store_one_value(run):
    with pytest.raises(AssertionError, match="would both store the same value"):
        run("""
        made = PythonOperator(task_id="made", python_callable=list)
        ChangeSetDataflow(made, 0), ArrowDataflow(made, folder=FOLDER)
        """)


def test_a_stored_arrow_reference_opens(airflow, tmp_path):
    shutil.copytree(ROOT / "tests/stored_formats/dataflows/v1", tmp_path / "v1")
    stored = json.loads((tmp_path / "v1/xcom.json").read_text())
    source = """
        from tablewatch_airflow import ArrowDataflow
        from tablewatch_airflow._airflow.compat import BaseOperator
        flow = ArrowDataflow(BaseOperator(task_id="make"), folder="elsewhere")
        result = flow.deserialize(stored, {}).to_pylist()
    """
    rows = airflow.execute(source, stored=stored | {"folder": (tmp_path / "v1").as_uri()})
    assert rows == [{"id": 1}, {"id": 2}]


def test_the_documented_dag_runs(airflow, tmp_path):
    if airflow.release < (3, 0):
        pytest.skip("the example imports from airflow.sdk")
    append(tmp_path / "orders", 1)
    append(tmp_path / "orders", 2, 3)
    [source] = snippets("docs/dataflows.md", __file__)
    airflow.add_dags(source.replace("/data/", f"{tmp_path}/"))
    assert results(airflow.test("order_totals"))["report"] == {
        "since the first load": [{"_change_type": "insert", "n": 2}]
    }
