"""Java servers from Maven Central, on a network that has only loopback.

Some servers cannot be told an address, and listen on every interface. So the test and its server
move into a network namespace of their own, where every port is free as well.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from tests.support.servers import tool_folder, wait_until

_CLONE_NEWNET = 0x40000000
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tablewatch</groupId><artifactId>server</artifactId><version>1</version>
  <dependencyManagement><dependencies>{boms}</dependencies></dependencyManagement>
  <dependencies>{artifacts}</dependencies>
</project>
"""


def class_path(name, artifacts, boms=()):
    """The jars of `group:artifact:version[:classifier]` and all they need, fetched on first use."""
    pom = _POM.format(
        artifacts="".join(map(_dependency, artifacts)),
        boms="".join(_dependency(each, "<type>pom</type><scope>import</scope>") for each in boms),
    )
    with tool_folder(f"{name}-{hashlib.sha256(pom.encode()).hexdigest()[:8]}") as folder:
        if not (folder / "complete").exists():
            if not shutil.which("mvn"):
                raise RuntimeError(f"Install Maven and Java 17: this test needs {name}")
            folder.mkdir(exist_ok=True)
            (folder / "pom.xml").write_text(pom)
            command = ["mvn", "-B", "-q", _COPY, "-DoutputDirectory=jars"]
            subprocess.run(command, cwd=folder, check=True)
            (folder / "complete").touch()
    return f"{folder}/jars/*"


@contextmanager
def java_server(jars, main, *arguments, folder, ready_url, env=None):
    """Run a main class in `folder` for the length of the block, once `ready_url` answers.

    In the block this thread, and the threads and processes that it starts, reach only this server
    and others that they start. Threads that were running already do not reach it.
    """
    command = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", jars, main, *arguments]
    log = folder / "server.log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        try:
            with build_opener(ProxyHandler({})).open(ready_url, timeout=10):
                return True
        except OSError:
            return False

    with _loopback_only(), log.open("w") as output:
        environment = os.environ | (env or {})
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
        try:
            wait_until(is_ready, main, 300)
            yield process
        finally:
            process.kill()
            process.wait()


@contextmanager
def _loopback_only():
    # os.unshare and os.setns came with Python 3.12.
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(_CLONE_NEWNET):
            cause = os.strerror(ctypes.get_errno())
            raise RuntimeError(f"Run this test as root: it needs a network namespace ({cause})")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


def _dependency(coordinates, more=""):
    tags = ("groupId", "artifactId", "version", "classifier")
    parts = zip(tags, coordinates.split(":"), strict=False)
    elements = "".join(f"<{tag}>{text}</{tag}>" for tag, text in parts)
    return f"<dependency>{elements}{more}</dependency>"
