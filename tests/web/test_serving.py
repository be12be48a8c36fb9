"""`tablewatch ui`, and the page beside /metrics."""

import json
import re
import socket
import sys

from tablewatch import CheckpointError, open_store
from tablewatch._fleet.last_events import read_last_event
from tablewatch._fleet.metrics import serve_metrics
from tests.support import cli
from tests.support.servers import free_port, wait_until
from tests.support.web import fetch, listed, ui, words

DELIVERED = r"Last event \d+ s ago Change new_version"


def test_ui_serves_a_state_on_loopback_and_only_to_its_own_name(fleet, log):
    fleet.write("orders")
    fleet.once()
    with ui("--state", fleet.state) as url:
        assert url.startswith("http://127.0.0.1:")
        assert listed(fetch(url)[1]) == ["orders"]
        assert "at version 0, the newest" in words(fetch(f"{url}?table={log.path.as_uri()}")[1])
        assert fetch(url, "HEAD") == (200, "")
        assert fetch(url, "POST")[0] == 501
        assert fetch(f"{url}templates/style.css")[0] == 404
        hosts = ["localhost:1", "[::1]:1", "127.0.0.1.example.com", "["]
        assert [fetch(url, Host=host)[0] for host in hosts] == [200, 200, 403, 403]


def test_ui_names_a_missing_state_and_a_port_in_use(fleet, log):
    assert "there is no state file" in cli.run("ui", "--state", fleet.state, status=1).stderr
    fleet.write("orders")
    fleet.once()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        failed = cli.run("ui", "--config", fleet.path, "--port", port, status=1)
    assert "Give another address or port" in failed.stderr


def test_a_service_serves_health_and_the_page_without_the_metrics_extra(
    fleet, log, monkeypatch, caplog
):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    fleet.write("orders")
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    with fleet.running() as service, serve_metrics(service, "127.0.0.1", port):
        fleet.sink.wait_for(log, 0)
        log.write()
        table = f"{url}?table={log.path.as_uri()}"
        wait_until(lambda: re.search(DELIVERED, words(fetch(table)[1])), "the event")
        assert json.loads(fetch(f"{url}health")[1])["healthy"]
        assert fetch(f"{url}metrics")[0] == 501
    assert "Install tablewatch[metrics]" in caplog.text


def test_a_last_event_outlasts_a_failed_write_and_idle_polls_write_none(fleet, log):
    fleet.write("orders")
    writes = []

    def failing_once(store):
        beat = store.beat

        def counted(beats):
            if any(key.startswith("event/") for key in beats):
                writes.append(beats)
                if len(writes) == 1:
                    raise CheckpointError("the store is down")
            beat(beats)

        store.beat = counted
        return store

    with fleet.running(wrap=failing_once) as service, open_store(fleet.state) as store:
        found = wait_until(lambda: read_last_event(store, "default", log.path.as_uri()), "a write")
        polls = service.polls["ok"]
        wait_until(lambda: service.polls["ok"] > polls + 5, "idle polls")
    assert ([found], len(writes)) == (fleet.sink.events, 2)
