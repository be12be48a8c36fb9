"""Sessions that run Airflow."""

import sys
from pathlib import Path

import nox

_TESTS = "tests/airflow_integration"
# An old Airflow breaks with today's dependencies, so each gets those of its own day.
_OLDER = {"apache-airflow==2.11.0": "2025-05-25", "apache-airflow==3.1.8": "2026-03-20"}
# Core needs a later obstore than there was in Airflow 2.11's day.
_OBSTORE_DAY = "2026-03-20"


@nox.session(venv_backend="none")
def airflow_stack(session: nox.Session) -> None:
    """Test watchers under Airflow's scheduler, triggerer, DAG processor and API server."""
    session.run("pytest", "-q", "-m", "airflow_stack", f"{_TESTS}/test_stack.py", *session.posargs)


@nox.session(venv_backend="none")
def airflow_versions(session: nox.Session) -> None:
    """Test the tasks on Airflow 2.11 and 3.1, and kill a triggerer of 3.1."""
    files = [f"{_TESTS}/test_{name}.py" for name in ("operator", "sensor", "consumer")]
    for requirement, day in _OLDER.items():
        # The tests stay in this environment, and start Airflow from the other.
        env = {"TABLEWATCH_AIRFLOW_PYTHON": _install(session, requirement, day)}
        session.run("pytest", "-q", *files, *session.posargs, env=env)
    crash_test = ["-m", "airflow_versions", f"{_TESTS}/test_stack.py"]
    session.run("pytest", "-q", *crash_test, *session.posargs, env=env)


def _install(session: nox.Session, requirement: str, day: str) -> str:
    folder = Path(".tools", requirement.replace("==", "-")).resolve()
    session.run("uv", "venv", "--quiet", "--allow-existing", f"--python={sys.executable}", folder)
    install = ["uv", "pip", "install", "--quiet", f"--python={folder}"]
    days = [f"--exclude-newer={day}", f"--exclude-newer-package=obstore={_OBSTORE_DAY}"]
    session.run(*install, *days, requirement, "--editable=core", "--editable=airflow_integration")
    # Watching does not need deltalake.
    session.run(*install, "--no-deps", "--editable=plugins/delta")
    return str(folder / "bin" / "python")
