"""What both HTTP sinks do when the receiver does not accept an event."""

import time

import pytest

from tablewatch import SinkError, open_sink
from tests.support.receiver import Trickle
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.usefixtures("short_pauses")


@pytest.fixture(params=["", "openlineage:"], ids=["webhook", "openlineage"])
def prefix(request):
    return request.param


@pytest.fixture
def url(prefix, receiver):
    return f"{prefix}{receiver.url}/hunter2"


@pytest.mark.parametrize("reply", [500, 503, 408, 429, b"", b"not HTTP\r\n"])
def test_a_passing_failure_is_tried_again(url, receiver, event, reply):
    receiver.replies = [reply, reply]
    open_sink(url)(event)
    first, second, third = receiver.requests[:3]
    assert first.body == second.body == third.body


@pytest.mark.parametrize("status", [301, 302, 303, 304, 307, 308, 400, 401, 404, 410])
def test_a_redirect_or_refusal_is_neither_followed_nor_repeated(url, receiver, either, status):
    receiver.replies = [(status, {"Location": f"{receiver.url}/elsewhere"})]
    with pytest.raises(SinkError, match=f"HTTP {status}") as caught:
        open_sink(url)(either)
    assert len(receiver.requests) == 1
    assert "hunter2" not in str(caught.value)


def test_in_an_outage_each_later_event_gets_one_attempt(url, receiver, event):
    sink = open_sink(f"{url}#attempts=4")
    receiver.otherwise = 500
    for expected in (4, 5, 6):
        with pytest.raises(SinkError, match="HTTP 500"):
            sink(event)
        assert len(receiver.requests) == expected
    receiver.otherwise = 200
    sink(event)
    receiver.replies = [500]
    sink(event)


def test_a_short_retry_after_is_waited_out(url, receiver, event):
    receiver.replies = [(429, {"Retry-After": "1"})]
    open_sink(url)(event)
    assert receiver.requests[1].time - receiver.requests[0].time >= 1


@pytest.mark.parametrize("after", ["600", "9" * 400, "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_fails_at_once_and_holds_later_events(url, receiver, event, after):
    receiver.replies = [(503, {"Retry-After": after})]
    sink = open_sink(url)
    for reason in ("retry after (600|3600) s", "asked to be left"):
        with pytest.raises(SinkError, match=reason):
            sink(event)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("after", ["soon", "-5", "nan", "1x", "Mon, 01 Jan 2001 00:00:00 GMT"])
def test_a_useless_retry_after_is_passed_over(url, receiver, event, after):
    receiver.replies = [(503, {"Retry-After": after})]
    open_sink(url)(event)
    assert receiver.requests[0].body == receiver.requests[1].body


def test_a_receiver_that_hangs_is_given_up(url, receiver, event):
    receiver.otherwise = "hang"
    with pytest.raises(SinkError, match="timed out"):
        open_sink(f"{url}#timeout=200ms")(event)


def test_a_receiver_that_is_down_is_named_without_its_path(prefix, event):
    origin = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(SinkError, match=origin) as caught:
        open_sink(f"{prefix}{origin}/hunter2")(event)
    assert "hunter2" not in str(caught.value)


@pytest.mark.timeout(30)
def test_a_reply_that_trickles_in_is_given_up(url, prefix, receiver, event):
    receiver.replies = [trickle := Trickle(b"HTTP/1.1 200 OK\r\nX-Slow: ")]
    sink = open_sink(f"{url}#timeout=1s")
    with pytest.raises(SinkError, match="timed out"):
        sink(event)
    if not prefix:
        wait_until(lambda: trickle.hung_up, "the connection to be cut")
    sink(event)


def test_all_attempts_share_the_timeout(url, receiver, event, monkeypatch):
    """Each reply is in time by itself."""
    replies = iter([500, 200, 200])
    monkeypatch.setattr(receiver, "answer", lambda request: time.sleep(0.6) or next(replies))
    with pytest.raises(SinkError, match="timed out"):
        open_sink(f"{url}#timeout=1s")(event)


def test_the_error_quotes_the_start_of_the_reply_on_one_line(url, receiver, event):
    body = '{"error":\n  "no channel é\x1b[2J"}'.encode() + b"\xff" * 100_000
    receiver.replies = [b"HTTP/1.1 422 Nope\r\n\r\n" + body]
    with pytest.raises(SinkError, match="HTTP 422") as caught:
        open_sink(url)(event)
    assert '{"error": "no channel é\\u001b[2J"}' in str(caught.value)
    assert len(str(caught.value)) < 700


@pytest.mark.timeout(30)
def test_a_slow_body_does_not_hide_the_status(url, receiver, event):
    receiver.replies = [Trickle(b"HTTP/1.1 403 No\r\nContent-Length: 100000\r\n\r\n")]
    with pytest.raises(SinkError, match="HTTP 403"):
        open_sink(url)(event)


@pytest.mark.parametrize("login", ["", "me:pw2@"])
def test_a_reply_that_echoes_the_request_shows_no_secret(
    prefix, receiver, event, monkeypatch, login
):
    def echo(request):
        sent.append(request.headers["authorization"].split()[1])
        path = request.path.replace("/", "\\/")
        return f"HTTP/1.1 404 No\r\n\r\nCannot POST {path} as {sent[0]}".encode()

    sent, url = [], receiver.url.replace("//", f"//{login}") + "/hooks/hunter2"
    monkeypatch.setattr(receiver, "answer", echo)
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "k3y")
    options = (
        "" if prefix else "?sign=hunter3" + ("" if login else "#token_env=OPENLINEAGE_API_KEY")
    )
    with pytest.raises(SinkError, match=r"Cannot POST .*hooks") as caught:
        open_sink(prefix + url + options)(event)
    assert "hunter" not in str(caught.value)
    assert sent[0] not in str(caught.value)
