"""Runs DAG files with `dag.test()` on a real, migrated metadata database.

Airflow is configured as it is imported, and is slow to start. So it runs in one child process for
the whole test run, and the tests themselves need not import it:

    from tests.support.airflow import airflow  # noqa: F401

    def test_something(airflow, tmp_path):
        airflow.add_dags(source)         # a DAG file's text; an import error fails the test
        run = airflow.test("dag_id")     # run.states, run.errors, run.xcoms, by task id
        airflow.events(uri)              # the extras of an asset's events, oldest first

Tests share the database, so each needs its own DAG ids and assets.
"""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.servers import TOOLS

ROOT = Path(__file__).parents[2]
# A worker's own identity, of which a connection must use no part.
STRANGER = {
    "AWS_ACCESS_KEY_ID": "stranger",
    "AWS_SECRET_ACCESS_KEY": "strangers-secret",
    "AWS_SESSION_TOKEN": "strangers-token",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def python():
    """The interpreter that has Airflow: this one, unless a nox session names another."""
    return os.environ.get("TABLEWATCH_AIRFLOW_PYTHON", sys.executable)


def environment(home):
    inherited = {name: value for name, value in os.environ.items() if "AIRFLOW" not in name}
    # Compiling Airflow anew would double the time that each of its processes takes to start.
    if inherited.pop("PYTHONDONTWRITEBYTECODE", None):
        inherited["PYTHONPYCACHEPREFIX"] = str(TOOLS / "bytecode")
    return inherited | {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
        "AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE": "False",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__OPENLINEAGE__DISABLED": "True",
        "PATH": f"{Path(python()).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }


class Airflow:
    """The child process. tests/support/airflow_child.py is its other end."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="airflow-"))
        self.dags = self.home / "dags"
        self.dags.mkdir()
        self.log = self.home / "child.log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [python(), "-m", "tests.support.airflow_child"],
                env=environment(self.home),
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        #: Such as (3, 3).
        self.release = tuple(self._ask("start"))

    def add_dags(self, source):
        """Save and parse a DAG file, and give the ids of its DAGs."""
        path = self.dags / f"dags_{uuid.uuid4().hex}.py"
        path.write_text(textwrap.dedent(source))
        return self._ask("parse", path=str(path))

    def test(self, dag_id, date=None, **conf):
        """Call `dag.test()`. A mapped task is named `task_id[index]` in the answer.

        `states`: each task's state. `errors`: "Type: message" of each failed try, in a list.
        `xcoms`: each task's XComs by key, as they are stored. `state`, `run_id`: the run's.
        """
        return SimpleNamespace(**self._ask("test", dag_id=dag_id, date=date, conf=conf))

    def clear(self, dag_id, run_id, task_ids):
        """Clear tasks of a run with Airflow's own function, and run them as `test` does."""
        return SimpleNamespace(**self._ask("clear", dag_id=dag_id, run_id=run_id, tasks=task_ids))

    def events(self, uri):
        return self._ask("events", uri=uri)

    def setenv(self, **variables):
        """Set variables, such as AIRFLOW_CONN_<ID>, until the test ends. A dict becomes JSON."""
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in variables.items()}
        self._ask("setenv", variables=texts)

    def execute(self, source, **names):
        """Run Python beside Airflow, given JSON `names`, and give what it sets `result` to."""
        return self._ask("execute", source=textwrap.dedent(source), names=names)

    def reset(self):
        # `dag.test()` parses the whole folder each time.
        for path in self.dags.glob("*.py"):
            path.unlink()
        self._ask("reset")

    def close(self):
        self._process.kill()
        self._process.communicate()
        shutil.rmtree(self.home, ignore_errors=True)

    def _ask(self, call, **arguments):
        start = self.log.stat().st_size
        print(json.dumps([call, arguments]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        # pytest shows this if the test fails.
        print(self.log.read_bytes()[start:][-8000:].decode(errors="replace"))
        assert line, "Airflow's process has ended"
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["result"]


@functools.cache
def _started():
    # A session fixture would start once for each module that imports it.
    process = Airflow()
    atexit.register(process.close)
    return process


@pytest.fixture
def airflow():
    process = _started()
    yield process
    process.reset()
