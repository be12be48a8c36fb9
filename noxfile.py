"""`./run nox` lints, checks types and runs the tests. Other sessions are asked for by name."""

import os
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))
# These define the sessions that need an environment of their own.
from nox_sessions import airflow, dagster, dbt, spark, versions  # noqa: F401

nox.options.sessions = ["lint", "types", "tests"]
# ./run has put every package in .venv.
nox.options.default_venv_backend = "none"


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and package boundaries."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy, strictly."""
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests that need no server, Java or outside data."""
    session.run("pytest", "-q", "--numprocesses=auto", "--dist=loadfile", *session.posargs)


@nox.session
def corpus(session: nox.Session) -> None:
    """Check the reference tables in the folder that TABLEWATCH_CORPUS names."""
    if not os.environ.get("TABLEWATCH_CORPUS"):
        session.error("Set TABLEWATCH_CORPUS to a folder of tables with an expected.json.")
    session.run("pytest", "-q", "-m", "corpus", *session.posargs)


def _marked(marker: str, description: str, *options: str) -> None:
    def run(session: nox.Session) -> None:
        session.run("pytest", "-q", "-m", marker, *options, *session.posargs)

    run.__doc__ = description
    nox.session(name=marker)(run)


_marked("s3", "Test against MinIO on loopback.")
_marked("azure", "Test against Azurite on loopback.")
_marked("postgres", "Test the PostgreSQL store against a server on loopback.")
_marked("unity_catalog", "Test against Unity Catalog's server. Needs Java 17 and Maven.")
_marked("iceberg_rest", "Test against Iceberg's REST server. Needs Java 17 and Maven.")
_marked("kafka", "Test the Kafka sink against a broker on loopback.")
_marked("debezium", "Apply what Debezium's engine reads from PostgreSQL. Needs Java 17 and Maven.")
_marked("databricks", "Test the real Databricks clients against a loopback workspace.")
_marked("browser", "Test the status page in Chromium, alone and inside Airflow.")
_marked("faults", "Kill replicas and servers while writers commit.", "--capture=no")
_marked("wheels", "Build the distributions and install them in clean environments.")


@nox.session(venv_backend="uv", reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Measure beside the peers. Name benchmarks after `--` to run only those."""
    session.install("--constraint=constraints.txt", "--group=dev", "--group=bench")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def pin(session: nox.Session) -> None:
    """Move the pins in constraints.txt to the newest releases."""
    arguments = ["--universal", "--python-version=3.11", "--no-header", "--no-annotate"]
    groups = ["--group=dev", "--group=bench"]
    pins = session.run("uv", "pip", "compile", *arguments, *groups, silent=True, stderr=None)
    constraints = Path("constraints.txt")
    header = [line for line in constraints.read_text().splitlines() if line.startswith("#")]
    lines = [line for line in str(pins).splitlines() if "==" in line]
    constraints.write_text("\n".join([*header, *lines, ""]))
