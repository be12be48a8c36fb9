"""The default checkpoint store: one SQLite file."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
from collections.abc import Mapping
from typing import Any

from tablewatch._model.errors import CheckpointError, ConfigError
from tablewatch._plugins.store import CheckpointStore, Heartbeat, Record
from tablewatch._storage.address import local_path

_APPLICATION_ID = int.from_bytes(b"TBLW")
_BUSY_SECONDS = 30
_MEMORY = ":memory:"
# As in SQLAlchemy: sqlite:///relative.db, sqlite:////absolute.db.
_PREFIX = re.compile(r"sqlite:///|file:(?!//)", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(?:localhost)?(/.+)", re.IGNORECASE)
# Taken for a path, a server's mistyped address would give each replica a state of its own.
_NOT_A_PATH = re.compile(
    r"://|^\s*(?:[a-z][\w+.-]+:/|(?:host|dbname|user|password) ?=[^/]* )", re.I
)
# Append only: a file's user_version is the number of these steps that it has had.
_MIGRATIONS = [
    [
        """CREATE TABLE checkpoints (
            name TEXT NOT NULL,
            table_url TEXT NOT NULL,
            revision INTEGER NOT NULL,
            data TEXT NOT NULL,
            PRIMARY KEY (name, table_url)
        )""",
        """CREATE TABLE heartbeats (
            key TEXT PRIMARY KEY,
            written REAL NOT NULL,
            data TEXT NOT NULL
        )""",
    ],
]


def file_of(location: str, folder: str = "") -> str:
    """The absolute path that a state names, or `:memory:`."""
    if match := _FILE_URL.fullmatch(location):
        location = local_path(match[1])
    elif match := _PREFIX.match(location):
        location = location[match.end() :]
    if not location or _NOT_A_PATH.search(location):
        # It is not quoted, since it may hold a password.
        raise ConfigError(
            "the state is neither a path nor a store's URL",
            "Write it like state.db, sqlite:///state.db or postgresql://user@host/database.",
        )
    if location == _MEMORY:
        return location
    return os.path.abspath(os.path.join(folder, os.path.expanduser(location)))


class SqliteStore(CheckpointStore):
    def __init__(self, location: str) -> None:
        self.path = file_of(location)
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def load(self, name: str, table: str) -> Record | None:
        rows = self._run(
            "SELECT revision, data FROM checkpoints WHERE name = ? AND table_url = ?", name, table
        )
        return Record(*rows[0]) if rows else None

    def swap(self, name: str, table: str, revision: int, data: str) -> bool:
        if revision == 0:
            sql = "INSERT INTO checkpoints VALUES (?2, ?3, ?4 + 1, ?1) ON CONFLICT DO NOTHING"
        else:
            sql = (
                "UPDATE checkpoints SET data = ?1, revision = revision + 1"
                " WHERE name = ?2 AND table_url = ?3 AND revision = ?4"
            )
        return bool(self._run(f"{sql} RETURNING 1", data, name, table, revision))

    def keys(self) -> list[tuple[str, str]]:
        return self._run("SELECT name, table_url FROM checkpoints ORDER BY 1, 2")

    def records(self) -> dict[tuple[str, str], Record]:
        rows = self._run("SELECT name, table_url, revision, data FROM checkpoints")
        return {(name, table): Record(revision, data) for name, table, revision, data in rows}

    def revisions(self) -> dict[tuple[str, str], int]:
        rows = self._run("SELECT name, table_url, revision FROM checkpoints")
        return {(name, table): revision for name, table, revision in rows}

    def beat(self, heartbeats: Mapping[str, str | None]) -> None:
        with self._lock:
            try:
                with self._connected() as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for key, data in heartbeats.items():
                        if data is None:
                            connection.execute("DELETE FROM heartbeats WHERE key = ?", (key,))
                        else:
                            row = key, time.time(), data
                            connection.execute("REPLACE INTO heartbeats VALUES (?, ?, ?)", row)
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from None

    def heartbeats(self, prefix: str) -> list[Heartbeat]:
        rows = self._run(
            "SELECT key, written, data FROM heartbeats"
            " WHERE key >= ?1 AND key < ?1 || char(0x10FFFF) ORDER BY key",
            prefix,
        )
        return [Heartbeat(key, time.time() - written, data) for key, written, data in rows]

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def _run(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._connected().execute(sql, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self.path) or os.curdir, exist_ok=True)
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            # FULL syncs the log at each commit, so a power cut cannot take a swap back.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            if self._schema_version(connection) < len(_MIGRATIONS):
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _schema_version(self, connection: sqlite3.Connection) -> int:
        application, version, objects = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION_ID and (application or version or objects):
            raise CheckpointError(
                f"{self.path} is another program's database", "Name another file as the state."
            )
        if version > len(_MIGRATIONS):
            raise CheckpointError(
                f"the state file {self.path} is from a newer release (schema {version})",
                "It was left as it is. Upgrade tablewatch.",
            )
        return int(version)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # SQLite does not wait here when two processes create one file at once.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        connection.execute("BEGIN IMMEDIATE")
        for step in _MIGRATIONS[self._schema_version(connection) :]:
            for statement in step:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")
        connection.execute("COMMIT")

    def _failure(self, error: Exception) -> CheckpointError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return CheckpointError(
                f"the state file {self.path} is corrupt ({error})",
                "It was left as it is. Restore it from a backup, or move it away to enroll again.",
            )
        return CheckpointError(
            f"the state file {self.path} cannot be used ({error})",
            "Check that its folder is writable and its disk has room.",
        )
