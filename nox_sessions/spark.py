"""The session that runs Spark."""

import re
from pathlib import Path

import nox

PYSPARK = "pyspark==4.1.4"
_PLUGINS = [f"plugins/{name}[changes]" for name in ("delta", "iceberg", "hudi_stub")]
_TEST_TOOLS = ["boto3", "hypothesis", "pandas", "psutil", "pytest-timeout"]


@nox.session(venv_backend="uv", reuse_venv=True)
def spark(session: nox.Session) -> None:
    """Test with Spark as the writer, the reader and the engine. Needs Java 17 and Maven."""
    session.install(
        "--constraint=constraints.txt",
        *(f"--editable=./{package}" for package in ["core", "cdc", *_PLUGINS]),
        *_TEST_TOOLS,
        "pyiceberg[pyiceberg-core,sql-sqlite]",
        PYSPARK,
    )
    # Other test files import packages that this environment lacks.
    files = sorted(Path("tests").rglob("test_*.py"))
    tests = [str(each) for each in files if re.search("mark.spark|@both_engines", each.read_text())]
    session.run("pytest", "-q", "-m", "spark", *tests, *session.posargs)
