"""Sessions for the two ends of what the packages say that they run on."""

import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path

import nox

# Airflow's lowest release has a session of its own. Spark's is not run.
_PACKAGES = ["core", "plugins/delta", "plugins/iceberg", "plugins/hudi_stub", "cdc"]
_LEFT_OUT_EXTRAS = ["spark"]
_NOT_TEST_TOOLS = ("apache-airflow", "import-linter", "mypy", "nox", "ruff", "tablewatch")
_LEFT_OUT_TESTS = [
    "airflow_integration",
    "docs",
    "public_surface",
    "stored_formats/airflow",
    "stores/test_replicas.py",
    "test_boundaries.py",
    "web/test_airflow_watches.py",
    # Slow, and about this project's own logic. The others make the same calls to the libraries.
    "cdc/test_exactly_once.py",
    "cdc/test_order.py",
    "cdc/test_rules.py",
    "changes/test_delta_histories.py",
    "fleet/test_on_call.py",
    "iceberg_changes/test_random_histories.py",
    "kit",
    "sinks/test_retries.py",
]
# Only these reach the clients of object stores, Databricks, PostgreSQL and Kafka.
_WITH_SERVERS = ["s3", "databricks", "postgres", "kafka"]


@nox.session(venv_backend="uv", reuse_venv=True)
def lowest(session: nox.Session) -> None:
    """Run the tests with each declared dependency at its lower bound."""
    workspace = tomllib.loads(Path("pyproject.toml").read_text())
    tools = [
        each
        for each in workspace["dependency-groups"]["dev"]
        if not each.startswith(_NOT_TEST_TOOLS)
    ]
    wanted, resolved = (Path(session.create_tmp(), name) for name in ("wanted.in", "resolved.txt"))
    editable = [f"--editable=./{package}" for package in _PACKAGES]
    wanted.write_text("\n".join([*editable, *tools, *_lower_bounds()]))
    # uv keeps the pins that it finds in its output, as far as the bounds allow.
    shutil.copy("constraints.txt", resolved)
    session.run("uv", "pip", "compile", "--quiet", f"--output-file={resolved}", str(wanted))
    session.run("uv", "pip", "sync", "--quiet", "--compile-bytecode", str(resolved))

    lines = workspace["tool"]["pytest"]["ini_options"]["markers"]
    markers = [line.partition(":")[0] for line in lines if "(named session)" in line]
    others = " or ".join(each for each in markers if each not in _WITH_SERVERS)
    session.run(
        *("pytest", "-q", "-m", f"not ({others})"),
        *(f"--ignore=tests/{each}" for each in _LEFT_OUT_TESTS),
        *session.posargs,
        # Otherwise an old boto3 stalls for 30 s after it has uploaded an empty file to MinIO.
        env={"BOTO_EXPERIMENTAL__NO_EMPTY_CONTINUE": "true"},
    )


def _lower_bounds() -> Iterator[str]:
    for package in _PACKAGES:
        project = tomllib.loads(Path(package, "pyproject.toml").read_text())["project"]
        extras = project.get("optional-dependencies", {})
        lists = [extras[name] for name in extras if name not in _LEFT_OUT_EXTRAS]
        for line in (line for each in (project["dependencies"], *lists) for line in each):
            if not line.startswith("tablewatch"):
                assert ">=" in line, f"{line} has no lower bound"
                yield line.replace(">=", "==")


@nox.session(venv_backend="none")
def newest_python(session: nox.Session) -> None:
    """Run the README's commands on the newest Python in conda-forge. Needs micromamba."""
    prefix = Path(".tools", "python").resolve()
    session.run(
        *("micromamba", "create", "--quiet", "--yes", f"--prefix={prefix}"),
        *("--override-channels", "--channel=conda-forge", "python"),
    )
    python = {"TABLEWATCH_WHEELS_PYTHON": str(prefix / "bin" / "python")}
    tests = ["-m", "wheels", "tests/wheels/test_readme.py"]
    session.run("pytest", "-q", *tests, *session.posargs, env=python)
