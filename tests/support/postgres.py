"""A PostgreSQL server on loopback, and a PgBouncer in front of it."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.servers import conda_program, free_port, wait_until

USER, PASSWORD = "tablewatch", "dummy-pg-password"
# PostgreSQL refuses to run as root.
_AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class PostgresServer:
    def __init__(self):
        self.programs = conda_program("postgresql=17", "postgres").parent
        self.port = free_port()

    def __enter__(self):
        # pytest's temporary folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="tablewatch-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        if _AS_USER:
            for path in (self.folder, self.folder / "password"):
                os.chown(path, _AS_USER["user"], _AS_USER["group"])
            # So is a checkout in root's home.
            if not all(folder.stat().st_mode & stat.S_IXOTH for folder in self.programs.parents):
                copy = shutil.copytree(self.programs.parent, self.folder / "tools", symlinks=True)
                self.programs = copy / "bin"
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        subprocess.run(
            [self.programs / "initdb", *options, f"--username={USER}", "--pwfile=password", "data"],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
            **_AS_USER,
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        settings = [
            f"--port={self.port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--shared_buffers=16MB",
            # Tests kill the server, never the machine, so the page cache is as good as the disk.
            "--fsync=off",
        ]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", "-D", "data", *settings],
                cwd=self.folder,
                stderr=log,
                **_AS_USER,
            )
        wait_until(self._ready, "PostgreSQL")

    def stop(self, crash=False):
        """With `crash`, nothing is flushed, and the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    @contextmanager
    def frozen(self):
        """The server keeps its connections open, and answers nothing."""
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        children = parent.children()
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in [*children, parent]:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"state_{uuid.uuid4().hex[:12]}"
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        check = [self.programs / "pg_isready", "--quiet", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.run([*check, "-U", USER, "-d", "postgres"]).returncode == 0


@contextmanager
def pgbouncer(server):
    """Gives the port of a pooler in transaction mode, for each of the server's databases.

    It takes its two connections in turn, so a client's next transaction runs on the other.
    """
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        raise RuntimeError("This test needs PgBouncer: apt-get install pgbouncer")
    port = free_port()
    (server.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
    (server.folder / "pgbouncer.ini").write_text(f"""[databases]
* = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
server_idle_timeout = 5
server_login_retry = 1
""")

    def is_ready():
        assert process.poll() is None, (server.folder / "pgbouncer.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with open(server.folder / "pgbouncer.log", "w") as log:
        command = [program, "pgbouncer.ini"]
        process = subprocess.Popen(command, cwd=server.folder, stderr=log, **_AS_USER)
    try:
        wait_until(is_ready, "PgBouncer")
        yield port
    finally:
        process.kill()
        process.wait()


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
