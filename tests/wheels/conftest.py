"""A copy of the project outside the checkout, its wheels, and clean environments."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import ROOT

UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
PYTHON = os.environ.get("TABLEWATCH_WHEELS_PYTHON", sys.executable)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment with pip and uv on its PATH, and nothing of the workspace."""

    def __init__(self, folder):
        self.folder = folder
        venv = folder / "venv"
        run(UV, "venv", "--python", PYTHON, venv, cwd=folder)
        (venv / "bin/uv").symlink_to(UV)
        inherited = os.environ["PATH"].split(os.pathsep)
        path = [str(venv / "bin"), *(each for each in inherited if not each.startswith(sys.prefix))]
        pins = str(ROOT / "constraints.txt")
        self.variables = {name: os.environ[name] for name in os.environ if name != "PYTHONPATH"}
        self.variables |= {"PATH": os.pathsep.join(path), "VIRTUAL_ENV": str(venv)}
        self.variables |= {"PIP_CONSTRAINT": pins, "UV_CONSTRAINT": pins, "PIP_COMPILE": "0"}
        self.run("uv", "pip", "install", "pip")

    def run(self, *command, cwd=None):
        return run(*map(str, command), env=self.variables, cwd=cwd or self.folder)

    def shell(self, script, cwd=None):
        return self.run("bash", "-euo", "pipefail", "-c", script, cwd=cwd)

    def follow_advice(self, failing):
        """Run the command that a failing one's error ends with, and give that error."""
        error = self.shell(f"! {failing} 2>&1").strip()
        self.shell(error.rpartition(" with: ")[2])
        return error

    def installed(self):
        packages = json.loads(self.run("uv", "pip", "list", "--format=json"))
        return {each["name"].lower() for each in packages}


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A git repository with the work tree's files, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in (each for each in names.split("\0") if (ROOT / each).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def wheels(clone, tmp_path_factory):
    """Each distribution's wheel, built from its source archive, by name."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--all-packages", "--python", sys.executable, "-o", folder, cwd=clone)
    return {file.name.partition("-")[0].replace("_", "-"): file for file in folder.glob("*.whl")}
