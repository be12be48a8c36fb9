"""What the page finds in Airflow's database, with no server running."""

import uuid

from tests.support import delta
from tests.support.airflow import airflow  # noqa: F401
from tests.support.web import words

PAGE = """
    from tablewatch.web import status_page
    from tablewatch_airflow._web.watches import list_watches

    result = status_page(asked, list_watches)[2].decode()
"""
SET = """
    from airflow.models.variable import Variable

    Variable.set(key, text) if text else Variable.delete(key)
    result = None
"""


def test_a_producer_is_shown_with_its_event_and_then_its_failure(airflow, tmp_path):  # noqa: F811
    table = tmp_path / "orders"
    delta.append(table)
    [dag_id] = airflow.add_dags(f"""
        from airflow.sdk import DAG
        from tablewatch_airflow import TableVersionProducerOperator

        with DAG("dag_{uuid.uuid4().hex}"):
            TableVersionProducerOperator(task_id="publish", table={str(table)!r}, summary=True)
    """)
    airflow.test(dag_id)
    delta.append(table, 2, 3)
    airflow.test(dag_id)
    delta.append(table, 4)
    text = words(airflow.execute(PAGE, asked=f"table={table.as_uri()}"))
    assert f"{dag_id}.publish at version 1, 1 commit behind" in text
    assert "Version 0 → 1 Net rows +2" in text

    table.rename(tmp_path / "moved")
    airflow.test(dag_id)
    text = words(airflow.execute(PAGE, asked=f"q={dag_id}&only=failing"))
    assert "Check the path" in text
    assert "file://" not in text


def test_silent_and_unreadable_records_need_attention(airflow):  # noqa: F811
    silent = '{"route": "watcher", "interval": 60, "updated": "2026-03-01T00:00:00Z"}'
    records = {
        "tablewatch.health.a": f'{{"schema":1, "table": "s3://x/a", "watches": {{"n": {silent}}}}}',
        "tablewatch.health.b": '{"schema": 99}',
    }
    for key, text in records.items():
        airflow.execute(SET, key=key, text=text)
    try:
        assert "late a s3://x/ n" in words(airflow.execute(PAGE, asked="q=s3://x/"))
        assert "corrupt tablewatch.health.b" in words(airflow.execute(PAGE, asked="only=corrupt"))
    finally:
        for key in records:
            airflow.execute(SET, key=key, text=None)
