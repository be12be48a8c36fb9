"""What both HTTP sinks do when the receiver does not accept an event."""

import pytest

from tablewatch import SinkError, open_sink
from tests.support.servers import free_port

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
