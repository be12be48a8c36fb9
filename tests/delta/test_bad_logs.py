"""A damaged log gives a named error or a result, and never loses a change."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tablewatch import TableError, Watch
from tablewatch_delta._log.actions import MAX_ACTION_BYTES
from tests.support.delta import Log, add, info, metadata, protocol
from tests.support.watching import poll


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\n",
        b'{"commitInfo": {}}\n{"add": {"path": "a", "dataCh',
        b"\x00" * 100,
        b"[]",
        b"null",
        b'{"add": {"dataChange": "yes"}}',
        b'{"metaData": {}}',
        b'{"commitInfo": {"operation": "\xff"}}',
        b'{"commitInfo": ' + b"[" * 100_000,
        b'{"other": ' + b"[" * 100_000,
    ],
    ids=lambda content: repr(content[:30]),
)
@pytest.mark.parametrize("newer", [0, 2])
def test_a_malformed_commit_is_an_error_until_it_is_whole(log, watching, content, newer):
    watch = watching()
    poll(watch)
    before = watch.checkpoint()
    log.write(1 + newer)
    whole = log.file(1).read_bytes()
    log.file(1).write_bytes(content)
    with pytest.raises(TableError, match=r"orders: _delta_log/0+1\.json is half-written"):
        poll(watch)
    assert watch.checkpoint() == before
    log.file(1).write_bytes(whole)
    assert poll(watch) == [f"new_version 0->{1 + newer}"]


def test_a_commit_cut_at_the_end_of_a_line_is_published_once_it_has_grown(log, watching):
    watch = watching()
    poll(watch)
    log.commit(info("WRITE"))
    assert poll(watch) == []
    with log.file(1).open("a") as file:
        file.write(json.dumps(add()))
    assert poll(watch) == ["recreated 0->1"]


def test_a_line_over_the_limit_is_refused_without_reading_on(log, watching):
    with log.file(1).open("wb") as file:
        file.truncate(100 * MAX_ACTION_BYTES)
    with pytest.raises(TableError, match="over the limit of 64 MiB"):
        poll(watching())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def mangled_commits(draw):
    about = info("WRITE", inCommitTimestamp=1, job={}, userMetadata="m", engineInfo="e")
    actions = [about, protocol("deletionVectors"), metadata("id", a="b"), add()]
    for _ in range(draw(st.integers(0, 2))):
        [fields] = draw(st.sampled_from(actions)).values()
        fields[draw(st.sampled_from(sorted(fields)))] = draw(JSON)
    data = "\n".join(map(json.dumps, actions)).encode()
    if draw(st.booleans()):
        start = draw(st.integers(0, len(data)))
        data = (
            data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 900)) :]
        )
    return data


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(mangled_commits())
def test_a_mangled_commit_gives_a_result_or_a_named_error(content):
    folder = Path(tempfile.mkdtemp())
    log = Log(folder / "orders")
    log.recreate("id")
    with Watch(log.path, state=folder / "state.db") as watch:
        poll(watch)
        before = watch.checkpoint()
        log.file(1).write_bytes(content)
        try:
            poll(watch)
            problem = None
        except TableError as error:
            problem = error.problem
        if problem:
            assert "half-written or malformed" in problem
            assert watch.checkpoint() == before
        else:
            assert watch.checkpoint().position.version == "1"
    shutil.rmtree(folder)
