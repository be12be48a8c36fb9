"""A REST catalog's manners and limits, against a loopback server that can misbehave."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from tablewatch import ChangeSet, TableError
from tablewatch_iceberg._sources import http
from tests.support.iceberg_catalogs import append, named
from tests.support.watching import poll

pytestmark = pytest.mark.usefixtures("table")


def oauth(kind, url):
    if kind == "legacy":
        return {"credential": "id:dummy-secret", "oauth2-server-uri": url}
    settings = {"client_id": "id", "client_secret": "dummy-secret", "token_url": url}
    return {"auth": {"type": "oauth2", "oauth2": settings}}


def test_watching_asks_for_no_credentials(table, server, watching):
    watched = named(uri=server.uri)
    watch = watching(watched, baseline=table.current_snapshot().snapshot_id)
    append(table)
    assert len(poll(watch)) == 1
    watched.history(), watched.describe(), ChangeSet.between(watched, None)
    assert server.headers
    assert not any("X-Iceberg-Access-Delegation" in each for each in server.headers)


@pytest.mark.parametrize("kind", ["legacy", "oauth2"])
def test_an_expired_token_is_renewed(server, watching, kind):
    server.token = "first-token"
    watch = watching(named(uri=server.uri, **oauth(kind, f"{server.uri}/token")))
    poll(watch)
    server.token = "second-token"
    assert poll(watch) == []
    assert [status for _, status in server.requests[-3:]] == [401, 200, 304]


@pytest.mark.parametrize("silent", ["catalog", "legacy", "oauth2"])
@pytest.mark.parametrize("trickles", [False, True])
def test_a_server_that_never_finishes_its_reply_fails_the_poll(
    server,
    monkeypatch,
    silent,
    trickles,
):
    monkeypatch.setattr(http, "TIMEOUT", (0.1, 0.2))
    done = threading.Event()

    def trickle(listener):
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not done.wait(0.02):
                connection.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        if trickles:
            threading.Thread(target=trickle, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        given = {"uri": url} if silent == "catalog" else {"uri": server.uri, **oauth(silent, url)}
        try:
            with pytest.raises(TableError, match="Timeout"):
                named(**given).history()
        finally:
            done.set()


def test_a_poll_after_a_hung_sign_in_works(server, watching, monkeypatch):
    server.token = "first-token"
    watch = watching(named(uri=server.uri, **oauth("oauth2", f"{server.uri}/token")))
    poll(watch)
    server.token = "second-token"
    server.signs_in.clear()
    with monkeypatch.context() as patch:
        patch.setattr(http, "TIMEOUT", (0.1, 0.2))
        with pytest.raises(TableError, match="Timeout"):
            poll(watch)
    server.signs_in.set()
    assert poll(watch) == []


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_is_repeated_when_retry_after_says(server, status, monkeypatch):
    sleeps = []
    monkeypatch.setattr(http.time, "sleep", sleeps.append)
    server.refusals = [(status, b"", {"Retry-After": "7"})]
    assert named(uri=server.uri).history().commits
    assert 6 < max(sleeps) <= 7


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_retry_after_fails_polls_unsent_until_it_is_over(
    server,
    watching,
    monkeypatch,
    as_date,
):
    watch = watching(named(uri=server.uri))
    poll(watch)
    server.requests.clear()
    header = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    server.refusals = [(429, b"", {"Retry-After": header})]
    for _ in range(2):
        with pytest.raises(TableError, match=r"asks for no requests for (59\d|600) s"):
            poll(watch)
    assert len(server.requests) == 1
    now = time.monotonic
    monkeypatch.setattr(http.time, "monotonic", lambda: now() + 601)
    assert poll(watch) == []


def test_a_catalog_that_stays_busy_is_given_up(server):
    server.refusals = [(503, b"", {"Retry-After": "0"})] * 10
    with pytest.raises(TableError, match="ServiceUnavailable"):
        named(uri=server.uri).history()
    assert len(server.requests) == 4
