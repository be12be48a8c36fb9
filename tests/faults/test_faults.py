"""While writers commit, everything else fails: `./run nox -s faults`.

Three replicas share a PostgreSQL state and send to a webhook. Most kills are aimed at a replica
that is in the middle of a delivery, since a kill at a random time mostly finds it idle.
"""

import json
import queue
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.faults.audit import Audit
from tests.faults.forked import ForkedReplicas
from tests.faults.writers import Delta, Iceberg, writing
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.receiver import Receiver
from tests.support.replicas import sender, sink_url
from tests.support.s3 import S3Server
from tests.support.servers import wait_until

pytestmark = pytest.mark.faults

KILLS = 100
# A kill that finds no delivery for this long takes any replica, which bounds the run.
AIM_SECONDS = 1.2
LEASE_SECONDS = 2
CONFIG = """
state = "{state}"
sink = "{sink}"
interval = "250ms"
lease = "{lease}s"
max_backoff = "500ms"

[[group]]
name = "group"
tables = {members}
"""
WATCHES = """
[[watch]]
table = "{url}"
name = "newest"

[[watch]]
table = "{url}"
name = "each"
every_commit = true
"""


class Webhook(Receiver):
    """Keeps the events that it has taken. It can hold a request while its sender is killed."""

    def __init__(self):
        super().__init__()
        self.taken = []
        self.failing = False
        self._traps = queue.SimpleQueue()

    def answer(self, request):
        if self.failing:
            return random.choice([500, 500, (429, {"Retry-After": "1"}), b"", "hang"])
        keep = True
        with suppress(queue.Empty):
            caught, release, keep = self._traps.get_nowait()
            caught.put(sender(request))
            release.wait()
        if not keep:
            return 500
        self.taken.append(request.json()["data"])
        return 200

    def catch(self, release, keep):
        """Hold the next request until `release` is set, and give its sender."""
        caught = queue.SimpleQueue()
        self._traps.put((caught, release, keep))
        try:
            return caught.get(timeout=AIM_SECONDS)
        except queue.Empty:
            with suppress(queue.Empty):
                self._traps.get_nowait()
            return None


class Faults:
    def __init__(self, replicas, webhook, postgres, s3):
        self.replicas, self.webhook, self.postgres, self.s3 = replicas, webhook, postgres, s3
        self.kills, self.outages = Counter(), Counter()
        self._stalled = None
        self._choosing = threading.Lock()

    def run(self):
        outages = [self.fail_sink, self.restart_postgres, self.restart_s3, self.stall_replica]
        with ThreadPoolExecutor(1) as pool:
            begun = []
            for number in range(KILLS):
                if number % 8 == 4:
                    outage = outages[len(begun) % len(outages)]
                    begun.append(pool.submit(outage))
                    self.outages[outage.__name__.replace("_", " ")] += 1
                self.kill_replica()
        for each in begun:
            each.result()

    def kill_replica(self):
        moment = random.choice(["before the sink had it", "before the reply", "after the reply"])
        release = threading.Event()
        try:
            name = self.webhook.catch(release, keep=moment != "before the sink had it")
            with self._choosing:
                if name not in self.replicas or name == self._stalled:
                    name = random.choice([each for each in self.replicas if each != self._stalled])
                    moment = "at any time"
                elif moment == "after the reply":
                    release.set()
                    time.sleep(random.uniform(0, 0.01))
                assert self.replicas.kill(name) == -signal.SIGKILL, self.replicas.log()[-3000:]
        finally:
            release.set()
        self.kills[moment] += 1
        self.replicas.start()
        # Leaves time for commits, and for the tables to change hands.
        time.sleep(random.uniform(0.2, 0.6))

    def fail_sink(self):
        self.webhook.failing = True
        time.sleep(2.5)
        self.webhook.failing = False

    def restart_postgres(self):
        self.postgres.stop(crash=True)
        time.sleep(1)
        self.postgres.start()

    def restart_s3(self):
        self.s3.stop()
        time.sleep(1)
        self.s3.start()

    def stall_replica(self):
        """The oldest is stopped until its lease has lapsed and others have moved on."""
        with self._choosing:
            self._stalled, process = next(iter(self.replicas.copy().items()))
        process.send_signal(signal.SIGSTOP)
        time.sleep(2 * LEASE_SECONDS)
        process.send_signal(signal.SIGCONT)
        time.sleep(1)
        self._stalled = None


def audit(deliveries, commits, members):
    result = Audit()
    events = result.distinct(deliveries)
    for url in commits:
        for name in ("newest", "each"):
            own = [each for each in events if (each["name"], each.get("table")) == (name, url)]
            result.check_sequence(own)
            result.check_table(own, commits[url], every_commit=name == "each")
    firings = [each for each in events if each["change"] == "group"]
    result.check_sequence(firings)
    for url in members:
        own = [each for firing in firings for each in firing["events"] if each["table"] == url]
        result.check_table(own, commits[url], every_commit=False)
    return result


def test_no_data_commit_is_lost_whatever_fails(tmp_path, monkeypatch):
    with ExitStack() as stack:
        postgres = stack.enter_context(PostgresServer())
        s3 = stack.enter_context(S3Server(tmp_path / "s3"))
        webhook = stack.enter_context(Webhook())
        for name, value in s3.environment().items():
            monkeypatch.setenv(name, value)
        bucket, catalog = s3.new_bucket(), sql_catalog(tmp_path)
        tables = [Delta(f"{bucket}/t{number}") for number in range(3)]
        tables.append(Iceberg(catalog, "sales.returns"))
        members = [tables[0].url, tables[-1].url]

        settings = {"state": postgres.url(), "sink": sink_url(webhook), "lease": LEASE_SECONDS}
        config = CONFIG.format(**settings, members=json.dumps(members))
        config += "".join(WATCHES.format(url=table.url) for table in tables)
        (tmp_path / "tablewatch.toml").write_text(config)
        replicas = stack.enter_context(ForkedReplicas(tmp_path / "tablewatch.toml"))
        for _ in range(3):
            replicas.start()
        # Commits before an enrollment would be covered by it, and prove nothing.
        first = {table.url: table.commits() for table in tables}
        wait_until(lambda: not audit(webhook.taken[:], first, members).lost, "the enrollments")

        faults = Faults(replicas, webhook, postgres, s3)
        started = time.monotonic()
        with writing(tables, pause=1):
            faults.run()
        commits = {table.url: table.commits() for table in tables}
        deadline = time.monotonic() + 30
        while audit(webhook.taken[:], commits, members).lost and time.monotonic() < deadline:
            time.sleep(0.5)

    result = audit(webhook.taken, commits, members)
    written = {url: sum(each.values()) for url, each in commits.items()}
    report = {
        "seconds": round(time.monotonic() - started),
        "SIGKILLs": f"{faults.kills.total()}: {dict(faults.kills)}",
        "outages": dict(faults.outages),
        "data commits": sum(written.values()),
        "events": result.events,
        "data commits lost": len(result.lost),
        "duplicates": result.duplicates,
        "wrong events": len(result.wrong),
        "events chain": "no" if result.breaks else "yes",
    }
    print("", *(f"{name:<18} {value}" for name, value in report.items()), sep="\n")
    assert (result.lost, result.breaks[:3], result.wrong[:3]) == ([], [], [])
    assert "Traceback" not in replicas.log()
    assert PASSWORD not in replicas.log()
    # A run in which little was written, or no kill met a delivery, would pass for nothing.
    assert min(written.values()) >= 20
    assert KILLS - faults.kills["at any time"] >= 20
    assert result.duplicates > 0
