import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import replace

from tablewatch import SinkError, open_sink
from tests.support.cli import run
from tests.support.kafka import PASSWORD, USER, KafkaBroker
from tests.support.servers import free_port, freeze, wait_until

needs_broker = pytest.mark.kafka


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def test_a_broker_that_is_down_is_one_line_and_status_1(orders):
    url = f"kafka://127.0.0.1:{free_port()}/events#timeout=500ms"
    [line] = run("watch", orders, "--once", "--sink", url, status=1).stderr.splitlines()
    assert "Connection refused" in line


def test_closing_the_sink_ends_a_delivery_that_waits(event):
    sink = open_sink(f"kafka://127.0.0.1:{free_port()}/events#timeout=5m")
    with ThreadPoolExecutor(1) as pool:
        delivery = pool.submit(sink, event)
        wait_until(lambda: sink.close() or delivery.done(), "the delivery to end")
    assert isinstance(delivery.exception(), SinkError)


@needs_broker
def test_the_command_line_publishes_each_event_once(broker, orders):
    topic = broker.new_topic()
    for _ in range(2):
        assert not run("watch", orders, "--once", f"--sink=kafka://{broker.address}/{topic}").stderr
    [message] = broker.messages(topic)
    event = json.loads(message.value())
    assert (message.key().decode(), event["change"]) == (orders.as_uri(), "enrollment")
    assert dict(message.headers())["dedup_id"].decode() == event["dedup_id"]


@needs_broker
def test_each_table_keeps_its_order_in_one_partition(broker, event, group):
    topic = broker.new_topic(partitions=4)
    tables = [f"s3://lake/{number}" for number in range(8)]

    def send(table):
        for sequence in range(20):
            sink(replace(event, table=table, sequence=sequence))

    with open_sink(f"kafka://{broker.address}/{topic}") as sink, ThreadPoolExecutor(8) as pool:
        list(pool.map(send, tables))
        sink(group)
    messages = broker.messages(topic)
    for table in tables:
        own = [each for each in messages if each.key().decode() == table]
        assert len({each.partition() for each in own}) == 1
        assert [json.loads(each.value())["sequence"] for each in own] == list(range(20))
    [grouped] = [each for each in messages if each.key().decode() == group.name]
    assert json.loads(grouped.value()) == group.to_dict()


@needs_broker
def test_an_event_that_the_broker_rejects_is_not_delivered(broker, event):
    topic = broker.new_topic(**{"max.message.bytes": "2000"})
    with open_sink(f"kafka://{broker.address}/{topic}") as sink:
        for size in (3000, 3_000_000):
            with pytest.raises(SinkError, match="too large"):
                sink(replace(event, operation="x" * size))
        sink(event)
    assert len(broker.messages(topic)) == 1


@needs_broker
def test_a_missing_topic_is_an_error(broker, event):
    sink = open_sink(f"kafka://{broker.address}/missing#timeout=1s")
    with sink, pytest.raises(SinkError, match="topic exists"):
        sink(event)


@needs_broker
def test_a_frozen_broker_is_an_error_and_the_sink_recovers(broker, event):
    topic = broker.new_topic()
    process = psutil.Process(broker.process.pid)
    with open_sink(f"kafka://{broker.address}/{topic}#timeout=4s") as sink:
        sink(event)
        freeze(process.pid)
        try:
            with pytest.raises(SinkError, match=r"(?i)timed out"):
                sink(replace(event, sequence=2))
        finally:
            process.resume()
        sink(replace(event, sequence=2))
    sequences = [json.loads(each.value())["sequence"] for each in broker.messages(topic)]
    assert sequences in ([1, 2], [1, 2, 2])


@needs_broker
def test_a_password_comes_from_the_url_or_the_environment(broker, event, monkeypatch):
    topic = broker.new_topic()
    login = f"security.protocol=SASL_PLAINTEXT&sasl.mechanism=PLAIN&sasl.username={USER}"
    url = f"kafka://{broker.sasl_address}/{topic}?{login}"
    wrong = open_sink(f"{url}&sasl.password=hunter2#timeout=3s")
    with wrong, pytest.raises(SinkError, match="uthentication") as caught:
        wrong(event)
    assert "hunter2" not in str(caught.value)
    with open_sink(f"{url}&sasl.password={PASSWORD}") as sink:
        sink(event)
    monkeypatch.setenv("TABLEWATCH_KAFKA_PASSWORD", PASSWORD)
    with open_sink(url) as sink:
        sink(event)
    assert len(broker.messages(topic)) == 2
