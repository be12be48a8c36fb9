"""A webhook: a structured CloudEvent, signed the Standard Webhooks way."""

from __future__ import annotations

import base64
import hmac
import os
import re
import socket
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote

import msgspec

from tablewatch._model.errors import ConfigError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.text import hide_secrets
from tablewatch._plugins.sink import Sink
from tablewatch._sinks import retries
from tablewatch._sinks.refusal import refusal
from tablewatch._sinks.retries import RequestError
from tablewatch._sinks.urls import HttpAddress, parse_options

_SECRET_VARIABLE = "TABLEWATCH_WEBHOOK_SECRET"
# A proxy would take these for its own machine.
_LOOPBACK = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_URI_MARKS = "/:@!$&'()*+,;=?"


class WebhookSink(Sink):
    def __init__(self, url: str) -> None:
        url, _, fragment = url.partition("#")
        options = parse_options("webhook", fragment, **retries.OPTIONS, secret_env="", token_env="")
        self._address = HttpAddress("webhook", url)
        self.identity = self._address.identity
        self._retries = retries.Retries(options, self._address)
        signed = options["secret_env"] or _SECRET_VARIABLE in os.environ
        self._keys = _keys(options["secret_env"] or _SECRET_VARIABLE) if signed else []
        self._address.secrets |= {base64.b64encode(key).decode().rstrip("=") for key in self._keys}
        self._headers = {
            "Content-Type": "application/cloudevents+json; charset=utf-8",
            "User-Agent": "tablewatch",
        }
        if options["token_env"]:
            token = _token(options["token_env"])
            self._headers["Authorization"] = f"Bearer {token}"
            self._address.secrets.add(token)
        elif login := self._address.login:
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        # Unlike the default opener, this one has no handler that follows a redirect.
        self._opener = urllib.request.OpenerDirector()
        if not _LOOPBACK.fullmatch(self._address.origin):
            self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(_Handler())
        self._opener.add_handler(urllib.request.UnknownHandler())

    def __call__(self, event: Event | GroupEvent) -> None:
        body = msgspec.json.encode(_cloud_event(event))
        # A header is ASCII, and in the signed text a full stop ends the id.
        message_id = quote(event.dedup_id, safe=_URI_MARKS).replace(".", "%2E")
        connections: list[HTTPConnection] = []
        try:
            self._retries.run(lambda: self._post(message_id, body, connections))
        except RequestError as error:
            # This ends the thread of a request that was given up.
            for connection in connections:
                with suppress(OSError, AttributeError):
                    connection.sock.shutdown(socket.SHUT_RDWR)
            raise refusal(self, event, error.reason, error.advice) from None

    def _post(self, message_id: str, body: bytes, connections: list[HTTPConnection]) -> None:
        timestamp = str(int(time.time()))
        headers = self._headers | {"webhook-id": message_id, "webhook-timestamp": timestamp}
        if self._keys:
            signed = f"{message_id}.{timestamp}.".encode() + body
            digests = [base64.b64encode(hmac.digest(key, signed, "sha256")) for key in self._keys]
            headers["webhook-signature"] = " ".join(f"v1,{each.decode()}" for each in digests)
        request = _Request(self._address.url, body, headers)
        request.connections = connections
        try:
            reply = self._opener.open(request, timeout=self._retries.timeout)
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise RequestError(getattr(cause, "strerror", None) or str(cause)) from None
        except HTTPException:
            raise RequestError("its reply is not HTTP") from None

        def read(size: int) -> bytes:
            with reply:
                return bytes(reply.read(size))

        retries.check_status(reply.status, reply.headers["Retry-After"], read)
        reply.close()


class _Request(urllib.request.Request):
    connections: list[HTTPConnection]


class _Handler(urllib.request.HTTPSHandler, urllib.request.HTTPHandler):
    """Lists each connection in its request, so that another thread can cut it."""

    def do_open(self, http_class: Any, req: Any, **options: Any) -> HTTPResponse:
        def connect(*arguments: Any, **settings: Any) -> Any:
            req.connections.append(http_class(*arguments, **settings))
            return req.connections[-1]

        return super().do_open(connect, req, **options)


def _cloud_event(event: Event | GroupEvent) -> dict[str, object]:
    if isinstance(event, Event):
        source = quote(event.table, safe=f"{_URI_MARKS}%")
        optional = {"subject": event.version, "time": event.timestamp}
    else:
        source, optional = f"urn:tablewatch:group:{quote(event.name, safe='')}", {}
    return {
        "specversion": "1.0",
        "id": event.dedup_id,
        "source": source,
        "type": f"tablewatch.{event.change}",
        **{name: value for name, value in optional.items() if value},
        "datacontenttype": "application/json",
        "data": event.to_dict(),
    }


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        # Someone may have written the secret where the variable's name belongs.
        name = variable if re.fullmatch(r"[A-Z0-9_]+", variable) else "that the URL names"
        raise ConfigError(
            f"the webhook's environment variable {name} has no value", "Put the secret in it."
        )
    for word in value.split():
        hide_secrets({"secret": word})
    return value


def _keys(variable: str) -> list[bytes]:
    """There are several while a secret is being rotated."""
    texts = [word.removeprefix("whsec_").rstrip("=") for word in _secret(variable).split()]
    with suppress(ValueError):
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
        if all(keys):
            return keys
    raise ConfigError(
        f"{variable} is not a Standard Webhooks secret",
        "Make one with: echo whsec_$(openssl rand -base64 32)",
    )


def _token(variable: str) -> str:
    token = _secret(variable)
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{variable} cannot be sent in a header", "Give one line of ASCII.")
    return token


def open_sink(url: str) -> Sink:
    return WebhookSink(url)
