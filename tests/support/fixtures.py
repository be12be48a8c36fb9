"""A Delta log, and watches on it that share one state file."""

from contextlib import ExitStack

import pytest

from tablewatch import Watch
from tests.support.delta import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "orders")


@pytest.fixture
def watching(tmp_path):
    with ExitStack() as stack:

        def watch(table=tmp_path / "orders", **options):
            return stack.enter_context(Watch(table, state=tmp_path / "state.db", **options))

        yield watch
