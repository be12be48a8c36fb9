"""Change sets that earlier releases stored still load."""

import json
from pathlib import Path

import pytest

from tablewatch import ChangeSet, ChangeSetError, ConfigError

RANGE, RECREATED = Path(__file__).with_name("schema_1.jsonl").read_text().splitlines()


def test_schema_1_loads():
    assert ChangeSet.from_json(RANGE) == ChangeSet(
        table="s3://lake/orders", format="delta", table_id="5f1c", from_version="4", to_version="7"
    )
    with pytest.raises(ChangeSetError, match="recreated"):
        ChangeSet.from_json(RECREATED).read()


def test_schema_2_keeps_its_unconfirmed_versions_and_is_written_only_for_them():
    stored = Path(__file__).with_name("schema_2.jsonl").read_text().strip()
    changes = ChangeSet.from_json(stored)
    assert (changes.from_version, *changes.unconfirmed, changes.to_version) == ("4", "5", "6", "7")
    assert changes.to_json() == stored
    assert ChangeSet.from_json(RANGE).to_json() == RANGE


def test_an_unknown_field_is_passed_over_and_a_newer_schema_is_refused():
    assert ChangeSet.from_dict(json.loads(RANGE) | {"note": 1}) == ChangeSet.from_json(RANGE)
    with pytest.raises(ConfigError, match=r"schema 3.*Upgrade"):
        ChangeSet.from_dict({"schema": 3})


@pytest.mark.parametrize("text", ["", "[]", '{"table": "t", "format": "delta"}'])
def test_anything_else_is_refused(text):
    with pytest.raises(ConfigError, match="not a change set"):
        ChangeSet.from_json(text)
