"""The sessions that run Spark."""

import re
from pathlib import Path

import nox

PYSPARK = "pyspark==4.1.4"
_PLUGINS = [f"plugins/{name}[changes]" for name in ("delta", "iceberg", "hudi_stub")]
_TEST_TOOLS = ["boto3", "hypothesis", "pandas", "psutil", "pytest-timeout"]
_CHOSEN = ["tests/spark"]


@nox.session(venv_backend="uv", reuse_venv=True)
def spark(session: nox.Session) -> None:
    """Test with Spark as the writer, the reader and the engine. Needs Java 17 and Maven."""
    _run(session, _CHOSEN)


@nox.session(venv_backend="uv", reuse_venv=True, default=False)
def spark_all(session: nox.Session) -> None:
    """Every test that needs Spark, which takes too long for CI."""
    # Other test files import packages that this environment lacks.
    tests = sorted(Path("tests").rglob("test_*.py"))
    _run(session, [str(p) for p in tests if re.search("mark.spark|@both_engines", p.read_text())])


def _run(session: nox.Session, tests: list[str]) -> None:
    session.install(
        "--constraint=constraints.txt",
        *(f"--editable=./{package}" for package in ["core", "cdc", *_PLUGINS]),
        *_TEST_TOOLS,
        "pyiceberg[pyiceberg-core,sql-sqlite]",
        PYSPARK,
    )
    session.run("pytest", "-q", "-m", "spark", *tests, *session.posargs)
