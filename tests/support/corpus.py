"""The reference tables, as parameters of a test."""

import json
import os
from pathlib import Path

import pytest


def each_table_of(format):
    """Run a test for each table of a format, with its entry of expected.json as `expected`."""
    folder = os.environ.get("TABLEWATCH_CORPUS")
    tables = json.loads(Path(folder, "expected.json").read_text()) if folder else []
    chosen = [pytest.param(each, id=each["name"]) for each in tables if each["format"] == format]
    return pytest.mark.parametrize("expected", chosen)
