"""The watcher's two protocols, in Airflow's trigger runner."""

import json
import threading
import time

import pytest

from tests.support import iceberg_catalogs as iceberg
from tests.support.delta import Log
from tests.support.servers import wait_until

BOTH = pytest.mark.parametrize("acks", [True, False], ids=["acknowledged", "restarted"])
ICEBERG = "IcebergTableSnapshotTrigger"


class Remote:
    """The `Triggerer` in Airflow's process."""

    def __init__(self, airflow):
        self._airflow = airflow
        self.do("module.current = module.Triggerer({})")

    def do(self, statement, **names):
        header = "import tests.airflow_integration.triggerer as module; it = module.current"
        return self._airflow.execute(f"{header}\n{statement}", **names)

    def get(self, expression):
        return self.do(f"result = it.{expression}")

    def start(self, name, *kind, **arguments):
        arguments = {"poll_interval": 0.05} | arguments
        self.do("it.start(name, *kind, **arguments)", name=name, kind=kind, arguments=arguments)

    def connect(self, conn_id, **fields):
        self.do("it.connections[conn_id] = fields", conn_id=conn_id, fields=fields)

    def checkpoints(self):
        values = [value for key, value in self.get("state").items() if "tablewatch.watcher" in key]
        return [json.loads(each) if isinstance(each, str) else each for each in values]

    def health(self, table):
        records = [json.loads(v) for key, v in self.get("state").items() if ".health." in key]
        found = (each["watches"]["default"] for each in records if each["table"].endswith(table))
        return next(found, {})

    def events(self, name, count):
        """Wait for so many events, and for every checkpoint to be confirmed."""

        def ready():
            enough = len(self.get(f"events[{name!r}]")) >= count
            return enough and not any(each["pending"] for each in self.checkpoints())

        wait_until(ready, f"{count} events of {name}")
        return self.get(f"events[{name!r}]")

    def chain(self, name, count):
        return [(each["previous_version"], each["version"]) for each in self.events(name, count)]

    def reach(self, version):
        def positions():
            return [each["position"]["version"] for each in self.checkpoints()]

        wait_until(lambda: version in positions(), f"version {version} to be read")


@pytest.fixture
def triggerer(airflow):
    remote = Remote(airflow)
    yield remote
    remote.do("it.close()")


@pytest.fixture
def catalog(tmp_path, triggerer):
    """A REST catalog that wants a token, and the connection `lake` to it."""
    with iceberg.RestServer(iceberg.sql_catalog(tmp_path)) as server:
        server.token = "granted-token"
        triggerer.connect(
            "lake", conn_type="iceberg", host=server.uri, login="id", password="client-secret"
        )
        yield server


def new_table(catalog, name="orders"):
    return catalog.catalog.create_table(f"sales.{name}", iceberg.ROWS.schema)


@BOTH
def test_a_restart_catches_up_and_does_not_fire_for_an_unchanged_table(triggerer, log, acks):
    triggerer.start("orders", table=str(log.path), acks=acks)
    triggerer.events("orders", 1)
    triggerer.do("it.crash()")
    triggerer.start("orders", table=str(log.path), acks=acks)
    log.optimize()
    triggerer.reach("1")
    triggerer.do("it.crash()")
    log.write(2)
    triggerer.start("orders", table=str(log.path), acks=acks)
    assert triggerer.chain("orders", 2) == [(None, "0"), ("0", "3")]


@BOTH
def test_an_event_stays_pending_until_it_is_stored_and_is_then_sent_unchanged(triggerer, log, acks):
    triggerer.do("it.losing = True")
    triggerer.start("orders", table=str(log.path), acks=acks)
    wait_until(lambda: triggerer.get("lost"), "the event to be lost")
    time.sleep(0.3)
    [[pending]] = [each["pending"] for each in triggerer.checkpoints()]

    triggerer.do("it.crash(); it.losing = False")
    log.write()
    triggerer.start("orders", table=str(log.path), acks=acks)
    assert triggerer.chain("orders", 2) == [(None, "0"), ("0", "1")]
    assert triggerer.events("orders", 2)[0] == pending


def test_an_event_whose_acknowledgement_times_out_stays_pending(triggerer, log):
    # Airflow also ends the trigger, but the watcher must not count on that coming first.
    triggerer.do("it.losing = True; it.lingering = 1; it.time_out_after(0.5)")
    triggerer.start("orders", table=str(log.path))
    wait_until(lambda: triggerer.get("lost"), "the event to be lost")
    wait_until(lambda: not triggerer.get("running()"), "the trigger to be ended")
    [[pending]] = [each["pending"] for each in triggerer.checkpoints()]

    triggerer.do("it.time_out_after(300); it.lingering = 0; it.losing = False")
    assert triggerer.events("orders", 1) == [pending]


def test_only_a_parcel_that_was_yielded_and_acknowledged_by_all_counts_as_stored(airflow):
    source = """
        import asyncio
        from airflow.triggers.shared_stream import AdvanceItem, AdvanceOutcome
        from tablewatch_airflow import TableChangeTrigger

        async def stored(yielded, counts):
            loop = TableChangeTrigger.create_shared_stream_producer({"poll_interval": 60})
            delivery = asyncio.create_task(loop.deliver(loop, [{}]))
            await asyncio.sleep(0)
            beat, _ = await anext(loop.open_stream())
            beat.parcels[id(loop)].yielded = yielded
            await loop.advance([AdvanceItem(beat, AdvanceOutcome(*counts))])
            return await delivery

        async def all_cases():
            return await asyncio.gather(*(stored(*each) for each in cases))

        result = asyncio.run(all_cases())
    """
    # The counts are of subscribers that acknowledged, failed and rejected.
    cases = [(True, (2, 0, 0)), (True, (1, 1, 0)), (True, (1, 0, 1)), (False, (1, 0, 0))]
    assert airflow.execute(source, cases=cases) == [True, False, False, False]


@BOTH
def test_nothing_is_yielded_until_it_has_been_saved_as_pending(triggerer, log, acks):
    triggerer.do("it.failing_writes = 1000")
    triggerer.start("orders", table=str(log.path), acks=acks)
    wait_until(lambda: triggerer.get("failing_writes") < 999, "two writes to fail")
    assert triggerer.get("events") == {}
    triggerer.do("it.failing_writes = 0")
    assert triggerer.chain("orders", 1) == [(None, "0")]


@BOTH
def test_every_commit_of_a_long_backlog_arrives_in_order(triggerer, log, acks):
    log.write(130)
    triggerer.start("orders", table=str(log.path), acks=acks, baseline_version=0, every_commit=True)
    assert triggerer.chain("orders", 130) == [(str(n), str(n + 1)) for n in range(130)]


@BOTH
def test_two_watchers_of_one_table_do_not_take_each_others_events(triggerer, log, acks):
    triggerer.start("data", table=str(log.path), acks=acks)
    triggerer.start("all", table=str(log.path), acks=acks, kinds=["data", "maintenance"])
    triggerer.events("data", 1), triggerer.events("all", 1)
    triggerer.do("it.crash()")
    log.optimize()
    triggerer.start("data", table=str(log.path), acks=acks)
    triggerer.reach("1")
    triggerer.start("all", table=str(log.path), acks=acks, kinds=["data", "maintenance"])
    assert triggerer.chain("all", 2) == [(None, "0"), ("0", "1")]
    assert triggerer.chain("data", 1) == [(None, "0")]


def test_a_trigger_that_two_assets_share_keeps_its_checkpoint_too(triggerer, log):
    triggerer.start("both", table=str(log.path), assets=["first", "second"])
    triggerer.events("both", 1)
    triggerer.do("it.crash()")
    log.write()
    triggerer.start("both", table=str(log.path), assets=["first", "second"])
    assert triggerer.chain("both", 2) == [(None, "0"), ("0", "1")]


def test_an_idle_poll_asks_airflow_nothing(triggerer, log):
    triggerer.start("orders", table=str(log.path))
    triggerer.events("orders", 1)
    before = triggerer.get("requests")
    time.sleep(0.4)
    assert triggerer.get("requests") == before


def test_a_corrupt_checkpoint_is_reported_and_left_as_it_is(airflow, triggerer, log):
    triggerer.start("orders", table=str(log.path))
    triggerer.events("orders", 1)
    triggerer.do("it.crash(); it.state = dict.fromkeys(it.state, 'garbage')")
    log.write()
    triggerer.start("orders", table=str(log.path))
    wait_until(lambda: "the checkpoint is corrupt" in airflow.log.read_text(), "the warning")
    assert [v for key, v in triggerer.get("state").items() if "watcher" in key] == ["garbage"]


def test_a_missing_connection_is_named_logged_once_and_shown_until_the_watch_recovers(
    airflow, triggerer, catalog
):
    version = iceberg.append(new_table(catalog))
    triggerer.start("orders", table="iceberg://lake/sales.orders", conn_id="late")
    wait_until(lambda: triggerer.get("requests").get("GetConnection", 0) > 3, "several polls")
    failing = triggerer.health("orders")
    assert "the Airflow connection 'late' is not defined" in failing["error"]
    assert failing["last_poll"] is None
    assert airflow.log.read_text().count("connection 'late' is not defined. Create") == 1
    assert triggerer.get("requests")["PutVariable"] == 1

    triggerer.do("it.connections['late'] = it.connections['lake']")
    assert triggerer.events("orders", 1)[0]["conn_id"] == "late"
    well = triggerer.health("orders")
    assert (well["error"], well["last_error"], well["version"]) == (None, failing["error"], version)
    assert well["last_poll"] > well["last_commit"]


def test_fifty_tables_share_one_loop_connection_and_client(triggerer, catalog):
    tables = {f"t{number}": new_table(catalog, f"t{number}") for number in range(50)}
    expected = {name: iceberg.append(table) for name, table in tables.items()}
    for name in tables:
        triggerer.start(
            name, ICEBERG, table=f"sales.{name}", iceberg_conn_id="lake", poll_interval=1
        )
    for name in tables:
        assert triggerer.chain(name, 1) == [(None, expected[name])]
    newest = iceberg.append(tables["t7"])

    assert triggerer.chain("t7", 2)[1] == (expected["t7"], newest)
    assert sum(map(len, triggerer.get("events").values())) == 51
    assert len(triggerer.checkpoints()) == 50
    assert triggerer.get("loops()") == 1
    assert triggerer.get("requests")["GetConnection"] == 1
    assert sum(path.startswith("/v1/config") for path, _ in catalog.requests) == 1
    assert "client-secret" not in json.dumps([triggerer.get("state"), triggerer.get("events")])


def test_a_trigger_that_joins_late_starts_without_waiting_for_the_next_poll(triggerer, tmp_path):
    for name in ("early", "late"):
        triggerer.start(name, table=str(Log(tmp_path / name).path), poll_interval="1h")
        assert triggerer.chain(name, 1) == [(None, "0")]
    assert triggerer.get("loops()") == 1


def test_tables_that_fail_or_hang_hold_up_neither_the_others_nor_the_event_loop(
    airflow, triggerer, catalog, monkeypatch
):
    tables = {name: new_table(catalog, name) for name in ("hanging", "failing", "fine")}
    versions = {name: iceberg.append(table) for name, table in tables.items()}
    mended, load = threading.Event(), catalog.catalog.load_table

    def load_table(identifier):
        if identifier[-1] == "hanging":
            mended.wait()
        if identifier[-1] == "failing" and not mended.is_set():
            raise ConnectionAbortedError
        return load(identifier)

    monkeypatch.setattr(catalog.catalog, "load_table", load_table)
    monkeypatch.setattr(catalog, "handle_error", lambda *request: None)
    try:
        for name in tables:
            triggerer.start(name, ICEBERG, table=f"sales.{name}", iceberg_conn_id="lake")
        triggerer.events("fine", 1)
        iceberg.append(tables["fine"])
        triggerer.events("fine", 2)
        wait_until(lambda: triggerer.health("failing").get("error"), "a failure")
        assert triggerer.get("loops()") == 1
    finally:
        mended.set()
    for name in ("hanging", "failing"):
        assert triggerer.chain(name, 1) == [(None, versions[name])]


def test_the_iceberg_trigger_takes_over_the_providers_watermark_and_payload(triggerer, catalog):
    table = new_table(catalog)
    stale, reported, newest = (int(iceberg.append(table)) for _ in range(3))
    iceberg.compact(table)
    triggerer.do("it.state['orders/snapshot_id'] = reported", reported=reported)
    arguments = {"table": "sales.orders", "iceberg_conn_id": "lake", "last_seen_snapshot_id": stale}
    triggerer.start("orders", ICEBERG, **arguments)

    [event] = triggerer.events("orders", 1)
    assert (event["table"], event["branch"]) == ("sales.orders", "main")
    assert (event["snapshot_id"], event["previous_snapshot_id"]) == (newest, reported)
    assert (event["version"], event["table_url"]) == (str(newest), "iceberg://lake/sales.orders")


def test_the_iceberg_trigger_waits_for_its_table_and_fires_past_an_unknown_snapshot(
    triggerer, catalog
):
    arguments = {"table": "sales.orders", "iceberg_conn_id": "lake", "branch": "audit"}
    triggerer.start("orders", ICEBERG, **arguments, last_seen_snapshot_id=12345)
    wait_until(lambda: any(status == 404 for _, status in catalog.requests), "a first look")
    table = new_table(catalog)
    iceberg.append(table)
    on_branch = iceberg.append(table, branch="audit")
    [event] = triggerer.events("orders", 1)
    assert (event["branch"], event["snapshot_id"]) == ("audit", int(on_branch))


def test_the_iceberg_trigger_has_the_providers_arguments_and_defaults(airflow):
    theirs, ours = airflow.execute("""
        from airflow.providers.apache.iceberg.triggers import iceberg
        import tablewatch_airflow

        result = [
            module.IcebergTableSnapshotTrigger(table="a.b.c").serialize()[1]
            for module in (iceberg, tablewatch_airflow)
        ]
    """)
    assert ours == theirs | {"checkpoint_key": None}


def test_a_trigger_survives_airflows_serialization_with_one_identity(airflow):
    found = airflow.execute("""
        from datetime import timedelta
        from airflow.serialization.decoders import smart_decode_trigger_kwargs
        from airflow.serialization.encoders import encode_trigger
        from tablewatch_airflow import TableChangeTrigger, watched_asset

        [watcher] = watched_asset(
            "s3://lake/orders", name="orders", conn_id="not_defined", poll_interval="1m",
            quiet_period=timedelta(minutes=2), ignored_operations={"VACUUM", "OPTIMIZE"},
        ).watchers
        encoded = encode_trigger(watcher.trigger)
        arguments = {k: smart_decode_trigger_kwargs(v) for k, v in encoded["kwargs"].items()}
        again = TableChangeTrigger(**dict(reversed(arguments.items())))
        result = [again.serialize(), repr(again) == repr(watcher.trigger)]
    """)
    arguments = {
        "table": "s3://lake/orders",
        "conn_id": "not_defined",
        "format": None,
        "poll_interval": 60,
        "checkpoint_key": "orders",
        "ignored_operations": ["OPTIMIZE", "VACUUM"],
        "quiet_period": 120,
    }
    assert found == [["tablewatch_airflow.TableChangeTrigger", arguments], True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "/a", "poll_interval": 0}, "poll_interval is zero"),
        ({"table": "s3://lake/*"}, "this is a pattern. Use watched_assets"),
        ({"table": "/a", "quiet": "1m"}, "there is no argument 'quiet'"),
        ({"table": "s3://key:secret@lake/a"}, "holds credentials"),
        ({"table": "s3://lake/a?secret_access_key=x"}, "takes no parameter"),
    ],
)
def test_a_wrong_argument_is_refused_when_the_dag_is_parsed(airflow, arguments, message):
    source = "import tablewatch_airflow as it; it.watched_asset(**arguments)"
    with pytest.raises(AssertionError, match=f"ConfigError: .*{message}"):
        airflow.execute(source, arguments=arguments)


def test_a_task_can_defer_on_the_trigger_and_leaves_nothing_behind(triggerer, log):
    log.write()
    triggerer.start("task", table=str(log.path), baseline_version=0, task="a task instance")
    assert triggerer.chain("task", 2)[:2] == [("0", "1")] * 2
    assert triggerer.get("state") == {}
