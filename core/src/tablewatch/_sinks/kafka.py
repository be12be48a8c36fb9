"""A Kafka topic. Events are keyed by table, so that each table's keep their order."""

from __future__ import annotations

import logging
import os
import re
import threading
from typing import Any

from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, PluginError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.text import hide_secrets
from tablewatch._plugins.sink import Sink
from tablewatch._sinks.refusal import refusal
from tablewatch._sinks.urls import parse_options, parse_pairs, parse_timeout

try:
    from confluent_kafka import KafkaError, KafkaException, Producer
except ImportError:
    raise PluginError(
        "the Kafka sink needs confluent-kafka", install_advice("tablewatch[kafka]")
    ) from None

_BROKER = r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?"
_URL = re.compile(
    rf"kafka://({_BROKER}(?:,{_BROKER})*)/([\w.-]{{1,249}})/?(?:\?([^#]*))?(?:#(.*))?",
    re.IGNORECASE | re.ASCII,
)
_DEFAULTS = {
    "client.id": "tablewatch",
    "enable.idempotence": "true",
    # Each event is waited for, so there is no batch to gather.
    "linger.ms": "0",
    # As the Java client does, so that topics keyed by table can be joined.
    "partitioner": "murmur2_random",
}
# With another value for one of these, an event could count as delivered when it is not, never
# be reported at all, or go somewhere that the sink's identity does not name.
_FIXED = {
    "bootstrap.servers",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "message.timeout.ms",
    "metadata.broker.list",
    "transactional.id",
}
# librdkafka logs each failed connection. The last of them goes into our one error instead.
_client_log = logging.getLogger("tablewatch.kafka")


class KafkaSink(Sink):
    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):
            raise ConfigError(
                "the Kafka sink's URL is not valid",
                "Write it like kafka://host1:9092,host2:9092/topic?security.protocol=SSL.",
            )
        hosts, self._topic, query, fragment = match.groups("")
        brokers = {
            each if re.search(r":\d+$", each) else f"{each}:9092"
            for each in hosts.lower().split(",")
        }
        servers = ",".join(sorted(brokers))
        self.identity = f"kafka://{servers}/{self._topic}"
        timeout = parse_timeout(parse_options("Kafka", fragment, timeout="10s")["timeout"])
        self._settings: dict[str, Any] = {
            **_DEFAULTS,
            **_properties(query),
            "acks": "all",
            "bootstrap.servers": servers,
            "message.timeout.ms": max(round(timeout * 1000), 1),
            "error_cb": self._note,
            "logger": _client_log,
        }
        if "debug" not in self._settings:
            self._settings.setdefault("log_level", 2)
        self._trouble = ""
        self._lock = threading.Lock()
        self._producer: Producer | None = None
        self._current_producer()

    def __call__(self, event: Event | GroupEvent) -> None:
        producer = self._current_producer()
        reports: list[KafkaError | None] = []
        try:
            producer.produce(
                self._topic,
                key=(event.table if isinstance(event, Event) else event.name).encode(),
                value=event.to_json().encode(),
                headers={"content-type": b"application/json", "dedup_id": event.dedup_id.encode()},
                on_delivery=lambda error, _: reports.append(error),
            )
            # Every message gets a report within its timeout. Any thread's poll may bring it.
            while not reports:
                producer.poll(0.01)
        except KafkaException as exception:
            reports.append(exception.args[0])
        if (error := reports[0]) is None:
            self._trouble = ""
            return
        if error.fatal() or error.code() == KafkaError._FATAL:
            # Such a producer refuses everything from now on.
            self._producer = None
        raise refusal(
            self,
            event,
            f"{error.str()}{self._trouble}",
            "Check the brokers, the credentials, and that the topic exists.",
        )

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
        if producer is not None:
            # Releases the threads that wait; their events stay pending.
            producer.purge()

    def _current_producer(self) -> Producer:
        with self._lock:
            if self._producer is None:
                try:
                    self._producer = Producer(self._settings)
                except (KafkaException, TypeError, ValueError) as error:
                    cause = error.args[0].str() if isinstance(error, KafkaException) else error
                    raise ConfigError(
                        f"the sink {self.identity} cannot be set up ({cause})",
                        "The URL's query takes librdkafka's producer properties.",
                    ) from None
            return self._producer

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = f"; {error.str()}"


def _properties(query: str) -> dict[str, str]:
    properties = parse_pairs(query)
    if password := os.environ.get("TABLEWATCH_KAFKA_PASSWORD"):
        properties.setdefault("sasl.password", password)
    hide_secrets(properties)
    for name, value in properties.items():
        if name.removeprefix("topic.") in _FIXED or (
            name.endswith("acks") and value not in ("all", "-1")
        ):
            raise ConfigError(
                f"the Kafka sink does not let {name} be changed",
                "It waits for all in-sync replicas; end the URL with #timeout=30s to say how long.",
            )
    return properties


def open_sink(url: str) -> Sink:
    return KafkaSink(url)
