"""The session that runs Spark."""

import re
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
    tests = Path("tests").rglob("test_*.py")
    files = [path for path in tests if re.search("mark.spark|@both_engines", path.read_text())]
    session.run("pytest", "-q", "-m", "spark", *map(str, sorted(files)), *session.posargs)
