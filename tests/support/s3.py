"""A MinIO server on loopback, and a proxy in front of it that counts requests."""

import http.client
import os
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest

from tests.support.servers import conda_program, free_port, wait_until

ACCESS_KEY, SECRET_KEY = "tablewatch", "dummy-secret-key"


class S3Server:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        settings = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CI_CD": "on",
        }
        program = conda_program("minio-server", "minio")
        self.process = subprocess.Popen(
            [program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
        )
        wait_until(self._ready, "MinIO")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def environment(self, endpoint=None):
        """The variables that point obstore, deltalake and boto3 at this server."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self):
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
        )

    def new_bucket(self):
        name = f"lake{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def upload(self, folder, url):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        client = self.client()
        for file in (each for each in folder.rglob("*") if each.is_file()):
            key = f"{prefix}/{file.relative_to(folder).as_posix()}"
            client.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())

    def delete(self, url):
        """Delete every object whose URL starts with `url`."""
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        client = self.client()
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            for item in page.get("Contents", []):
                client.delete_object(Bucket=bucket, Key=item["Key"])

    @contextmanager
    def counting(self):
        """Give the endpoint of a proxy, and the list of "METHOD path" that it has passed on."""
        proxy = ThreadingHTTPServer(("127.0.0.1", 0), _Forward)
        proxy.upstream, proxy.requests = self.port, []
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", proxy.requests
        finally:
            proxy.shutdown()
            proxy.server_close()

    def _ready(self):
        with suppress(OSError), urlopen(f"{self.endpoint}/minio/health/cluster", timeout=2):
            return True
        return False


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        self.server.requests.append(f"{self.command} {self.path}")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body or None, dict(self.headers))
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if reply.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of a new bucket, with the environment pointed at its server."""
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return s3_server.new_bucket()


@pytest.fixture
def s3_requests(bucket, s3_server, monkeypatch):
    """Sends clients through the counting proxy, and gives its list of requests."""
    with s3_server.counting() as (endpoint, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield requests
