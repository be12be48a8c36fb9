"""The process in which tests.support.airflow runs Airflow: one JSON call a line, on any release."""

import json
import os
import sys
import traceback
from datetime import UTC, datetime
from unittest import mock

dags = {}
errors = {}
original_environment = {}


def start():
    import airflow
    from airflow.utils import db

    db.initdb()
    original_environment.update(os.environ)
    return [int(part) for part in airflow.__version__.split(".")[:2]]


def is_airflow_2():
    import airflow

    return airflow.__version__.startswith("2.")


def parse(path):
    try:
        from airflow.dag_processing.dagbag import DagBag
    except ImportError:
        from airflow.models.dagbag import DagBag

    bag = DagBag(path)
    assert not bag.import_errors, "\n".join(bag.import_errors.values())
    if is_airflow_2():
        bag.sync_to_db()
    for dag in bag.dags.values():
        for task in dag.tasks:
            for name in ("on_failure_callback", "on_retry_callback"):
                setattr(task, name, [*(getattr(task, name) or []), note_error])
    dags.update(bag.dags)
    return sorted(bag.dags)


def note_error(context):
    error = context.get("exception")
    errors.setdefault(label(context["ti"]), []).append(f"{type(error).__name__}: {error}")


def label(row):
    return row.task_id if row.map_index in (-1, None) else f"{row.task_id}[{row.map_index}]"


def test(dag_id, date, conf):
    errors.clear()
    name = "execution_date" if is_airflow_2() else "logical_date"
    when = {name: datetime.fromisoformat(date)} if date else {}
    return outcome(dag_id, dags[dag_id].test(run_conf=conf, **when))


def clear(dag_id, run_id, tasks):
    from airflow.models.dagrun import DagRun
    from airflow.models.taskinstance import clear_task_instances
    from airflow.utils.session import create_session

    with create_session() as session:
        [run] = DagRun.find(dag_id=dag_id, run_id=run_id, session=session)
        chosen = [ti for ti in run.get_task_instances(session=session) if ti.task_id in tasks]
        clear_task_instances(chosen, session)

    def resume(*, dag, session, **_):
        # As the scheduler starts a queued run.
        session.expire_all()
        [run] = DagRun.find(dag_id=dag_id, run_id=run_id, session=session)
        run.state, run.start_date, run.dag = "running", datetime.now(UTC), dag
        session.commit()
        return run

    errors.clear()
    maker = "dag._get_or_create_dagrun" if is_airflow_2() else "dagrun.get_or_create_dagrun"
    with mock.patch(f"airflow.models.{maker}", resume):
        return outcome(dag_id, dags[dag_id].test())


def outcome(dag_id, run):
    where = "where dag_id = :dag_id and run_id = :run_id"
    ids = {"dag_id": dag_id, "run_id": run.run_id}
    tasks = query(f"select task_id, map_index, state from task_instance {where}", **ids)
    xcoms = {}
    for row in query(f"select task_id, map_index, key, value from xcom {where}", **ids):
        value = json.loads(row.value) if isinstance(row.value, str | bytes) else row.value
        xcoms.setdefault(label(row), {})[row.key] = value
    return {
        "run_id": run.run_id,
        "state": query(f"select state from dag_run {where}", **ids)[0].state,
        "states": {label(row): row.state for row in tasks},
        "errors": errors,
        "xcoms": xcoms,
    }


def events(uri):
    asset = "dataset" if is_airflow_2() else "asset"
    rows = query(
        f"select e.extra from {asset}_event e join {asset} a on a.id = e.{asset}_id "
        "where a.uri = :uri order by e.id",
        uri=uri,
    )
    return [json.loads(row.extra) for row in rows]


def query(sql, **values):
    from airflow.utils.session import create_session
    from sqlalchemy import text

    with create_session() as session:
        result = session.execute(text(sql), values)
        return result.all() if result.returns_rows else None


def setenv(variables):
    os.environ.update(variables)


def execute(source, names):
    names |= {"dags": dags, "query": query}
    exec(source, names)
    return names.get("result")


def reset():
    dags.clear()
    os.environ.clear()
    os.environ.update(original_environment)


def main():
    # Airflow logs to standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        call, arguments = json.loads(line)
        try:
            answer = json.dumps({"result": globals()[call](**arguments)})
        except Exception:
            answer = json.dumps({"error": traceback.format_exc()})
        sys.stdout.flush()
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
