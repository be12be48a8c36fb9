"""Follows docs/plugins.md from an empty folder, in a clean environment."""

import json

import pyarrow as pa
import pytest
from deltalake import CommitProperties, write_deltalake

from tests.support.docs import ROOT, blocks, snippets

pytestmark = pytest.mark.wheels


def test_the_tutorial_ends_in_an_installed_plugin_that_passes(environment, clone):
    project = environment.folder / "journal"
    project.mkdir()
    for block in blocks("docs/plugins.md"):
        if (
            block.directive == "file"
            and (ROOT / "examples/journal_format" / block.argument).exists()
        ):
            (project / block.argument).write_text(block.text)
    environment.variables["CHECKOUT"] = str(clone)
    output = environment.shell("".join(snippets("docs/plugins.md", __file__)), cwd=project)
    assert "16 passed, 1 skipped" in output
    assert json.loads(output.splitlines()[-1])["format"] == "journal"


def test_the_refiner_changes_only_the_commits_that_it_knows(environment, wheels, clone):
    packages = [wheels["tablewatch"], wheels["tablewatch-delta"], clone / "examples/delta_refiner"]
    environment.run("uv", "pip", "install", *packages)
    for note in ("job=load", "job=resort"):
        write_deltalake(
            environment.folder / "orders",
            pa.table({"id": [1]}),
            mode="overwrite",
            commit_properties=CommitProperties(custom_metadata={"userMetadata": note}),
        )
    history = json.loads(environment.run("tablewatch", "history", "orders"))
    assert [each["kind"] for each in history["commits"]] == ["data", "maintenance"]
