"""Real servers on loopback: where their programs come from, and how they are run."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"


@contextmanager
def tool_folder(name):
    """A folder for a downloaded tool, locked so that parallel runs fill it once."""
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield TOOLS / name


def conda_program(package, program):
    """The path of a program from conda-forge, installed on first use."""
    with tool_folder(package.partition("=")[0]) as prefix:
        path = prefix / "bin" / program
        if not path.exists():
            if not shutil.which("micromamba"):
                raise RuntimeError(
                    f"Install micromamba: this test takes {package} from conda-forge"
                )
            create = ["create", "--quiet", "--yes", "--prefix", prefix, "--override-channels"]
            subprocess.run(["micromamba", *create, "-c", "conda-forge", package], check=True)
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def freeze(pid):
    """Stop a process, and wait for all its threads: they run on for a moment after the signal."""

    def is_running(thread):
        with suppress(OSError):
            return (thread / "stat").read_text().rpartition(") ")[2][0] not in "TZX"
        return False

    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    wait_until(lambda: not any(map(is_running, threads.glob("*"))), f"process {pid} to stop")
