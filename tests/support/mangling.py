"""Damages a table's files at random, and checks what a poll makes of it."""

import json

from tablewatch import TablewatchError
from tests.support.watching import accept

_ODD_VALUES = [None, True, -1, 0, 2**63, 10**30, 1.5, "", "x", "\x1b[2J", [], [None], {}, {"a": {}}]


def mangle_bytes(content, random):
    at, length = random.randrange(len(content)), random.choice([1, 2, 8, 64])
    middle = random.choice([b"", random.randbytes(length), b"\xff" * length, b"\0" * length])
    return content[:at] + middle + random.choice([content[at + length :], content[at:], b""])


def mangle_json(content, random):
    """Valid JSON, with one value removed, odd, or taken from elsewhere in the document."""
    document, places = json.loads(content), []
    parents = [document]
    for parent in parents:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                parents.append(parent[key])
    (parent, key), (other, other_key) = random.choices(places, k=2)
    parent[key] = random.choice([*_ODD_VALUES, *[json.loads(json.dumps(other[other_key]))] * 4])
    if random.random() < 0.2:
        del parent[key]
    return json.dumps(document).encode()


def poll_or_refuse(watch):
    """Give the events, or None for a worded error that left the checkpoint where it was."""
    before, events = watch.checkpoint(), None
    for step in ("history", "describe", "poll"):
        try:
            events = watch.poll(accept) if step == "poll" else getattr(watch.table, step)()
        except TablewatchError as error:
            events, problem = None, error
            # That wording is core's last resort for an exception that no one expected.
            assert "the table cannot be read" not in problem.problem
            assert str(problem).isprintable()
            assert watch.checkpoint() == before
    return events
