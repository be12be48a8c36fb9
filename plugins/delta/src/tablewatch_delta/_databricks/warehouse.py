"""Runs read-only statements on a SQL warehouse, each within a deadline."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

from databricks import sql
from databricks.sdk.service.sql import WarehousesAPI
from databricks.sql.exc import RequestError

from tablewatch import TablewatchError
from tablewatch_delta._databricks.errors import DatabricksDeltaTableError
from tablewatch_delta._databricks.settings import Settings
from tablewatch_delta._databricks.sql_errors import explain, is_transient, reason
from tablewatch_delta._databricks.workspace import Workspace

if TYPE_CHECKING:
    from databricks.sql.client import Connection, Cursor

log = logging.getLogger("tablewatch.delta")
# The connector logs as an error each failure that it then raises, and that is retried or
# explained here. Its other users in this process keep those lines.
_in_our_call = ContextVar("in_our_call", default=False)
logging.getLogger("databricks.sql.backend.thrift_backend").addFilter(
    lambda record: record.levelno < logging.ERROR or not _in_our_call.get()
)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_SOCKET_SECONDS = 60
_Result = TypeVar("_Result")


class Warehouse:
    """A session opens with the first statement. Close it, or the warehouse cannot stop."""

    def __init__(self, host: str, settings: Settings) -> None:
        self._workspace = Workspace.of(host, settings)
        self._settings = settings
        self._http_path = settings.http_path
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        return str(self._settings.warehouse or self._settings.http_path)

    def rows(self, statement: str) -> list[dict[str, Any]]:
        """A small result, by column name."""

        def fetch(cursor: Cursor) -> list[dict[str, Any]]:
            with cursor:
                names = [column[0] for column in cursor.description or ()]
                return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

        return self.run(statement, fetch)

    def run(self, statement: str, take: Callable[[Cursor], _Result]) -> _Result:
        """Execute a statement and hand its cursor to `take`, in a new session if this one dies."""
        context = copy_context()
        context.run(_in_our_call.set, True)
        return context.run(self._run, statement, take)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            connection.close()
        except Exception:
            # It gives up at the first cursor that fails to close, leaving the session open.
            with suppress(Exception):
                connection.session.close()

    def _run(self, statement: str, take: Callable[[Cursor], _Result]) -> _Result:
        deadline, pause = time.monotonic() + self._settings.timeout, _FIRST_PAUSE
        while True:
            try:
                cursor = self._connect(deadline).cursor()
                with _cancelled_at(deadline, cursor):
                    cursor.execute(statement)
                return take(cursor)
            except TablewatchError:
                raise
            except Exception as error:
                self.close()
                if not is_transient(error):
                    if isinstance(error, RequestError):
                        # The token may have been replaced, or the warehouse under its name.
                        self._workspace.sign_out()
                        self._http_path = self._settings.http_path
                    raise explain(error, self.name) from None
                if time.monotonic() + pause >= deadline:
                    raise DatabricksDeltaTableError(
                        f"the warehouse {self.name} gave no answer within "
                        f"{self._settings.timeout:g} s ({reason(error)})",
                        "Check that it can start and be reached, or raise the timeout option.",
                    ) from None
                log.info("Waiting for the warehouse %s: %s", self.name, reason(error))
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _connect(self, deadline: float) -> Connection:
        if self._connection is None:
            config = self._workspace.config
            self._http_path = self._http_path or self._find_path()
            address, seconds = urlsplit(config.host), max(deadline - time.monotonic(), 1)
            options: dict[str, Any] = {}
            if address.scheme != "https" or address.port:
                options["_connection_uri"] = f"{config.host}/{self._http_path.lstrip('/')}"
            # The SDK trusts these certificates, and one setting should serve both clients.
            if os.path.isfile(bundle := os.environ.get("REQUESTS_CA_BUNDLE", "")):
                options["_tls_trusted_ca_file"] = bundle
            self._connection = sql.connect(
                server_hostname=address.netloc,
                http_path=self._http_path,
                credentials_provider=lambda: config.authenticate,
                user_agent_entry="tablewatch",
                enable_telemetry=False,
                _disable_pandas=True,
                _socket_timeout=min(seconds, _SOCKET_SECONDS),
                # Its own retries, which obey Retry-After, would go on for 15 minutes.
                _retry_stop_after_attempts_count=2,
                _retry_stop_after_attempts_duration=seconds,
                _retry_delay_min=_FIRST_PAUSE,
                **options,
            )
        return self._connection

    def _find_path(self) -> str:
        with self._workspace.rest_errors():
            warehouses = list(WarehousesAPI(self._workspace.client).list())
        for each in warehouses:
            if each.name == self._settings.warehouse:
                path = each.odbc_params and each.odbc_params.path
                return path or f"/sql/1.0/warehouses/{each.id}"
        names = ", ".join(sorted(str(each.name) for each in warehouses)[:20])
        raise DatabricksDeltaTableError(
            f"there is no SQL warehouse named {self.name!r} that these credentials can use",
            f"Grant CAN USE on it, or pick one of: {names or 'none'}.",
        )


@contextmanager
def _cancelled_at(deadline: float, cursor: Cursor) -> Iterator[None]:
    """The connector waits without end for a statement that a starting warehouse has queued."""
    done, late = threading.Event(), threading.Event()

    def cancel() -> None:
        seconds = deadline - time.monotonic()
        # Again and again, since a statement has no handle until the warehouse has taken it.
        while not done.wait(seconds):
            late.set()
            seconds = 1
            with suppress(Exception):
                cursor.cancel()

    threading.Thread(target=cancel, name="tablewatch-deadline", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        if late.is_set():
            raise TimeoutError("the query was still waiting or running")
