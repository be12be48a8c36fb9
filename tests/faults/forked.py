"""Replicas that start at once. On a busy machine, new interpreters are killed while importing."""

import multiprocessing
import os
import sys

from tests.support.replicas import Replicas

_CONTEXT = multiprocessing.get_context("forkserver")
# Only imports are shared: the server that forks has opened no table, store or sink.
_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "obstore.store",
        "tablewatch._cli.watch",
        "tablewatch._sinks.webhook",
        "tablewatch._stores.postgres",
        "tablewatch_delta._plugin",
        "tablewatch_delta._history.reader",
        "tablewatch_iceberg._plugin",
    ]
)


def _main(arguments, environment, log):
    from tablewatch._cli import main

    os.environ.update(environment)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.argv = arguments
    main()


class _Process(_CONTEXT.Process):
    """As much of `Popen` as the fault run uses."""

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self):
        self.join()
        return self.exitcode


class ForkedReplicas(Replicas):
    def launch(self, arguments, environment, log):
        process = _Process(target=_main, args=(arguments, environment, log))
        process.start()
        return process
