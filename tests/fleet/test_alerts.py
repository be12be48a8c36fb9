"""Alerts, through Apprise to a receiver on loopback."""

import json
import shutil
import time
from contextlib import ExitStack

import pytest

from tablewatch import ConfigError, SinkError
from tests.support.delta import Log, info, metadata
from tests.support.receiver import Receiver
from tests.support.servers import wait_until


class Channel(Receiver):
    @property
    def apprise(self):
        return self.url.replace("http:", "json:") + "/hunter2"

    def titles(self):
        return [each.json()["title"].rpartition("/")[2] for each in self.requests]

    def wait_for(self, count):
        wait_until(lambda: len(self.requests) >= count, f"alert {count}", 30)
        return self.titles()


@pytest.fixture
def channel(monkeypatch):
    for name, seconds in {"_LOOK_SECONDS": 0.05, "_LEAST_QUIET": 0.7, "_SHARE": 1}.items():
        monkeypatch.setattr(f"tablewatch._fleet.alerts.alerter.{name}", seconds)
    with Channel() as channel:
        yield channel


def damage(log):
    log.write()
    whole = log.file(log.head).read_text()
    log.file(log.head).write_text("{")
    return lambda: log.file(log.head).write_text(whole)


def test_single_runs_tell_each_change_of_state_once(fleet, log, channel):
    fleet.write("orders", alerts=[channel.apprise])
    fleet.once()
    repair = damage(log)
    fleet.once(status=1)
    fleet.once(status=1)
    repair()
    fleet.once()
    log.recreate()
    fleet.once()
    fleet.once()
    assert channel.titles() == ["orders is failing", "orders has recovered", "orders was recreated"]
    failing, recovered, _ = (each.json() for each in channel.requests)
    assert (failing["type"], recovered["type"]) == ("failure", "success")
    assert "00001.json" in failing["message"]
    assert b"hunter2" not in fleet.state.read_bytes()


def test_a_pattern_recovers_and_is_told_of_when_it_fails_again(fleet, log, tmp_path, channel):
    fleet.write("orders", "lake/*", alerts=[channel.apprise])
    fleet.once(status=1)
    Log(tmp_path / "lake/a")
    fleet.once()
    shutil.rmtree(tmp_path / "lake")
    fleet.once(status=1)
    assert channel.titles() == ["* is failing", "* has recovered", "* is failing"]


def test_stale_and_expiring_are_told_and_pass(fleet, log, channel):
    def keep(days):
        setting = {"delta.logRetentionDuration": f"interval {days} days"}
        log.commit(info("SET"), metadata(log.id, **setting))

    fleet.write("orders", alerts=channel.apprise, max_commit_age="1d", min_history_left="3d")
    for step in (lambda: keep(9), lambda: keep(2), lambda: keep(2), lambda: keep(9)):
        step()
        fleet.once()
    log.write(timestamp=int(time.time() * 1000))
    fleet.once()
    states = ["is stale", "is expiring", "is stale", "has recovered"]
    assert channel.titles() == [f"orders {each}" for each in states]


def test_replicas_send_one_digest_and_a_restart_repeats_nothing(fleet, tmp_path, channel):
    logs = [Log(tmp_path / f"t{number}") for number in range(30)]
    settings = {"interval": "200ms", "max_backoff": "200ms", "lease": "3s"}
    fleet.write("t*", alerts=[channel.apprise], **settings)
    with ExitStack() as stack:
        services = [stack.enter_context(fleet.running()) for _ in range(2)]
        wait_until(lambda: all(each.polls["ok"] > 60 for each in services), "both replicas")
        repairs = list(map(damage, logs))
        assert channel.wait_for(1) == ["tablewatch: tables: 30 failing"]
    assert "t1 is failing. Same cause.\n" in channel.requests[0].json()["message"]
    assert "And 10 more" in channel.requests[0].json()["message"]
    with fleet.running() as service:
        wait_until(lambda: service.polls["failed"] > 300, "polls")
        for repair in repairs:
            repair()
        assert channel.wait_for(2)[1:] == ["tablewatch: tables: 30 recovered"]


def test_a_dead_channel_delays_no_event_and_no_other_and_is_told_later(fleet, tmp_path, channel):
    good, bad = Log(tmp_path / "good"), Log(tmp_path / "bad")
    damage(bad)
    with Channel() as dead:
        dead.otherwise = "hang"
        urls = [f"{dead.apprise}?rto=60", channel.apprise]
        fleet.write("good", "bad", alerts=urls, interval="200ms", lease="3s")
        with fleet.running() as service:
            assert dead.wait_for(1) == channel.wait_for(1) == ["bad is failing"]
            good.write()
            fleet.sink.wait_for(good, 1)
            dead.otherwise = 200
            dead.closing.set()
            assert "URL 1 of alerts (json)" in wait_until(service.alerts_error, "the failure")
            assert dead.wait_for(2) == ["bad is failing"] * 2
            wait_until(lambda: not service.alerts_error(), "the channel to be back")
    assert len(channel.requests) == 1


def test_a_group_members_recreation_is_told(fleet, log, channel):
    fleet.write(text='[[group]]\nname = "g"\ntables = "orders"', alerts=channel.apprise)
    fleet.once()
    shutil.rmtree(log.path)
    Log(log.path)
    fleet.once()
    assert channel.titles() == ["orders (group:g) was recreated"]


def test_no_name_or_error_can_mention_anyone(fleet, log, channel):
    def refuse(event):
        raise SinkError(f"it said {words}")

    words = "<!channel> @everyone <at>all</at> <@U123> [here](https://x.invalid)"
    fleet.write("orders", alerts=channel.apprise, name=words)
    fleet.sink.before = refuse
    fleet.once(status=1)
    sent = json.dumps(channel.requests[0].json(), ensure_ascii=False)
    assert sent.count("everyone") == 3
    assert not any(each in sent for each in ("<", ">", "@e", "@U", "]("))


@pytest.mark.parametrize("alerts", ["nosuch://hunter2", "hunter2", [["hunter2"]]])
def test_a_wrong_url_stops_the_start_and_is_not_shown(fleet, log, alerts, caplog):
    fleet.write("orders", alerts=alerts)
    with pytest.raises(ConfigError, match="URL") as caught:
        fleet.once()
    assert "hunter2" not in str(caught.value) + caplog.text
