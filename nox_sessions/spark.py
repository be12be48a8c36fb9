"""The session that runs Spark."""

from pathlib import Path

import nox

PYSPARK = "pyspark==4.1.4"
_PACKAGES = ["core", "plugins/delta[changes]", "plugins/iceberg[changes]", "cdc"]
_TEST_TOOLS = ["boto3", "hypothesis", "pandas", "psutil", "pytest-timeout"]


@nox.session(venv_backend="uv", reuse_venv=True)
def spark(session: nox.Session) -> None:
    """Test with Spark as the writer and as the engine. Needs Java 17 and Maven."""
    session.install(
        "--constraint=constraints.txt",
        *(f"--editable=./{package}" for package in _PACKAGES),
        *_TEST_TOOLS,
        "pyiceberg[pyiceberg-core,sql-sqlite]",
        PYSPARK,
    )
    # Other test files import packages that this environment lacks.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.spark" in path.read_text()]
    session.run("pytest", "-q", "-m", "spark", *map(str, sorted(files)), *session.posargs)
