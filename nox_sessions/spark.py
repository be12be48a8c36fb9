"""The sessions that run Spark."""

import re
from pathlib import Path

import nox

PYSPARK = "pyspark==4.1.4"
_PLUGINS = [f"plugins/{name}[changes]" for name in ("delta", "iceberg", "hudi_stub")]
_TEST_TOOLS = ["boto3", "hypothesis", "pandas", "psutil", "pytest-timeout"]
# What fits CI's time. The tests with executor processes come last, since they replace the session.
_CHOSEN = {
    "cdc/test_same_on_spark.py": [""],
    "cdc/test_engines.py": [""],
    "cdc/test_spark_engine.py": [
        "::test_every_key_matches_sparks_own_results[scd2-delta]",
        "::test_the_driver_reads_a_table_whose_credentials_cannot_travel",
    ],
    "spark/test_delta_writer.py": ["::test_writes_fire_and_maintenance_does_not[feed]"],
    "spark/test_iceberg_writer.py": [
        "::test_writes_fire_and_maintenance_does_not[3-merge-on-read-file]",
        "::test_every_type_is_read_as_spark_reads_it",
    ],
    "targets/test_spark.py": ["::test_spark_reads_and_prunes_partitions_with_deleted_rows"],
    "spark/test_change_sets.py": [""],
}


@nox.session(venv_backend="uv", reuse_venv=True)
def spark(session: nox.Session) -> None:
    """Test with Spark as the writer, the reader and the engine. Needs Java 17 and Maven."""
    _run(session, [f"tests/{file}{test}" for file, tests in _CHOSEN.items() for test in tests])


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
