"""Wake-ups from S3's notifications, on moto."""

import json
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from tablewatch._cli import cli
from tablewatch._wake.sqs import SqsSource
from tests.support.delta import Log
from tests.support.moto import ROUTES, moto_server
from tests.support.servers import wait_until

pytestmark = pytest.mark.s3


@pytest.fixture(scope="module")
def moto():
    with moto_server() as server:
        yield server


class Lake:
    def __init__(self, moto, fleet, folder):
        self.moto, self.fleet, self.folder = moto, fleet, folder
        self.name, self.queue = moto.new_bucket()
        self.logs = {}

    def watch(self, wake):
        self.fleet.write(f"s3://{self.name}/lake/*", interval="1h", wake=wake)

    def commit(self, table):
        if table in self.logs:
            self.logs[table].write()
        log = self.logs[table] = self.logs.get(table) or Log(self.folder / table)
        file = log.file(log.head)
        key = f"lake/{table}/_delta_log/{file.name}"
        self.moto.s3.put_object(Bucket=self.name, Key=key, Body=file.read_bytes())

    def events(self, count):
        events = self.fleet.sink.events
        wait_until(lambda: len(events) >= count, f"event {count}", 30)
        return sorted((each.table.rpartition("/")[2], each.version) for each in events)

    def status(self):
        arguments = ["status", "--config", str(self.fleet.path), "--offline"]
        return json.loads(CliRunner().invoke(cli, arguments).stdout)


@pytest.fixture
def lake(moto, fleet, tmp_path, monkeypatch):
    for name, value in moto.environment.items():
        monkeypatch.setenv(name, value)
    return Lake(moto, fleet, tmp_path)


@pytest.mark.parametrize("route", ROUTES)
def test_a_commit_and_a_new_table_are_seen_at_once(lake, moto, fleet, route):
    lake.commit("a b+é")
    moto.notify(lake.name, route)
    lake.watch(lake.queue.replace("http:", "sqs:") if route == "sns" else f"sqs://{lake.name}")
    with fleet.running():
        lake.events(1)
        lake.commit("a b+é")
        lake.commit("new")
        assert lake.events(3) == [("a b+é", "0"), ("a b+é", "1"), ("new", "0")]


def test_odd_messages_are_counted_and_deleted(lake, moto, fleet):
    def about(bucket, key):
        return json.dumps(
            {"Records": [{"s3": {"bucket": {"name": bucket}, "object": {"key": key}}}]}
        )

    lake.commit("a")
    lake.watch(f"sqs://{lake.name}")
    odd = [
        "{",
        "7",
        '{"Message": 1}',
        "[" * 50_000,
        about(lake.name, None),
        about("other", "lake/a/x"),
    ]
    with fleet.running() as service:
        lake.events(1)
        lake.commit("a")
        for body in [*odd, *[about(lake.name, "lake/a/_delta_log/1.json")] * 3]:
            moto.sqs.send_message(QueueUrl=lake.queue, MessageBody=body)
        wait_until(lambda: service.wake_sources()[0].matched == 3, "the messages")
        assert service.wake_sources()[0].ignored == len(odd)
        assert lake.events(2) == [("a", "0"), ("a", "1")]

        def left():
            names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
            found = moto.sqs.get_queue_attributes(QueueUrl=lake.queue, AttributeNames=names)
            return set(found["Attributes"].values())

        wait_until(lambda: left() == {"0"}, "the queue to be empty")


def test_a_dead_queue_is_shown_until_it_is_back(lake, moto, fleet):
    lake.commit("a")
    lake.watch(f"sqs://{lake.name}-later")
    with fleet.running():
        lake.events(1)
        wait_until(lambda: "cannot be read" in str(lake.status()["tables"]), "status")
        assert all("unwoken" in each["problems"] for each in lake.status()["tables"])
        lake.commit("a")
        moto.sqs.create_queue(QueueName=f"{lake.name}-later")
        assert lake.events(2) == [("a", "0"), ("a", "1")]
        wait_until(lambda: lake.status()["healthy"], "status to clear")


def test_a_message_that_a_stopped_process_took_comes_again(lake, moto):
    moto.sqs.set_queue_attributes(QueueUrl=lake.queue, Attributes={"VisibilityTimeout": "3600"})
    moto.notify(lake.name)
    lake.commit("a")
    stopped, other = (SqsSource(f"sqs://{lake.name}") for _ in range(2))
    news = stopped.listen(frozenset())
    assert news
    wait_until(lambda: other.listen(frozenset()) == news, "the message", 30)


def test_replicas_pass_on_what_is_anothers(lake, moto, fleet):
    names = "abcdefghijkl"
    for name in names:
        lake.commit(name)
    moto.notify(lake.name)
    fleet.write(f"s3://{lake.name}/lake/*", interval="1h", wake=f"sqs://{lake.name}", lease="6s")
    with ExitStack() as stack:
        services = [stack.enter_context(fleet.running()) for _ in range(2)]

        def is_settled():
            own = [[job for job in each.jobs[1:] if job.is_mine()] for each in services]
            idle = all(job.last_good and job.queued is None for jobs in own for job in jobs)
            return all(own) and sum(map(len, own)) == len(names) and idle

        wait_until(is_settled, "the replicas to share the tables")
        fleet.sink.events.clear()
        for name in [*names, "new"]:
            lake.commit(name)
        assert lake.events(13) == [*((name, "1") for name in names), ("new", "0")]
