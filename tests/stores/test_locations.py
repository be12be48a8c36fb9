"""The ways to name a state."""

import os

import pytest

from tablewatch import ConfigError, Watch, open_store
from tablewatch._fleet.config import load_config
from tests.support.delta import Log
from tests.support.watching import poll


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "spelling",
    [
        "a b.db",
        "file:a b.db",
        "sqlite:///a b.db",
        "SQLITE:///{}/a b.db",
        "file:{}/a b.db",
        "file://{}/a%20b.db",
        "file://localhost{}/a%20b.db",
    ],
)
def test_spellings_of_a_state_name_one_file(tmp_path, monkeypatch, spelling):
    state = spelling.format(tmp_path)
    assert open_store(state).path == str(tmp_path / "a b.db")
    (tmp_path / "t.toml").write_text(f"state = '{state}'")
    monkeypatch.chdir("/")
    config = load_config(str(tmp_path / "t.toml"), {})
    assert open_store(config.settings["state"]).path == str(tmp_path / "a b.db")


@pytest.mark.parametrize(
    "state",
    [
        "sqlite://",
        "sqlite://state.db",
        "file://state.db",
        "postgres:/u:hunter2@db/x",
        " postgresql://u:hunter2@db/x",
        "jdbc:postgresql://db/x?password=hunter2",
        "host=db password=hunter2",
    ],
)
def test_a_mistyped_address_is_not_taken_for_a_file(tmp_path, state):
    (tmp_path / "t.toml").write_text(f"state = '{state}'")
    for attempt in (lambda: open_store(state), lambda: load_config("t.toml", {})):
        with pytest.raises(ConfigError, match="neither a path nor") as raised:
            attempt()
        assert "hunter2" not in str(raised.value)


def test_a_state_in_memory_lasts_as_long_as_its_watch(tmp_path):
    log = Log(tmp_path / "orders")
    for _ in range(2):
        with Watch(log.path, state=":memory:") as watch:
            assert [poll(watch), poll(watch)] == [["enrollment ->0"], []]
    assert os.listdir() == ["orders"]
