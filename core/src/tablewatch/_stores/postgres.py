"""The checkpoint store that replicas share: three tables in PostgreSQL.

Every call is one message, which the server runs as one transaction, so a replica that stalls holds
no lock. Nothing is set or prepared beyond that transaction: behind a pooler in transaction mode,
the next one may run on another connection, and this one may go to another program.
"""

from __future__ import annotations

import os
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from tablewatch._install import install_advice
from tablewatch._model.errors import CheckpointError, ConfigError, PluginError
from tablewatch._model.text import hide_secrets
from tablewatch._plugins.store import CheckpointStore, Heartbeat, Record

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ImportError:
    raise PluginError(
        "the PostgreSQL store needs psycopg", install_advice("tablewatch[postgres]")
    ) from None

_CONNECTIONS = 4
_SECONDS = 10
_MIGRATION_LOCK = int.from_bytes(b"TBLW")
# Append only: tablewatch_migrations has a row for each of these steps that a database has had.
_MIGRATIONS = [
    """
    CREATE TABLE tablewatch_migrations (version integer PRIMARY KEY);
    CREATE TABLE tablewatch_checkpoints (
        name text COLLATE "C",
        table_url text COLLATE "C",
        revision bigint NOT NULL,
        data text NOT NULL,
        PRIMARY KEY (name, table_url)
    );
    CREATE TABLE tablewatch_heartbeats (
        key text COLLATE "C" PRIMARY KEY,
        written timestamptz NOT NULL,
        data text NOT NULL
    )
    """,
]
# Whatever the database's defaults are: a crash cannot take a swap back, and a lost race is an
# answer, not a serialization failure.
_SETTINGS = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('statement_timeout', %s, true),
        set_config('search_path', coalesce(%s, current_setting('search_path')), true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END;
"""
# In libpq's `options`, where a backslash keeps a space from ending the value.
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)
# Rows are written in the order of their keys, so that two batches cannot deadlock on them.
_BEAT = """
    WITH given AS (SELECT * FROM unnest(%s::text[], %s::text[]) AS given (key, data)),
    gone AS (
        DELETE FROM tablewatch_heartbeats WHERE key IN (SELECT key FROM given WHERE data IS NULL)
    )
    INSERT INTO tablewatch_heartbeats
    SELECT key, now(), data FROM given WHERE data IS NOT NULL ORDER BY key
    ON CONFLICT (key) DO UPDATE SET written = excluded.written, data = excluded.data
"""


class PostgresStore(CheckpointStore):
    def __init__(self, url: str) -> None:
        settings = _parse(url)
        given = str(settings.get("connect_timeout") or os.environ.get("PGCONNECT_TIMEOUT", ""))
        self._seconds = (int(given) if given.isdecimal() else 0) or _SECONDS
        settings.setdefault("fallback_application_name", "tablewatch")
        settings.setdefault("keepalives_idle", 60)
        settings.update(connect_timeout=self._seconds, client_encoding="UTF8")
        # A pooler refuses this option or drops it, so each transaction sets it instead.
        options = settings.get("options", os.environ.get("PGOPTIONS", ""))
        self._search_path = None
        for path in _SEARCH_PATH.findall(options):
            self._search_path = re.sub(r"\\(.)", r"\1", path)
            settings["options"] = _SEARCH_PATH.sub("", options).strip()
        self._conninfo = make_conninfo(**settings)
        place = ":".join(str(settings[part]) for part in ("host", "port") if part in settings)
        self._shown = f"postgresql://{place}/{settings.get('dbname', '')}"
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._idle: list[_Connection] = []

    def load(self, name: str, table: str) -> Record | None:
        rows = self._run(
            "SELECT revision, data FROM tablewatch_checkpoints WHERE name = %s AND table_url = %s",
            name,
            table,
        )
        return Record(*rows[0]) if rows else None

    def swap(self, name: str, table: str, revision: int, data: str) -> bool:
        if revision == 0:
            sql = (
                "INSERT INTO tablewatch_checkpoints (data, name, table_url, revision)"
                " VALUES (%s, %s, %s, %s + 1) ON CONFLICT DO NOTHING"
            )
        else:
            sql = (
                "UPDATE tablewatch_checkpoints SET data = %s, revision = revision + 1"
                " WHERE name = %s AND table_url = %s AND revision = %s"
            )
        return bool(self._run(f"{sql} RETURNING 1", data, name, table, revision))

    def keys(self) -> list[tuple[str, str]]:
        return self._run("SELECT name, table_url FROM tablewatch_checkpoints ORDER BY 1, 2")

    def records(self) -> dict[tuple[str, str], Record]:
        rows = self._run("SELECT name, table_url, revision, data FROM tablewatch_checkpoints")
        return {(name, table): Record(revision, data) for name, table, revision, data in rows}

    def revisions(self) -> dict[tuple[str, str], int]:
        rows = self._run("SELECT name, table_url, revision FROM tablewatch_checkpoints")
        return {(name, table): revision for name, table, revision in rows}

    def beat(self, heartbeats: Mapping[str, str | None]) -> None:
        self._run(_BEAT, list(heartbeats), list(heartbeats.values()))

    def heartbeats(self, prefix: str) -> list[Heartbeat]:
        rows = self._run(
            "SELECT key, extract(epoch FROM clock_timestamp() - written)::float8, data"
            " FROM tablewatch_heartbeats WHERE starts_with(key, %s) ORDER BY key",
            prefix,
        )
        return [Heartbeat(*row) for row in rows]

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _run(self, sql: str, *values: object) -> list[Any]:
        if not self._slots.acquire(timeout=self._seconds):
            raise self._failure(TimeoutError(f"no answer in {self._seconds} s"))
        try:
            with self._connection() as connection:
                return connection.run(sql, *values)
        except (psycopg.Error, OSError, UnicodeError) as error:
            raise self._failure(error) from None
        finally:
            self._slots.release()

    @contextmanager
    def _connection(self) -> Iterator[_Connection]:
        reused = self._reusable()
        connection = reused or _Connection(self._conninfo, self._seconds, self._search_path)
        try:
            if not reused:
                self._migrate(connection)
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def _reusable(self) -> _Connection | None:
        with suppress(IndexError):
            while (connection := self._idle.pop()).was_dropped():
                connection.close()
            return connection
        return None

    def _migrate(self, connection: _Connection) -> None:
        while (version := self._version(connection)) < len(_MIGRATIONS):
            try:
                connection.run(
                    f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK}); {_MIGRATIONS[version]};"
                    f" INSERT INTO tablewatch_migrations VALUES ({version + 1})"
                )
            except psycopg.DatabaseError:
                # It is no failure if another replica took the step first.
                if connection.closed or self._version(connection) == version:
                    raise

    def _version(self, connection: _Connection) -> int:
        if connection.run("SELECT to_regclass('tablewatch_migrations')") == [(None,)]:
            return 0
        [(version,)] = connection.run("SELECT coalesce(max(version), 0) FROM tablewatch_migrations")
        if version > len(_MIGRATIONS):
            raise CheckpointError(
                f"the state in {self._shown} is from a newer release (schema {version})",
                "It was left as it is. Upgrade tablewatch.",
            )
        return int(version)

    def _failure(self, error: Exception) -> CheckpointError:
        errors = psycopg.errors
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            advice = "Let its role create and write the tablewatch_ tables in its schema."
        elif isinstance(error, errors.ReadOnlySqlTransaction):
            advice = "Connect to the primary."
        elif isinstance(error, errors.ProgrammingError | errors.InternalError):
            advice = "Its tablewatch_ tables were left as they are. Restore them from a backup."
        elif "unsupported startup parameter" in str(error):
            advice = "The pooler takes no options: set them with ALTER ROLE ... SET instead."
        else:
            advice = "Check the server, the URL and the password; nothing is lost meanwhile."
        reason = " ".join(str(error).partition("\n")[0].split())
        return CheckpointError(f"the state in {self._shown} cannot be used ({reason})", advice)


class _Connection:
    """A connection whose statements end in time, even if the server has frozen."""

    def __init__(self, conninfo: str, seconds: int, search_path: str | None) -> None:
        # With values bound here, one message can hold several statements.
        self._connection = psycopg.connect(
            conninfo, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.ClientCursor
        )
        self._settings = f"{seconds}s", search_path
        self._seconds = seconds
        # A second handle on libpq's socket, to look at it and to cut it.
        self._socket = socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._socket.setblocking(False)

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def run(self, sql: str, *values: object) -> list[Any]:
        # The server's own timeout comes first, since it also ends the statement.
        timer = threading.Timer(self._seconds + 1, self._cut)
        timer.daemon = True
        timer.start()
        try:
            cursor = self._connection.execute(_SETTINGS + sql, (*self._settings, *values))
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []
        except psycopg.OperationalError:
            if self._socket.fileno() == -1:
                raise TimeoutError(f"no answer in {self._seconds} s") from None
            raise
        finally:
            timer.cancel()

    def was_dropped(self) -> bool:
        """An idle connection has nothing to read, unless the server has gone away."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _cut(self) -> None:
        with suppress(OSError, ValueError), socket.socket(fileno=self._socket.detach()) as cut:
            cut.shutdown(socket.SHUT_RDWR)


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, UnicodeError):
        settings: dict[str, Any] = conninfo_to_dict(f"postgresql:{url.partition(':')[2]}")
        # A password with a bare "@" or "/" spills into these, and they are shown in errors.
        place = f"{settings.get('host', '')}{settings.get('dbname', '')}"
        if "@" not in place and re.fullmatch(r"[\d,]*", settings.get("port", "")):
            hide_secrets(settings)
            return settings
    # libpq's own message quotes the URL.
    raise ConfigError(
        "the state's PostgreSQL URL is not valid",
        "Write it like postgresql://user:password@host:5432/database?sslmode=require, with the "
        "password percent-encoded or in PGPASSWORD.",
    )
