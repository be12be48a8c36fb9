"""Advice to install something is a command that works. tests/wheels runs those commands."""

import ast
import json
import re
import shlex
import tomllib
from importlib import metadata

import pytest

from tablewatch import TablewatchError
from tablewatch._install import FOLDERS
from tablewatch.plugin import install_advice
from tests.support.docs import ROOT

PROJECTS = {
    name: tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    for name, folder in FOLDERS.items()
}
SOURCES = [file for folder in FOLDERS.values() for file in (ROOT / folder / "src").rglob("*.py")]
ADVICE = re.compile(r"\b(re)?install\b|\btablewatch[\w-]*\[", re.IGNORECASE)


def arguments(*requirements):
    # An error hides what looks like a password, which must not spoil the command.
    advice = TablewatchError("", install_advice(*requirements)).advice
    words = shlex.split(advice.rpartition(" with: ")[2])
    return words[words.index("--python") + 2 if "--python" in words else 4 :]


def test_the_folders_are_those_of_the_workspace():
    assert all(project["name"] == name for name, project in PROJECTS.items())
    assert len(FOLDERS) == len([*ROOT.glob("*/src"), *ROOT.glob("plugins/*/src")])


def test_no_package_words_the_advice_itself_or_names_an_extra_that_is_not_there():
    strays = []
    for file in (each for each in SOURCES if each.name not in ("_install.py", "packages.py")):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        calls = [each for each in nodes if isinstance(each, ast.Call)]
        calls = [each for each in calls if ast.unparse(each.func).endswith("install_advice")]
        given = {node for call in calls for node in ast.walk(call)}
        docstrings = {each.value for each in nodes if isinstance(each, ast.Expr)}
        for node in nodes:
            text = node.value if isinstance(node, ast.Constant) else None
            if not isinstance(text, str) or node in docstrings:
                continue
            if node not in given:
                strays += [f"{file.name}: {text}"] if ADVICE.search(text) else []
            elif extra := re.fullmatch(r"(tablewatch[\w-]*)\[(\w+)\]", text):
                assert extra[2] in PROJECTS[extra[1]]["optional-dependencies"], file
    assert strays == []


def test_no_page_has_pip_look_for_our_packages_on_an_index():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        assert not re.findall(r"[Ii]nstall\s+[`\"']?tablewatch[\w\[\],-]*+(?! @)", text), page.name


def test_an_extra_of_an_installed_package_is_spelled_as_its_libraries():
    libraries = PROJECTS["tablewatch"]["optional-dependencies"]["changes"]
    found = arguments("tablewatch-delta[changes]", "boto3")
    assert {*libraries, "boto3"} <= set(found)
    assert not [each for each in found if "tablewatch" in each]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": (ROOT / "core").as_uri()}, f"{ROOT / 'cdc'}[spark]"),
        (
            {
                "url": "https://git.invalid:8443/tw.git",
                "vcs_info": {"vcs": "git", "commit_id": "a" * 40},
                "subdirectory": "core",
            },
            f"tablewatch-cdc[spark] @ git+https://git.invalid:8443/tw.git@{'a' * 40}"
            "#subdirectory=cdc",
        ),
        ({"url": "file:///gone/core"}, "./cdc[spark]"),
        ({}, "./cdc[spark]"),
    ],
    ids=["clone", "git", "clone that is gone", "unknown"],
)
def test_a_missing_package_comes_from_where_core_did(monkeypatch, tmp_path, origin, expected):
    def distribution(name):
        if name != "tablewatch":
            raise metadata.PackageNotFoundError(name)
        return metadata.Distribution.at(tmp_path)

    (tmp_path / "METADATA").write_text("Name: tablewatch\nVersion: 0.1.0\n")
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", distribution)
    assert arguments("tablewatch-cdc[spark]") == [expected]
    assert ("from a clone" in install_advice("tablewatch-cdc")) == expected.startswith("./")
