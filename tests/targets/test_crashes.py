"""Wherever a commit dies, the table is as before it or after it, and the next one is right."""

import itertools
from contextlib import suppress

import pyarrow as pa
import pytest

from tablewatch import TableError
from tablewatch.targets import Edit, Folder
from tablewatch_iceberg._target import expiry
from tests.targets.support import Delta, Iceberg, rows


class Crash(BaseException):
    pass


def fail_at(patch, step, error):
    """Fail at one of the calls that reach a file, and give the counter of those calls."""
    calls = itertools.count()

    def failing(method):
        def call(*arguments, **options):
            if next(calls) == step:
                raise error
            return method(*arguments, **options)

        return call

    for name in ("open", "put", "delete"):
        patch.setattr(Folder, name, failing(getattr(Folder, name)))
    return calls


@pytest.mark.parametrize("error", [Crash(), TableError("the store is down", "Wait.")], ids=repr)
@pytest.mark.parametrize("home", [Delta, Iceberg])
def test_a_commit_lands_whole_or_not_at_all(tmp_path, monkeypatch, home, error):
    monkeypatch.setattr(expiry, "_KEPT", 2)
    outcomes = []
    for step in itertools.count():
        target = home(tmp_path / str(step))
        target.create(rows(0), merge_on_read=True)
        if home is Delta:
            target.alter({"delta.checkpointInterval": "1", "delta.logRetentionDuration": "0 days"})
        target.add(rows(1, 2))
        target.batches([3])
        base, deletes = target.head(), {target.file_with(1).location: pa.array([0])}
        edit = Edit(rows(0).schema, "4", [target.write(base, rows(4))], deletes=deletes)
        reported = False
        with pytest.MonkeyPatch.context() as patch, suppress(Crash, TableError):
            calls = fail_at(patch, step, error)
            reported = bool(target.open().submit(base, edit))
        outcomes.append(landed := target.head().state == "4")
        assert landed or not reported
        target.batches([5])
        target.expect(rows(2, 3, 4, 5) if landed else rows(1, 2, 3, 5))
        if next(calls) <= step:
            break
    assert outcomes.count(False) >= 3
    assert outcomes.count(True) >= 3
