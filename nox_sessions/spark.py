"""The sessions that run Spark."""

import re
from pathlib import Path

import nox

PYSPARK = "pyspark==4.1.4"
_PLUGINS = [f"plugins/{name}[changes]" for name in ("delta", "iceberg", "hudi_stub")]
_TEST_TOOLS = ["boto3", "hypothesis", "pandas", "psutil", "pytest-timeout"]
# What fits CI's time.
_CHOSEN = [
    "cdc/test_engines.py",
    "cdc/test_same_on_spark.py",
    "spark/test_change_sets.py::test_every_format_gives_the_rows_of_one_reader",
    "spark/test_change_sets.py::"
    "test_a_stream_gives_icebergs_deletes_and_stops_for_new_columns_or_a_new_table",
]


@nox.session(venv_backend="uv", reuse_venv=True)
def spark(session: nox.Session) -> None:
    """Test Spark briefly, as a reader and as the engine. Needs Java 17 and Maven."""
    _run(session, [f"tests/{each}" for each in _CHOSEN])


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
