"""An HTTP receiver on loopback that records its requests and answers as it is told."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    time: float

    def json(self):
        return json.loads(self.body)


class Trickle(bytes):
    hung_up = False


class Receiver(ThreadingHTTPServer):
    """A reply is a status, a (status, headers) pair, "hang", or bytes to send as they are.

    After a `Trickle`'s bytes come more, one at a time, until the sender hangs up.
    """

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        #: Used up first, in order; then `otherwise` answers.
        self.replies = []
        self.otherwise = 200
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, request):
        self.requests.append(request)
        return self.replies.pop(0) if self.replies else self.otherwise


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # The sender may be killed at any moment.
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size or (self.command == "POST" and not body):
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body, time.monotonic())
        reply = self.server.answer(request)
        if reply == "hang":
            self.server.closing.wait()
        elif isinstance(reply, bytes):
            self.wfile.write(reply)
            try:
                while isinstance(reply, Trickle) and not self.server.closing.wait(0.05):
                    self.wfile.write(b"x")
            except OSError:
                reply.hung_up = True
        else:
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
