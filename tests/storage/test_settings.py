"""Which identity signs a request, and what a wrong option does, seen from a server on loopback."""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tablewatch import ConfigError, TableError
from tablewatch.plugin import open_storage
from tablewatch.targets import CommitConflictError, Folder

KEYS = {"access_key_id": "given", "secret_access_key": "given-secret"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        status, body = self.server.replies.pop(0) if self.server.replies else (200, b"x")
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), ("ETag", '"e"')]:
            self.send_header(name, str(value))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    yield server
    server.shutdown()
    server.server_close()


def signer(server, options=None, storage=None):
    (storage or open_storage("s3://lake/t", options)).read("f")
    headers = server.seen[-1].headers
    key, region = re.search(r"Credential=([^/]*)/\d+/([^/]*)", headers["Authorization"]).groups()
    return key, headers["x-amz-security-token"], region


def write_profile(folder, name, key):
    text = f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = a-secret\n"
    (folder / "credentials").write_text(text)


def test_given_keys_never_take_the_environments_token(server, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "ambient")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert signer(server, KEYS)[:2] == ("given", None)
    assert signer(server, KEYS | {"AWS_SESSION_TOKEN": "own\n"})[:2] == ("given", "own")
    monkeypatch.delenv("AWS_SKIP_SIGNATURE")
    assert signer(server)[:2] == ("tablewatch", "ambient")


@pytest.mark.parametrize("name", ["endpoint", "AWS_ENDPOINT_URL", "aws_endpoint_url_s3"])
def test_a_given_endpoint_and_region_beat_every_variable(server, monkeypatch, name):
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(variable, "http://127.0.0.1:9")
    assert signer(server, {name: server.url, "default_region": "eu-north-1"})[2] == "eu-north-1"


def test_a_given_profile_beats_the_environments_keys(server, tmp_path):
    write_profile(tmp_path, "lake", "from-profile")
    assert signer(server, {"profile": "lake"})[0] == "from-profile"


@pytest.mark.parametrize("region", [None, "eu-north-1"])
def test_a_profiles_role_is_assumed_in_the_tables_region(server, tmp_path, monkeypatch, region):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    write_profile(tmp_path, "base", "from-profile")
    role = "role_arn = arn:aws:iam::123456789012:role/lake"
    (tmp_path / "config").write_text(f"[profile p]\n{role}\nsource_profile = base")
    reply = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
        <AccessKeyId>of-role</AccessKeyId><SecretAccessKey>a-secret</SecretAccessKey>
        <SessionToken>roles-token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
        </Credentials></AssumeRoleResult></AssumeRoleResponse>"""
    server.replies = [(200, reply)]
    expected = region or "us-east-1"
    assert signer(server, {"profile": "p", "region": region}) == (
        "of-role",
        "roles-token",
        expected,
    )
    assert f"/{expected}/sts/" in server.seen[0].headers["Authorization"]


def test_a_missing_profile_is_named(server):
    with pytest.raises(TableError, match=r"\(lkae\).* Check the profile's name"):
        signer(server, {"profile": "lkae"})


def test_empty_variables_are_passed_over(server, tmp_path, monkeypatch):
    write_profile(tmp_path, "default", "from-profile")
    for name in (
        "ACCESS_KEY_ID",
        "SECRET_ACCESS_KEY",
        "SESSION_TOKEN",
        "REGION",
        "ENDPOINT_URL_S3",
    ):
        monkeypatch.setenv(f"AWS_{name}", "")
    assert signer(server) == ("from-profile", None, "us-east-1")


def test_rotated_keys_reach_a_storage_that_is_open(server, tmp_path, monkeypatch):
    by_profile, by_variable = (open_storage("s3://lake/t", o) for o in ({"profile": "p"}, {}))
    for key in ("old", "newer"):
        write_profile(tmp_path, "p", key)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        assert [signer(server, storage=each)[0] for each in (by_profile, by_variable)] == [key] * 2


def test_a_failed_sign_in_says_so_and_is_tried_again(server, tmp_path):
    reply = {"Version": 1, "AccessKeyId": "signed-in", "SecretAccessKey": "a-secret"}
    script = tmp_path / "sign_in.py"
    script.write_text("raise SystemExit('the session has expired')")
    (tmp_path / "config").write_text(f"[profile p]\ncredential_process = {sys.executable} {script}")
    storage = open_storage("s3://lake/t", {"profile": "p"})
    for request in (lambda: storage.read("f"), storage.files, lambda: storage.stat("f")):
        with pytest.raises(TableError, match=r"signing in failed: .*has expired.* Sign in again"):
            request()
    script.write_text(f"print({json.dumps(reply)!r})")
    assert signer(server, storage=storage)[0] == "signed-in"


def test_a_providers_own_error_is_passed_on(server):
    class Provider:
        __hash__ = None

        def __call__(self):
            raise ConfigError("the connection is missing", "Add it.")

    with pytest.raises(ConfigError, match="the connection is missing"):
        open_storage("s3://lake/t", {"credential_provider": Provider()}).files()


def test_an_option_that_a_variable_would_override_is_refused(server):
    options = {"web_identity_token_file": "token", "role_arn": "arn"}
    with pytest.raises(TableError, match="AWS_ACCESS_KEY_ID would override the option web_id"):
        open_storage("s3://lake/t", options).read("f")
    assert not server.seen


def test_a_given_azure_token_beats_the_environments_key(server, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "YW1iaWVudA==")
    options = {"account_name": "acct", "endpoint": server.url, "sas_token": "sig=given"}
    open_storage("abfss://box/t", options).read("f")
    (request,) = server.seen
    assert ("sig=given" in request.path, request.headers["Authorization"]) == (True, None)


@pytest.mark.parametrize("url", ["s3://lake/t", "gs://lake/t", "abfss://box/t"])
def test_the_clients_settings_are_taken_by_every_store(server, url):
    own = {
        "s3": {},
        "gs": {"base_url": server.url, "skip_signature": True},
        "ab": {"account_name": "acct", "endpoint": server.url, "skip_signature": True},
    }[url[:2]]
    client = {"user_agent": "team", "default_headers": {"x-team": "a"}, "http1_only": "true"}
    open_storage(url, own | client).read("f")
    assert [server.seen[0].headers[name] for name in ("User-Agent", "x-team")] == ["team", "a"]


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "127.0.0.1:9"},
        {"endpoint": "http://127.0.0.1:99999"},
        {"endpoint": "http://127.0.0.1:9/a b"},
        {"endpoint": "http://127.0.0.999:9"},
        {"region": "eu north"},
        {"region": ["eu"]},
        {"access_key_id": "a\nb", "secret_access_key": "c"},
        {"access_key_id": "a", "secret_access_key": 5},
        {**KEYS, "token": "é\x01"},
        {"user_agent": "a\nb"},
        {"timeout": "soon"},
        {"proxy_url": "::"},
        {"default_content_type": "a\nb"},
        {"server_side_encryption": "aws:kms", "sse_kms_key_id": "a\nb"},
        {"no_such_option": "1"},
        {"bucket": "other"},
        {"credential_provider": "text"},
        {"credential_provider": lambda: {"access_key_id": "a"}},
    ],
    ids=lambda options: ",".join(options),
)
def test_a_wrong_option_is_an_error_and_no_panic(server, options, capfd):
    with pytest.raises(TableError):
        Folder(open_storage("s3://lake/t", options)).put("s3://lake/t/f", b"x")
    assert "panicked" not in capfd.readouterr().err


def error(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


BUSY, ABSENT = error(409, "ConditionalRequestConflict"), error(404, "NoSuchKey")


def test_a_conditional_write_is_tried_again_after_a_409(server):
    server.replies = [BUSY, ABSENT, BUSY, ABSENT]
    Folder(open_storage("s3://lake/t")).put("s3://lake/t/f", b"ours")
    puts = [each.headers["If-None-Match"] for each in server.seen if each.command == "PUT"]
    assert puts == ["*"] * 3


def test_a_409_that_the_other_writer_wins_is_a_conflict(server):
    server.replies = [BUSY, ABSENT, error(412, "PreconditionFailed"), (200, b"theirs")]
    with pytest.raises(CommitConflictError):
        Folder(open_storage("s3://lake/t")).put("s3://lake/t/f", b"ours")


def test_a_denied_write_says_what_to_allow(server):
    server.replies = [error(403, "AccessDenied")]
    with pytest.raises(TableError, match=r"is denied \(AccessDenied\).* list and write"):
        Folder(open_storage("s3://lake/t")).put("s3://lake/t/f", b"ours")
