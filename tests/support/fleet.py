"""Runs the service in a thread, with a sink that a test controls."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager

from tablewatch import open_store
from tablewatch._fleet.config import load_config
from tablewatch._fleet.service import Service
from tablewatch.plugin import Sink
from tests.support.servers import wait_until


class Recorder(Sink):
    """`before` is called with each event, and may raise or block."""

    def __init__(self):
        self.events = []
        self.before = lambda event: None

    def __call__(self, event):
        self.before(event)
        self.events.append(event)

    def versions(self, log):
        url = log.path.as_uri()
        return [each.version for each in self.events if getattr(each, "table", None) == url]

    def wait_for(self, log, version):
        wait_until(lambda: str(version) in self.versions(log), f"version {version}", 20)


class Fleet:
    """A config file in a folder, with the state beside it."""

    def __init__(self, folder):
        self.path = folder / "tablewatch.toml"
        self.state = folder / "state.db"
        self.sink = Recorder()

    def write(self, *tables, text="", **top):
        top = {"state": "state.db", "interval": "30ms", "lease": "1s", **top}
        lines = [f"{key} = {json.dumps(value)}" for key, value in top.items()]
        lines += [f"[[watch]]\ntable = '{table}'" for table in tables]
        self.path.write_text("\n".join([*lines, text]), encoding="utf-8")

    def once(self, status=0):
        """Give the events of one run."""
        before = len(self.sink.events)
        with open_store(self.state) as store:
            assert self._service(store, self.sink, once=True).run() == status
        return self.sink.events[before:]

    @contextmanager
    def running(self, sink=None, wrap=lambda store: store):
        with open_store(self.state) as store:
            service = self._service(wrap(store), sink or self.sink, once=False)
            thread = threading.Thread(target=service.run)
            thread.start()
            try:
                yield service
            finally:
                service.stop()
                thread.join()

    def _service(self, store, sink, once):
        return Service(load_config(str(self.path), {}), store, defaultdict(lambda: sink), once)
