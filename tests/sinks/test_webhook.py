import base64
import re
import ssl
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tablewatch import ConfigError, SinkError, open_sink
from tests.support.cli import run
from tests.support.docs import snippets
from tests.support.receiver import Receiver

SECRET = "whsec_" + base64.b64encode(bytes(range(224, 256))).decode()
OTHER = "whsec_" + base64.b64encode(bytes(range(24))).decode()


def test_the_body_is_a_structured_cloud_event(receiver, event):
    open_sink(f"{receiver.url}/a hook?x=é&y=a+b#timeout=5s")(event)
    [request] = receiver.requests
    assert (request.method, request.path) == ("POST", "/a%20hook?x=%C3%A9&y=a+b")
    assert request.headers["content-type"] == "application/cloudevents+json; charset=utf-8"
    body = request.json()
    source = body.pop("source")
    assert re.fullmatch(r"[\w%/:.$();']+", source, re.ASCII)
    assert unquote(source) == event.table
    assert body == {
        "specversion": "1.0",
        "id": event.dedup_id,
        "type": "tablewatch.new_version",
        "subject": event.version,
        "time": event.timestamp,
        "datacontenttype": "application/json",
        "data": event.to_dict(),
    }


@pytest.mark.parametrize("spelling", [SECRET, f"{SECRET}\r\n", SECRET[6:], SECRET.rstrip("=")])
def test_the_standard_library_verifies_the_signature(receiver, either, monkeypatch, spelling):
    monkeypatch.setenv("TABLEWATCH_WEBHOOK_SECRET", spelling)
    open_sink(receiver.url)(either)
    [request] = receiver.requests
    assert Webhook(SECRET).verify(request.body, request.headers)["data"] == either.to_dict()
    assert "." not in request.headers["webhook-id"]
    assert unquote(request.headers["webhook-id"]) == request.json()["id"] == either.dedup_id
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(request.body, request.headers)


def test_during_a_rotation_both_secrets_verify(receiver, event, monkeypatch):
    monkeypatch.setenv("MINE", f"{SECRET} {OTHER}")
    open_sink(f"{receiver.url}#secret_env=MINE")(event)
    [request] = receiver.requests
    assert all(Webhook(each).verify(request.body, request.headers) for each in (SECRET, OTHER))


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_hunter2!", "hunter2é"])
def test_a_bad_secret_is_refused_and_not_passed_over(monkeypatch, secret):
    monkeypatch.setenv("TABLEWATCH_WEBHOOK_SECRET", secret)
    with pytest.raises(ConfigError, match="TABLEWATCH_WEBHOOK_SECRET") as caught:
        open_sink("https://localhost")
    assert "hunter2" not in str(caught.value)


def test_a_login_or_token_goes_in_the_authorization_header(receiver, event, monkeypatch):
    monkeypatch.setenv("KEY", "abc")
    open_sink(receiver.url.replace("//", "//me:p%40ss@"))(event)
    open_sink(f"{receiver.url}#token_env=KEY")(event)
    assert [each.headers["authorization"] for each in receiver.requests] == [
        f"Basic {base64.b64encode(b'me:p@ss').decode()}",
        "Bearer abc",
    ]


def test_a_proxy_is_used_except_for_loopback(receiver, event, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        open_sink(receiver.url)(event)
        open_sink("http://hooks.invalid/a")(event)
    assert [each.path for each in proxy.requests] == ["http://hooks.invalid/a"]
    assert len(receiver.requests) == 1


def test_https_needs_a_trusted_certificate(event, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
        " -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with Receiver(tls) as receiver:
        with pytest.raises(SinkError, match="certificate"):
            open_sink(f"{receiver.url}#attempts=1")(event)
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        open_sink(receiver.url)(event)
    assert len(receiver.requests) == 1


def test_a_refused_event_comes_again_and_no_secret_is_kept_or_shown(receiver, orders):
    url = f"{receiver.url}/hunter2?key=hunter2"
    watch = ["watch", orders, "--once", "--state=state.db", "--sink", url]
    signed = {"TABLEWATCH_WEBHOOK_SECRET": SECRET}
    receiver.otherwise = 500
    failed = run(*watch, env=signed, status=1)
    receiver.otherwise = 204
    run(*watch, env=signed)
    run(*watch, env=signed)

    assert "HTTP 500" in failed.stderr
    assert len(receiver.requests) == 4
    assert len({(each.body, each.headers["webhook-id"]) for each in receiver.requests}) == 1
    kept = failed.stderr.encode() + b"".join(map(Path.read_bytes, Path().glob("state.db*")))
    assert b"hunter2" not in kept
    assert SECRET[6:].encode() not in kept


def test_the_documented_check_accepts_an_event(receiver, event, monkeypatch):
    monkeypatch.setenv("TABLEWATCH_WEBHOOK_SECRET", SECRET)
    open_sink(receiver.url)(event)
    [request], [snippet] = receiver.requests, snippets("docs/sinks.md", __file__)
    names = {"body": request.body, "headers": request.headers}
    exec(snippet, names)
    assert names["event"] == event.to_dict()
