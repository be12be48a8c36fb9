"""With an interval of an hour, only a wake-up can bring these events."""

import json
import os
import shutil
import sys
import threading
import time
from queue import Empty, SimpleQueue

import pytest
from click.testing import CliRunner

from tablewatch import ConfigError, Table
from tablewatch._cli import cli
from tablewatch._plugins.registry import registry_of
from tablewatch.plugin import Opener, Sleeper, WakeSource
from tests.support.delta import Log
from tests.support.hudi import Timeline
from tests.support.iceberg_catalogs import ROWS, append, sql_catalog
from tests.support.iceberg_metadata import MetadataFolder
from tests.support.servers import wait_until


def status(fleet):
    arguments = ["status", "--config", str(fleet.path), "--offline"]
    return json.loads(CliRunner().invoke(cli, arguments).stdout or '{"tables": [{}]}')


def settle(service):
    """Wait out the polls that follow the start of a watch, which would hide a lost wake-up."""
    wait_until(lambda: service.wake_sources()[0].matched, "the watch to begin")
    polls_at_rest(service)


def polls_at_rest(service):
    """A lease that arrives during the first poll causes a second one."""
    while True:
        before = wait_until(service.polls.total, "the enrollment")
        time.sleep(0.5)
        if service.polls.total() == before:
            return before


def changes(fleet, count):
    wait_until(lambda: len(fleet.sink.events) >= count, f"event {count}", 20)
    return [each.change for each in fleet.sink.events]


class Told(WakeSource):
    """A plugin's source: it gives or raises what the test puts in."""

    news = None

    def listen(self, folders):
        try:
            news = self.news.get(timeout=0.05)
        except Empty:
            return []
        if isinstance(news, BaseException):
            raise news
        return [news]


@pytest.fixture
def news(monkeypatch):
    monkeypatch.setitem(registry_of().wake_sources, "told", Opener("told", lambda url: Told()))
    monkeypatch.setattr(Told, "news", SimpleQueue())
    return Told.news


def test_a_commit_wakes_a_table_of_each_format(fleet, tmp_path):
    writers = [Log(tmp_path / "a é").write, MetadataFolder(tmp_path / "b").append]
    writers += [Timeline(tmp_path / f"c{version}", version).write for version in (6, 9)]
    for write in writers:
        write()
    fleet.write("a é", "b", "c6", "c9", interval="1h", wake="local")
    with fleet.running() as service:
        settle(service)
        for write in writers:
            write()
        assert changes(fleet, 8) == ["enrollment"] * 4 + ["new_version"] * 4
        wait_until(lambda: {each["wake"] for each in status(fleet)["tables"]} == {"on"}, "status")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_stops_no_wake_up(fleet, tmp_path, caplog):
    log = Log(tmp_path / "lake/orders")
    fleet.write("lake/*", interval="1h", wake="local")
    with fleet.running() as service:
        settle(service)
        for count in (2, 3):
            (tmp_path / "lake" / os.fsdecode(b"caf\xe9")).write_text("")
            settle(service)
            log.write()
            assert changes(fleet, count)[-1] == "new_version"
    assert "No wake-ups" not in caplog.text


@pytest.mark.parametrize("how", ["deleted", "renamed", "its parent replaced", "link moved"])
def test_a_recreated_folder_is_watched_again(fleet, tmp_path, how):
    path = tmp_path / "lake/sales/orders"
    path.parent.mkdir(parents=True)
    if how == "link moved":
        path.symlink_to(Log(tmp_path / "old").path)
    else:
        Log(path)
    fleet.write(path, interval="1h", wake="local")
    with fleet.running() as service:
        settle(service)
        if how == "link moved":
            log = Log(tmp_path / "new")
            (tmp_path / "draft").symlink_to(log.path)
            (tmp_path / "draft").rename(path)
        else:
            if how != "deleted":
                (path if how == "renamed" else tmp_path / "lake").rename(tmp_path / "old")
            log = Log(path)
        changes(fleet, 2)
        settle(service)
        log.write()
        assert changes(fleet, 3) == ["enrollment", "recreated", "new_version"]


@pytest.mark.parametrize(("pattern", "new"), [("lake/*", "lake/b"), ("lake/**", "lake/x/y/b")])
def test_a_pattern_finds_and_drops_tables_at_once(fleet, tmp_path, pattern, new):
    first = Log(tmp_path / "lake/a")
    fleet.write(pattern, interval="1h", wake="local")
    with fleet.running() as service:
        settle(service)
        (tmp_path / new).mkdir(parents=True)
        settle(service)
        fleet.sink.wait_for(log := Log(tmp_path / new), 0)
        settle(service)
        log.write()
        fleet.sink.wait_for(log, 1)
        shutil.rmtree(first.path)
        wait_until(lambda: len(service.jobs) == 2, "the table to be dropped", 20)


def test_a_burst_is_a_few_polls(fleet, log):
    fleet.write("orders", interval="1h", wake="local")
    with fleet.running() as service:
        settle(service)
        before, start = service.polls.total(), time.monotonic()
        for _ in range(200):
            log.write()
            time.sleep(0.01)
        fleet.sink.wait_for(log, 200)
        assert service.polls.total() - before <= 6 + time.monotonic() - start


@pytest.mark.parametrize(
    "entry", ['[[watch]]\ntable = "orders"', '[[group]]\nname = "g"\ntables = "orders"']
)
def test_a_timer_that_runs_out_does_not_wait_for_the_interval(fleet, log, entry):
    fleet.write(text=entry, interval="1h", wake="local", quiet_period="1s")
    with fleet.running() as service:
        settle(service)
        log.write()
        assert len(changes(fleet, 2)) == 2


def test_a_catalog_that_learns_of_a_commit_after_its_file_is_asked_again(fleet, tmp_path, news):
    catalog = sql_catalog(tmp_path)
    append(table := catalog.create_table("sales.orders", ROWS.schema))
    options = f"[watch.options.catalog]\nuri = '{catalog.properties['uri']}'"
    fleet.write("iceberg://lake/sales.orders", text=options, interval="1h", wake="told")
    with fleet.running() as service:
        wait_until(service.polls.total, "the enrollment")
        news.put(f"{table.location()}/metadata/00002-a.metadata.json")
        wait_until(lambda: service.polls.total() > 1, "a poll that is too early")
        append(table)
        assert changes(fleet, 2) == ["enrollment", "new_version"]


def test_status_counts_what_is_foreign_or_malformed_and_data_files_wake_nothing(fleet, log, news):
    fleet.write("orders", interval="1h", wake="told")
    with fleet.running() as service:
        polls = polls_at_rest(service)
        url = log.path.as_uri()
        for each in (f"{url}/part.parquet", "", "nonsense", f"{url}2/_delta_log/1.json"):
            news.put(each)
        expected = [{"name": "told", "matched": 0, "ignored": 3, "error": None}]
        wait_until(
            lambda: [w["wake_sources"] for w in status(fleet)["watchers"]] == [expected], "it"
        )
        assert service.polls.total() == polls


def test_lost_news_costs_only_delay_and_status_shows_it(fleet, log, news):
    fleet.write("orders", interval="200ms", wake="told")
    with fleet.running():
        fleet.sink.wait_for(log, 0)
        log.write()
        fleet.sink.wait_for(log, 1)
        wait_until(lambda: "no wake-up came" in status(fleet)["tables"][0]["wake"], "status")
        news.put(log.file(1).as_uri())
        wait_until(lambda: status(fleet)["tables"][0]["wake"] == "on", "status to clear")


def test_a_source_that_panics_is_shown_and_what_it_missed_is_polled(fleet, log, news, monkeypatch):
    fleet.write("orders", interval="1h", wake="told")
    with fleet.running() as service, monkeypatch.context() as patch:
        wait_until(service.polls.total, "the enrollment")
        patch.setattr(Told, "listen", lambda *given: exec("raise BaseException('panic')"))
        wait_until(lambda: status(fleet)["tables"][0]["problems"] == ["unwoken"], "status")
        assert "panic" in status(fleet)["tables"][0]["wake"]
        log.write()
        patch.undo()
        fleet.sink.wait_for(log, 1)
        wait_until(lambda: status(fleet)["healthy"], "status to clear")


def test_a_full_inotify_table_costs_only_delay(fleet, log, monkeypatch):
    def full(*paths, **options):
        raise OSError("OS file watch limit reached")
        yield

    monkeypatch.setattr("watchfiles.watch", full)
    fleet.write("orders", interval="200ms", wake="local")
    with fleet.running():
        wait_until(lambda: "max_user_watches" in str(status(fleet)["tables"]), "status")
        log.write()
        fleet.sink.wait_for(log, 1)


@pytest.mark.parametrize("wake", ["locl", "local:/x", "sqs://", "sqs://q?secret=hunter2"])
def test_a_wrong_setting_stops_the_start(fleet, log, wake):
    fleet.write("orders", wake=wake)
    with pytest.raises(ConfigError) as caught, fleet.running():
        pass
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("source", ["table", "feed", "feed/day-*.parquet", "feed/day-1.parquet"])
def test_a_sleeper_is_woken_by_its_own_source_only(log, tmp_path, source):
    (tmp_path / "feed").mkdir()
    writers = [(tmp_path / "feed/day-1.parquet").touch, log.write]
    own, other = writers[::-1] if source == "table" else writers

    def slept(seconds, meanwhile):
        start = time.monotonic()
        threading.Timer(0.1, meanwhile).start()
        sleeper.sleep(seconds)
        return time.monotonic() - start >= seconds

    with Sleeper("local", Table(log.path) if source == "table" else tmp_path / source) as sleeper:
        assert not slept(30, lambda: None)  # What came before the watch began is looked for.
        assert slept(0.6, other)
        assert not slept(30, own)
