"""The page of a real state, with real tables behind it."""

import html
import re
import shutil
import threading
from urllib.parse import urlencode

import pytest

from tablewatch import Table, Watch, open_store
from tablewatch._fleet.config import load_config
from tablewatch._fleet.reports import SourceReport
from tablewatch._fleet.web import page as page_module
from tablewatch._fleet.web.watches import StatePage
from tests.support.delta import Log, add, info, metadata
from tests.support.servers import wait_until
from tests.support.watching import accept
from tests.support.web import listed, words


@pytest.fixture
def get(fleet):
    with open_store(fleet.state) as store:
        pages = []

        def get(status=200, **query):
            if not pages:
                pages.append(StatePage(store, load_config(str(fleet.path), {})))
            found, _, body = pages[0](urlencode(query))
            assert found == status
            return body.decode()

        yield get


def refuse(event):
    raise OSError("the line is down")


def test_what_needs_attention_comes_first_and_can_be_searched(fleet, get, tmp_path):
    for name in ("apples", "Bäume", "old"):
        Log(tmp_path / name)
    stale = "[[watch]]\ntable = 'old'\nmax_commit_age = '1s'"
    fleet.write("apples", "Bäume", "zebras", text=stale)
    fleet.once(status=1)
    assert listed(get()) == ["zebras", "old", "Bäume", "apples"]
    assert "2 of 4 watches need attention" in words(get())
    assert listed(get(q="bÄu")) == ["Bäume"]
    assert listed(get(q="folder  zeb")) == ["zebras"]
    assert listed(get(only="stale")) == ["old"]
    assert listed(get(only="ok", q="apples")) == ["apples"]
    assert "No watch matches" in get(q="pears")


def test_a_table_shows_its_commits_and_where_each_watch_stands(fleet, get, log):
    fleet.write("orders", text="[[watch]]\ntable = 'orders'\nname = 'slow'")
    fleet.once()
    log.write()
    fleet.sink.before = lambda event: event.name == "slow" and refuse(event)
    fleet.once(status=1)
    log.optimize()
    log.write(2)
    fleet.once(status=1)
    page = get(table=log.path.as_uri())
    assert re.findall(r'aria-label="(\d+ \w+) commit', page) == ["4 data", "1 maintenance"]
    text = words(page)
    assert "slow at version 1, 3 commits behind (2 with data)" in text
    assert "default at version 4, the newest" in text
    slow, default = text.split("Watch ")[1:]
    assert "the line is down" in slow
    assert "Once the cause is mended" in slow
    assert re.search("Last event, not yet delivered .* Version 0 → 1", slow)
    assert "Change new_version WRITE Version 1 → 4" in default

    fleet.sink.before = accept
    fleet.once()
    assert "failing" not in words(get(table=log.path.as_uri()))


def test_a_watch_of_an_earlier_table_is_not_placed_among_the_new_commits(fleet, get, log):
    fleet.write("orders")
    fleet.once()
    log.recreate()
    assert "of an earlier history" in get(table=log.path.as_uri())


def test_an_event_that_is_no_longer_the_last_is_not_shown(fleet, get, log):
    fleet.write("orders")
    fleet.once()
    assert "Change enrollment" in words(get(table=log.path.as_uri()))
    log.write()
    with Watch(log.path, state=fleet.state, adopt=True) as watch:
        watch.poll(accept)
    text = words(get(table=log.path.as_uri()))
    assert re.search(r"Last event \d+ s ago Version 1 ", text)
    assert "enrollment" not in text


def test_only_a_watched_table_is_read(fleet, get, log, tmp_path, monkeypatch):
    retired, unseen = Log(tmp_path / "retired"), Log(tmp_path / "orders_new")
    fleet.write("retired")
    fleet.once()
    fleet.write("orders")
    fleet.once()
    fleet.write("orders*")
    read, history = [], Table.history
    monkeypatch.setattr(Table, "history", lambda t, n: read.append(t.url) or history(t, n))
    url = log.path.as_uri()
    for table in (retired.path.as_uri(), unseen.path.as_uri(), unseen.path, f"{url}/../retired"):
        assert "Only tables that are watched" in get(404, table=table)
    get(404, table=f"{url}?branch=other")
    get(table=f"{url}*")
    assert read == []
    get(table=url)
    assert read == [url]


def test_names_stay_text_and_secrets_and_rows_stay_out(fleet, get, tmp_path):
    name = "<img src=x>&\"' #?%41\u202e"
    log = Log(tmp_path / name)
    parameters = {"predicate": "email = 'ada@example.com'"}
    log.commit(info("<b>DELETE", operationParameters=parameters, userMetadata="ticket-7"), add())
    options = "[[watch]]\ntable = '*img*'\nname = '<i>'\noptions = { token = 'open-sesame-1' }"
    fleet.write(text=options, sink="https://127.0.0.1:9/hooks/path-of-the-hook")

    def leak(event):
        raise OSError("<u>refused open-sesame-1")

    fleet.sink.before = leak
    fleet.once(status=1)
    [link] = re.findall(r'href="\?(table=[^"]*)"', get())
    with open_store(fleet.state) as store:
        status, _, body = StatePage(store, load_config(str(fleet.path), {}))(html.unescape(link))
    assert status == 200
    assert "<b>DELETE" in words(body.decode())
    for page in (get(), get(q='"><img src=x>'), body.decode()):
        assert not re.search("<img|<i>|<u>|<b>DEL|\u202e|sesame|ada@|ticket|of-the-hook", page)
    assert listed(get()) == [name.replace("\u202e", "\\u202e")]
    assert "<u>refused ***" in words(get())


def test_a_table_that_is_gone_or_hangs_still_has_a_page(fleet, get, log, monkeypatch):
    fleet.write("orders")
    fleet.once()
    shutil.rmtree(log.path)
    text = words(get(table=log.path.as_uri()))
    assert "Its commits cannot be drawn" in text
    assert "Read up to 0" in text
    release = threading.Event()
    monkeypatch.setattr(page_module, "_READ_SECONDS", 0.05)
    monkeypatch.setattr(Table, "history", lambda *_: release.wait())
    assert "no answer in 0.05 s" in get(table=log.path.as_uri())
    release.set()


def test_a_corrupt_checkpoint_is_named_and_nothing_is_written(fleet, get, log):
    fleet.write("orders")
    fleet.once()
    url = log.path.as_uri()
    with open_store(fleet.state) as store:
        assert store.swap("default", url, store.load("default", url).revision, "{")
        before = store.records(), [each.data for each in store.heartbeats("")]
        assert "the checkpoint is corrupt" in get()
        assert "Restore it from a backup" in get(table=url)
        assert (store.records(), [each.data for each in store.heartbeats("")]) == before


def test_a_state_that_cannot_be_read_is_no_empty_list(fleet, get):
    fleet.write("orders")
    fleet.state.write_bytes(b"not a database, by any stretch" * 100)
    assert "is corrupt" in get(503)


def test_the_list_learns_from_the_tables_which_are_expiring(fleet, get, log, tmp_path):
    Log(tmp_path / "lasting")
    log.commit(metadata(log.id, **{"delta.logRetentionDuration": "interval 1 hours"}))
    fleet.write("lasting", "orders", min_history_left="1d")
    fleet.once()
    wait_until(lambda: listed(get(only="expiring")) == ["orders"], "the table's retention")
    assert listed(get()) == ["orders", "lasting"]


def test_a_group_lists_its_members_and_they_show_its_event(fleet, get, log, tmp_path):
    Log(tmp_path / "payments")
    fleet.write(text="[[group]]\nname = 'billing'\ntables = ['orders', 'payments']")
    fleet.once()
    assert listed(get(table="group:billing")) == ["orders", "payments"]
    assert "Change enrollment" in words(get(table=log.path.as_uri()))


def test_wake_ups_and_alerts_that_do_not_work_are_named(fleet, get, log):
    fleet.write("orders")
    with fleet.running() as service:
        trouble = "no wake-ups from sqs: the queue is gone"
        service.wake_of = lambda job: trouble
        service.wake_sources = lambda: [SourceReport("sqs", 0, 0, trouble)]
        service.alerts_error = lambda: "URL 1 refused them"
        wait_until(lambda: listed(get(only="unwoken")) and "URL 1" in get(), "the next report")
        text = words(get(table=log.path.as_uri()))
    assert "Alerts are not being sent: URL 1 refused them" in text
    assert f"There are {trouble}" in text
    assert f"Wake-ups {trouble}" in text
    assert "URL 1" not in get()
