"""The page inside Airflow's real servers, in Chromium, behind a real login."""

import json
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest

from tests.airflow_integration.stack import Stack
from tests.support import delta
from tests.support.web import fetch

pytestmark = pytest.mark.browser

DAGS = """
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, AssetAll
from tablewatch_airflow import table_asset, watched_asset

lake = Path({lake!r})
orders = watched_asset(lake / "orders", name="orders", poll_interval=0.5, summary=True)
broken = watched_asset("s3://lake/payments", name="payments", conn_id="lake")
with DAG("keeps_watchers", schedule=AssetAll(orders, broken, table_asset(lake / "never"))):
    EmptyOperator(task_id="nothing")
"""


class Servers(Stack):
    """No DAG has to run, so there is no scheduler. The test starts the triggerer."""

    def start(self, name, now=False):
        if now or name in ("api-server", "dag-processor"):
            super().start(name)

    @property
    def url(self):
        return self._url


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    for name in ("orders", "private"):
        delta.append(lake / name)
    return lake


@pytest.fixture(scope="module")
def stack(tmp_path_factory, lake):
    home = tmp_path_factory.mktemp("airflow")
    (home / "passwords.json").write_text(json.dumps({"vera": "viewing"}))
    with Servers(
        home,
        DAGS.format(lake=str(lake)),
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS="False",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS="vera:viewer",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE=str(home / "passwords.json"),
        AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL="300",
    ) as stack:
        yield stack


def test_without_a_login_no_table_is_shown(stack, lake):
    for query in ("", urlencode({"table": (lake / "orders").as_uri()})):
        status, body = fetch(f"{stack.url}/tablewatch/?{query}")
        assert (status, "tablewatch" in body) == (200, False)  # The login form.
    assert fetch(f"{stack.url}/tablewatch/", Authorization="Bearer none")[0] == 403


def test_a_viewer_logs_in_and_follows_the_watches(stack, lake, tab):
    page, url = tab.page, f"{stack.url}/tablewatch/"

    def wait_for(text):
        def is_shown():
            page.reload()
            return text in " ".join(page.locator("main").inner_text().split()) or time.sleep(1)

        stack.wait(is_shown, f"the page to say {text!r}")

    page.goto(url)
    page.locator("input[name=username]").fill("vera")
    page.locator("input[name=password]").fill("viewing")
    page.locator("button[type=submit]").click()
    page.wait_for_url(url)

    wait_for("unwatched 2")
    stack.start("triggerer", now=True)
    wait_for("failing 1 ok 1")
    assert "connection 'lake' is not defined" in page.locator("tbody tr").first.inner_text()

    stack.wait(lambda: stack.events("orders"), "the enrollment")
    delta.append(lake / "orders", 2, 3)
    page.get_by_role("link", name="orders").click()
    page.wait_for_url("**?table=**")
    wait_for("0 → 1 Net rows +2")
    wait_for("at version 1, the newest")
    assert page.locator(".lane.data .commit").count() == 2

    # The API server finds a connection in the database. This one's type ends the read there.
    with closing(sqlite3.connect(stack.home / "airflow.db", timeout=60)) as database, database:
        columns = "conn_id, conn_type, is_encrypted, is_extra_encrypted"
        database.execute(f"insert into connection ({columns}) values ('lake', 'ftp', 0, 0)")
    page.goto(f"{url}?table=s3://lake/payments")
    wait_for("Its commits cannot be drawn: the connection 'lake' is of type ftp")
    assert page.goto(f"{url}?table={(lake / 'private').as_uri()}").status == 404

    page.goto(stack.url)
    page.get_by_role("button", name="Browse").click()
    page.get_by_role("menuitem", name="Tables").click()
    frame = page.frame_locator("iframe[title=Tables]")
    frame.get_by_role("link", name="orders").click()
    frame.get_by_text("at version 1, the newest").wait_for()
