"""Canonical URLs, and keeping secrets out of them and out of messages."""

import pickle

import pytest

from tablewatch import ConfigError, Table, TableError


@pytest.mark.parametrize(
    ("spelling", "url"),
    [
        ("/data/my orders/", "file:///data/my%20orders"),
        ("file://localhost/data//my%20orders", "file:///data/my%20orders"),
        ("//data/orders", "file:///data/orders"),
        ("file:////data/orders", "file:///data/orders"),
        ("/data/100%25 #1?", "file:///data/100%2525%20%231%3F"),
        ("S3A://lake//sales/orders/", "s3://lake/sales/orders"),
        ("gcs://lake/orders", "gs://lake/orders"),
        ("abfs://lake@acct.dfs.core.windows.net/o", "abfss://lake@acct.dfs.core.windows.net/o"),
        ("s3://lake/orders?branch=main", "s3://lake/orders"),
        ("/data/orders?branch=a+b/c", "file:///data/orders?branch=a%2Bb%2Fc"),
    ],
)
def test_a_table_has_one_url_which_names_it_again(spelling, url):
    assert Table(spelling).url == Table(url).url == url


@pytest.mark.parametrize(
    "url",
    [
        "s3://AKIA:hunter2@lake/orders",
        "s3://AKIA:hunter2/more@lake/orders",
        "abfss://lake:hunter2@acct.dfs.core.windows.net/orders",
        "abfss://lake@acct.dfs.core.windows.net/orders?sv=1&sig=hunter2",
        "databricks://token:hunter2@host/a/b/c",
    ],
)
def test_credentials_in_a_url_are_refused_without_being_repeated(url):
    with pytest.raises(ConfigError, match=r"(?i)credentials") as raised:
        Table(url).history()
    assert "hunter2" not in str(raised.value)


def test_a_branch_is_refused_by_a_format_without_branches(log):
    with pytest.raises(ConfigError, match="delta table takes no parameter 'branch'"):
        Table(f"{log.path}?branch=dev").history()


def test_an_error_hides_secrets_wherever_they_came_from(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "from-the-environment")
    Table("s3://lake/orders", storage_options={"secret_access_key": "from-the-options"})
    text = "from-the-environment from-the-options https://u:pw@h/?sig=abc Bearer abcdefghij"
    assert str(TableError(text)) == "*** *** https://u:***@h/?sig=*** Bearer ***."


def test_an_error_is_one_inert_line_and_survives_pickling():
    error = pickle.loads(pickle.dumps(TableError("a\n\x1b[2Jb", "Do this.", "t\x9b")))
    assert str(error) == r"t\u009b: a\u000a\u001b[2Jb. Do this."


def test_a_url_that_is_not_utf8_is_refused():
    with pytest.raises(ConfigError, match="not UTF-8"):
        Table("s3://lake/caf\udce9")
