"""The read-ahead, the seekable file and the URL splitter."""

import io
import threading

import pytest

from tablewatch._storage.ahead import read_ahead
from tablewatch._storage.base import SMALL_FILE
from tablewatch.plugin import FileInfo, Storage, split_url


def test_requests_overlap_and_results_keep_their_order():
    together = threading.Barrier(16, timeout=30)

    def fetch(item):
        # Only the first: later ones could wait for items that the read-ahead has no room for yet.
        if item < together.parties:
            together.wait()
        return -item

    assert list(read_ahead(fetch, range(160), lambda item: 0)) == [-n for n in range(160)]


def test_what_waits_is_bounded_in_bytes():
    taken = []
    items = (taken.append(number) or number for number in range(100))
    for number in read_ahead(lambda item: item, items, lambda item: 30 << 20):
        assert len(taken) <= number + 3


def test_an_item_that_takes_no_request_is_not_looked_past():
    taken = []
    items = (taken.append(number) or number for number in range(5))
    for number in read_ahead(lambda item: item, items, lambda item: None):
        assert taken[-1] == number


@pytest.mark.parametrize("where", ["fetch", "items"])
def test_an_error_comes_after_the_results_before_it(where):
    def fail_at_three(number):
        if number == 3:
            raise KeyError(where)
        return number

    items = map(fail_at_three, range(9)) if where == "items" else range(9)
    results = read_ahead(fail_at_three, items, lambda item: 0)
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError):
        next(results)


class Released(Storage):
    """Has only the methods that a subclass has always needed."""

    content = bytes(range(256)) * (SMALL_FILE // 256 + 1)

    def stat(self, path):
        return FileInfo(path, len(self.content), 0, "") if path == "big" else None

    def read(self, path, start=0, length=None):
        if path != "big":
            raise FileNotFoundError(path)
        return self.content[start : None if length is None else start + length]

    files = folders = has_folder = chunks = local_copy = None


def test_a_subclass_gets_a_seekable_file_and_read_ahead():
    storage = Released("toy://bucket", {})
    with storage.open("big") as file:
        assert file.seek(-3, io.SEEK_END) == len(storage.content) - 3
        assert file.read() == bytes([253, 254, 255])
        file.seek(257)
        assert file.read(2) == bytes([1, 2])
    with pytest.raises(FileNotFoundError):
        storage.open("other")
    assert list(storage.ahead(str, range(3))) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("S3A://lake/a%20b/c?d#e", ("s3", "lake", "/a%20b/c?d#e")),
        ("abfs://box@acct.dfs.core.windows.net", ("abfss", "box@acct.dfs.core.windows.net", "")),
        ("file:/data/t", ("file", "", "/data/t")),
        ("file:///data/t", ("file", "", "/data/t")),
        ("/data/at=10:30/f", ("", "", "/data/at=10:30/f")),
        ("at=10:/f", ("", "", "at=10:/f")),
        ("C:/data", ("", "", "C:/data")),
    ],
)
def test_a_url_is_split_and_respelled_but_not_decoded(url, parts):
    assert split_url(url) == parts
