"""The session that runs the dbt recipe."""

from pathlib import Path

import nox

# Later releases of dbt-core download a program while they are being installed.
DBT = ["dbt-core==1.11.16", "dbt-duckdb==1.12.0"]
# dbt needs older releases of some other libraries than those that are pinned.
_PINNED = ["deltalake", "duckdb", "obstore", "pyarrow", "pyroaring", "pytest", "pytest-timeout"]


@nox.session(venv_backend="uv", reuse_venv=True)
def dbt(session: nox.Session) -> None:
    """Test the recipe in examples/dbt, with dbt and DuckDB."""
    lines = Path("constraints.txt").read_text().splitlines()
    pins = [line for line in lines if line.partition("==")[0] in _PINNED]
    session.install("--editable=./core", "--editable=./plugins/delta[changes]", *pins, *DBT)
    session.run("pytest", "-q", "examples/dbt", *session.posargs, env={"DO_NOT_TRACK": "1"})
