"""Airflow's API server, DAG processor, scheduler and triggerer, on loopback."""

import json
import secrets
import sqlite3
import subprocess
import textwrap
from contextlib import closing, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from tests.support.airflow import environment, python
from tests.support.servers import free_port, wait_until

# The two log servers would listen on every interface.
_COMMANDS = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}
DEADLINE = 240


class Stack:
    def __init__(self, home, dags, **settings):
        self.home = home
        (home / "dags").mkdir(parents=True)
        (home / "dags" / "dags.py").write_text(textwrap.dedent(dags))
        port = free_port()
        self._url = f"http://127.0.0.1:{port}"
        self._processes = {}
        self._children = set()
        self._environment = environment(home) | {
            "AIRFLOW__API__BASE_URL": self._url,
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__WORKERS": "1",
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self._url}/execution/",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
            # Airflow 3.0 starts a watcher only at the second parse.
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "15",
            "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "2",
            "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "10",
            # On a busy machine, the default of five seconds fails tasks as they start.
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
            **settings,
        }

    def __enter__(self):
        try:
            assert self._run("db", "migrate").wait() == 0, self.log("db")
            for name in _COMMANDS:
                self.start(name)
                if name == "api-server":
                    # Before it answers, a task would fail; nothing else needs it to start.
                    self.wait(self._healthy, "the API server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for name in list(self._processes):
            self._note_children(name)
        for process in self._processes.values():
            process.kill()
            process.wait()
        for child in self._children:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def start(self, name):
        self._processes[name] = self._run(name, *_COMMANDS[name])

    def wait_for_exit(self, name):
        self._note_children(name)
        self.wait(lambda: self._processes[name].poll() is not None, f"the {name} to exit")

    def wait(self, condition, what):
        try:
            return wait_until(condition, what, DEADLINE)
        except AssertionError:
            for name in _COMMANDS:
                print(f"--- {name}\n{self.log(name)[-5000:]}")
            raise

    def log(self, name):
        path = self.home / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def events(self, name):
        """An asset's stored events, of either route, oldest first."""
        rows = self.query(
            "select e.extra from asset_event e join asset a on a.id = e.asset_id "
            "where a.name = ? order by e.id",
            name,
        )
        return [extra.get("payload", extra) for extra in (json.loads(text) for (text,) in rows)]

    def runs(self, dag_id):
        rows = self.query("select state from dag_run where dag_id = ? order by id", dag_id)
        return [state for (state,) in rows]

    def clear(self, dag_id, *task_ids, run=-1):
        """Clear tasks of a run, by default the newest, as the web interface does."""
        runs = self.query("select run_id from dag_run where dag_id = ? order by id", dag_id)
        body = {"dag_run_id": runs[run][0], "task_ids": task_ids, "only_failed": False}
        self._call("POST", f"dags/{dag_id}/clearTaskInstances", **body, dry_run=False)

    def trigger(self, dag_id, **conf):
        self._call("POST", f"dags/{dag_id}/dagRuns", logical_date=None, conf=conf)

    def pause(self, dag_id, paused=True):
        self._call("PATCH", f"dags/{dag_id}", is_paused=paused)

    def health(self, table):
        """The record of a table's one watch."""
        rows = self.query("select val from variable where key like 'tablewatch.health.%'")
        records = (json.loads(text) for (text,) in rows)
        return next((w for r in records if r["table"] == table for w in r["watches"].values()), {})

    def checkpoint(self, table):
        """A watcher's stored checkpoint, from wherever this release keeps it."""
        has_store = self.query("select 1 from sqlite_master where name = 'asset_state_store'")
        source = "value from asset_state_store" if has_store else "val from variable"
        for (text,) in self.query(f"select {source} where key like 'tablewatch.watcher.%'"):
            if (checkpoint := json.loads(text))["table"] == table:
                return checkpoint
        return None

    def _call(self, method, path, **body):
        with urlopen(f"{self._url}/auth/token", timeout=DEADLINE) as reply:
            token = json.load(reply)["access_token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        url, data = f"{self._url}/api/v2/{path}", json.dumps(body).encode()
        urlopen(Request(url, data, headers, method=method), timeout=DEADLINE).close()

    def _run(self, *arguments):
        with open(self.home / f"{arguments[0]}.log", "a") as log:
            return subprocess.Popen(
                [Path(python()).with_name("airflow"), *arguments],
                # With no key, Variables are stored in the clear, where `checkpoint` reads them.
                env=self._environment | {"AIRFLOW__CORE__FERNET_KEY": ""},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _note_children(self, name):
        if self._processes[name].poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(self._processes[name].pid)
                self._children.update(parent.children(recursive=True))

    def _healthy(self):
        with suppress(OSError), urlopen(f"{self._url}/api/v2/monitor/health", timeout=30):
            return True
        return False
