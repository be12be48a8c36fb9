"""The session that runs the Dagster recipe."""

import nox

DAGSTER = "dagster==1.13.35"


@nox.session(venv_backend="uv", reuse_venv=True)
def dagster(session: nox.Session) -> None:
    """Test the sensor in examples/dagster, with Dagster's own daemon."""
    session.install(
        "--constraint=constraints.txt",
        "--editable=./core",
        "--editable=./plugins/delta",
        "pyarrow",
        "pytest-timeout",
        DAGSTER,
    )
    telemetry_off = {"DAGSTER_DISABLE_TELEMETRY": "1"}
    session.run("pytest", "-q", "examples/dagster", *session.posargs, env=telemetry_off)
