"""Finds the code blocks of the docs, and the comment above each that says what to do with it."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"(?:^<!-- (file|runs in): (\S+) -->\n+)?^```(\w*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    #: "file", "runs in", or "" for a block that is run where it stands.
    directive: str
    argument: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))]


def snippets(page, test_file):
    """The blocks of a page that are marked to run in a test file."""
    name = Path(test_file).resolve().relative_to(ROOT).as_posix()
    found = [each.text for each in blocks(page) if each[:2] == ("runs in", name)]
    assert found, f"no block of {page} runs in {name}"
    return found
