"""The session that runs dbt: the recipe, and moving in from its snapshots."""

from pathlib import Path

import nox

# Later releases of dbt-core download a program while they are being installed.
DBT = ["dbt-core==1.11.16", "dbt-duckdb==1.12.0"]
# dbt needs older releases of some other libraries than those that are pinned.
_PINNED = ["deltalake", "duckdb", "obstore", "pyarrow", "pyroaring", "pytest", "pytest-timeout"]
_PINNED += ["sqlglot"]


@nox.session(venv_backend="uv", reuse_venv=True)
def dbt(session: nox.Session) -> None:
    """Test the recipe in examples/dbt, and seeds from real snapshots, with dbt and DuckDB."""
    lines = Path("constraints.txt").read_text().splitlines()
    pins = [line for line in lines if line.partition("==")[0] in _PINNED]
    ours = [f"--editable=./{each}" for each in ("core", "cdc", "plugins/delta[changes]")]
    session.install(*ours, *pins, *DBT)
    session.run("pytest", "-q", "examples/dbt", *session.posargs, env={"DO_NOT_TRACK": "1"})
