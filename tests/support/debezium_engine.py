"""Debezium's embedded engine, reading a PostgreSQL server on loopback into a file."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.java_servers import class_path
from tests.support.postgres import PASSWORD, USER
from tests.support.servers import wait_until

_ARTIFACTS = [
    f"io.debezium:debezium-{name}:3.7.1.Final" for name in ("embedded", "connector-postgres")
]


class Capture:
    """Each run has a file of its own, and starts from the offsets that the last one stored."""

    def __init__(self, server, folder):
        self._server, self._folder, self.files = server, folder, []
        self._jars = class_path("debezium", _ARTIFACTS)

    @contextmanager
    def running(self, settings):
        """The engine is killed at the end, so the next run repeats what it had not confirmed."""
        folder = self._folder
        properties = {
            "name": "capture",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": "127.0.0.1",
            "database.port": self._server.port,
            "database.user": USER,
            "database.password": PASSWORD,
            "database.dbname": "postgres",
            "topic.prefix": "shop",
            "offset.storage.file.filename": folder / "offsets",
            "poll.interval.ms": 50,
            "skipped.operations": "none",
            "converter.replace.null.with.default": "false",
        }
        lines = (f"{name}={value}\n" for name, value in (properties | settings).items())
        (folder / "properties").write_text("".join(lines))
        self.files.append(folder / f"run-{len(self.files)}.jsonl")
        java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8"]
        program = [Path(__file__).with_name("Capture.java"), folder / "properties"]
        with self.files[-1].open("w") as records, (folder / "log").open("w") as log:
            command = [*java, "-Dstdout.encoding=UTF-8", "-cp", self._jars, *program]
            self._process = subprocess.Popen(command, stdout=records, stderr=log)
        try:
            yield
        finally:
            self._process.kill()
            self._process.wait()

    def wait_for(self, text):
        def has_come():
            assert self._process.poll() is None, (self._folder / "log").read_text()
            written = self.files[-1].read_bytes()
            return text.encode() in written and written.endswith(b"\n")

        wait_until(has_come, f"Debezium to send {text}", 180)
