"""The manual's install command, in an environment that has only Airflow."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from uv import find_uv_bin

from tests.support.airflow import environment
from tests.support.docs import ROOT, snippets

pytestmark = pytest.mark.airflow_versions


def test_the_command_leaves_airflow_as_it_is_and_the_example_imports(tmp_path):
    folder, release = tmp_path / "environment", version("apache-airflow")
    variables = environment(tmp_path) | {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "UV_PYTHON": str(folder / "bin" / "python"),
        "PYTHONPATH": "",
    }

    def run(*command):
        return subprocess.check_output(command, env=variables, cwd=ROOT, text=True)

    uv = find_uv_bin()
    run(uv, "venv", "--quiet", f"--python={sys.executable}", folder)
    run(uv, "pip", "install", "--quiet", "-c", "constraints.txt", f"apache-airflow=={release}")
    [command] = snippets("docs/airflow.md", __file__)
    # uv takes pip's arguments, and is many times quicker.
    run("sh", "-ec", f'pip() {{ "$0" pip "$@"; }}\n{command}', uv)

    assert run("airflow", "version").strip() == release
    run("python", "examples/airflow/medallion.py")
