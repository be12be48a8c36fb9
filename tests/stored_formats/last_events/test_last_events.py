"""The heartbeat that holds a watch's last event."""

import json
from pathlib import Path

import pytest

from tablewatch import open_store
from tablewatch._fleet.last_events import read_last_event

[(KEY, RECORD)] = json.loads(Path(__file__).with_name("schema_1.json").read_text()).items()


def read(record):
    with open_store(":memory:") as store:
        store.beat({KEY: json.dumps(record)})
        return read_last_event(store, "default", "s3://lake/orders")


def test_the_first_version_opens_whole():
    assert read(RECORD).to_dict() == RECORD["event"]


@pytest.mark.parametrize("record", [RECORD | {"schema": 2}, {"schema": 1}, []])
def test_a_newer_or_corrupt_one_is_passed_over(record):
    assert read(record) is None
