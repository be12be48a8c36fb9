"""Starts a workspace for a test, and keeps the clients from reaching anything else."""

import os
import socket
from contextlib import contextmanager


def forget_workspaces(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("DATABRICKS_", "ARM_", "HTTP_PROXY", "HTTPS_PROXY")):
            monkeypatch.delenv(name)


@contextmanager
def running_workspace(folder, monkeypatch, **options):
    # Imported here, so that collecting the tests does not load the connector.
    from tests.databricks.loopback.server import Workspace

    outward, resolve = [], socket.getaddrinfo

    def only_loopback(host, *arguments, **keywords):
        if host not in ("127.0.0.1", "localhost"):
            outward.append(host)
            raise OSError(f"{host} is not on loopback")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    forget_workspaces(monkeypatch)
    with Workspace(folder, **options) as workspace:
        for name, value in workspace.environment().items():
            monkeypatch.setenv(name, value)
        yield workspace
    assert not outward
    assert not [each for each in workspace.requests if "telemetry" in each or "feature" in each]
    assert not workspace.warehouse.sessions, "an open session keeps a warehouse running"
