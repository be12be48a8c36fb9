"""What a service keeps beside its checkpoints. A replica of a later release goes on from it."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

from tablewatch import open_store
from tablewatch._fleet.leases import Leases
from tablewatch._fleet.reports import SourceReport, read_reports
from tablewatch._fleet.wakeups.relay import Relay
from tests.support.delta import Log
from tests.support.fleet import Fleet
from tests.support.receiver import Receiver
from tests.support.servers import wait_until

STORED = Path(__file__).with_name("schema_1.json").read_text()
FLEET = "a622801454e293ba"


def put(store, text=STORED, prefix=""):
    beats = json.loads(text).items()
    store.beat({key: json.dumps(data) for key, data in beats if key.startswith(prefix)})


@pytest.fixture
def store():
    with open_store(":memory:") as store:
        put(store)
        yield store


@pytest.mark.parametrize(
    ("prefix", "settings", "told"),
    [
        ("alert/", {"max_commit_age": "1d"}, []),
        ("alert/", {}, ["has recovered"]),
        ("alert/recreated/", {}, ["was recreated"]),
    ],
)
def test_a_channel_is_told_only_what_it_has_not_had(tmp_path, prefix, settings, told):
    Log(tmp_path / "orders")
    fleet = Fleet(tmp_path)
    with Receiver() as channel:
        url = channel.url.replace("http:", "json:")
        text = STORED.replace("CHANNEL", sha256(url.encode()).hexdigest()[:16])
        with open_store(fleet.state) as store:
            put(store, text.replace("file:///lake", tmp_path.as_uri()), prefix)
        fleet.write("orders", alerts=[url], **settings)
        fleet.once()
    assert [each.json()["title"].partition("/orders ")[2] for each in channel.requests] == told


def test_another_replicas_lease_is_respected(store):
    leases = Leases(store, FLEET, "new", 600, set)
    gained = leases.renew({})
    assert leases.replicas == 2
    assert gained
    assert gained.isdisjoint(range(8))


def test_a_report_tells_of_wake_ups_and_alerts(store):
    (report,) = read_reports(store)
    assert report.state == "running"
    assert report.tables["default", "file:///lake/orders"].wake == "on"
    assert report.wake_sources == [SourceReport("local", matched=1, ignored=0, error=None)]
    assert "did not take an alert" in report.alerts_error


def test_another_replicas_news_is_heard(store):
    heard = []
    relay = Relay(store, FLEET, lambda: True, heard.extend)
    relay.start()
    try:
        # Written again and again, since news is old after a few seconds.
        wait_until(lambda: put(store) or heard, "the news", 20)
    finally:
        relay.stop()
    assert heard == ["file:///lake/orders/"]
