"""The HTTP server of `tablewatch ui`, and of the service's `metrics` address."""

from __future__ import annotations

import gc
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

from tablewatch._model.errors import TablewatchError
from tablewatch._model.text import describe_error

log = logging.getLogger("tablewatch")

#: Status, headers and body.
Reply = tuple[int, dict[str, str], bytes]


def plain(status: int, text: str) -> Reply:
    return status, {"Content-Type": "text/plain; charset=utf-8"}, f"{text}\n".encode()


@contextmanager
def serve(routes: Mapping[str, Callable[[str], Reply]], host: str, port: int) -> Iterator[str]:
    """Answer GET and HEAD in the background, and give the URL. A route takes the query."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            self.wfile.write(self._answer())

        def do_HEAD(self) -> None:
            self._answer()

        def _answer(self) -> bytes:
            status, headers, body = self._route()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def _route(self) -> Reply:
            path, _, query = self.path.partition("?")
            if path not in routes:
                return plain(404, f"There is only {', '.join(routes)}")
            # Any web site can point a name of its own at 127.0.0.1, and then read what is there.
            if path == "/" and private and not _is_local(self.headers.get("Host", "localhost")):
                return plain(403, f"Open this page as {url}")
            try:
                return routes[path](query)
            except Exception as error:
                log.error("A request for %s failed: %s", path, describe_error(error))
                return plain(500, "This failed. The log says why.")

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # HTTPServer's own looks the host's name up, which can take many seconds.
        server_bind = TCPServer.server_bind

        def handle_error(self, request: object, client_address: object) -> None:
            log.debug("A request failed.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except (OSError, UnicodeError) as error:
        raise TablewatchError(
            f"nothing can be served at {host}:{port} ({error})", "Give another address or port."
        ) from None
    # A page makes several objects for each table. By default, collecting is a third of its time.
    gc.set_threshold(20_000)
    with server:
        private = ipaddress.ip_address(server.socket.getsockname()[0]).is_loopback
        shown = f"[{host}]" if ":" in host else host
        url = f"http://{shown}:{server.server_address[1]}/"
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
