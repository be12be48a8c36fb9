"""Processes that run one config, and a webhook that knows which of them is calling."""

import itertools
import os
import subprocess

from tests.support.cli import TABLEWATCH


def sink_url(receiver):
    return f"{receiver.url}/hook#token_env=REPLICA&timeout=2s"


def sender(request):
    return request.headers["authorization"].removeprefix("Bearer ")


class Replicas(dict):
    """The running processes, by name."""

    def __init__(self, config):
        self._config = config
        self._numbers = itertools.count(1)
        self._log = config.with_suffix(".log")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in list(self):
            self.kill(name)

    def start(self):
        name = f"replica-{next(self._numbers)}"
        arguments = [TABLEWATCH, "watch", "--config", str(self._config)]
        self[name] = self.launch(arguments, os.environ | {"REPLICA": name}, self._log)
        return name

    def launch(self, arguments, environment, log):
        with log.open("a") as output:
            return subprocess.Popen(arguments, env=environment, stdout=output, stderr=output)

    def kill(self, name):
        """Give the exit status, which is not SIGKILL's if the process had ended by itself."""
        process = self.pop(name)
        process.kill()
        return process.wait()

    def log(self):
        return self._log.read_text()
