"""Sessions that run Airflow."""

import sys
from pathlib import Path

import nox

_TESTS = "tests/airflow_integration"
_ON_AIRFLOW_2 = [
    "apply",
    "confirmation",
    "consumer",
    "dataflows",
    "freshness",
    "operator",
    "package",
    "partitions",
    "reprocessing",
    "sensor",
]
_PACKAGES = ["core[changes]", "plugins/delta[changes]", "airflow_integration", "cdc"]
# Airflow does not use these, and tablewatch needs later ones than there were in its day.
_PINNED = ["arro3-core", "deltalake", "duckdb", "obstore", "pyarrow", "pyroaring"]


@nox.session(venv_backend="none")
def airflow_stack(session: nox.Session) -> None:
    """Test watchers under Airflow's scheduler, triggerer, DAG processor and API server."""
    session.run("pytest", "-q", "-m", "airflow_stack", f"{_TESTS}/test_stack.py", *session.posargs)


@nox.session(venv_backend="none")
def airflow_versions(session: nox.Session) -> None:
    """Test the install command, the tasks on Airflow 2.11, and the servers of 3.1."""
    session.run("pytest", "-q", "-m", "airflow_versions", f"{_TESTS}/test_install.py")
    files = [f"{_TESTS}/test_{name}.py" for name in _ON_AIRFLOW_2]
    _test_on(session, "2.11.0", "2025-05-25", *files)
    _test_on(session, "3.1.8", "2026-03-20", "-m", "airflow_versions", f"{_TESTS}/test_stack.py")


def _test_on(session: nox.Session, release: str, day: str, *tests: str) -> None:
    """An old Airflow breaks with today's dependencies, so it gets those of its own day."""
    folder = Path(".tools", f"airflow-{release}").resolve()
    session.run("uv", "venv", "--quiet", "--allow-existing", f"--python={sys.executable}", folder)
    lines = Path("constraints.txt").read_text().splitlines()
    session.run(
        *("uv", "pip", "install", "--quiet", f"--python={folder}", f"--exclude-newer={day}"),
        *(f"--exclude-newer-package={name}=false" for name in _PINNED),
        *(line for line in lines if line.partition("==")[0] in _PINNED),
        *(f"--editable=./{package}" for package in _PACKAGES),
        f"apache-airflow=={release}",
    )
    # The tests stay in this environment, and start Airflow from the other.
    python = {"TABLEWATCH_AIRFLOW_PYTHON": str(folder / "bin" / "python")}
    session.run("pytest", "-q", *tests, *session.posargs, env=python)
