"""Keeps every test on this machine, and the default run free of servers, Java and outside data."""

import os
from pathlib import Path

import pytest

pytest_plugins = ["pytester", "tests.support.s3"]

for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="tablewatch",
    AWS_SECRET_ACCESS_KEY="dummy-secret-key",
    AWS_REGION="us-east-1",
    # A test that forgets its server fails on a closed port instead of reaching AWS.
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    DO_NOT_TRACK="1",
    NO_PROXY="127.0.0.1,localhost",
)


def pytest_collection_modifyitems(config, items):
    """Without -m, leave out the tests that a named nox session runs."""
    if config.option.markexpr:
        return
    lines = config.getini("markers")
    named = {line.partition(":")[0] for line in lines if ": (named session)" in line}
    left_out = {item for item in items if named & {mark.name for mark in item.iter_markers()}}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def corpus():
    """The folder of reference tables. Read it in place."""
    return Path(os.environ["TABLEWATCH_CORPUS"]).resolve()
