"""Wake-ups from S3's notifications in an SQS queue: direct, through SNS or through EventBridge."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, PluginError, TablewatchError
from tablewatch._model.text import describe_error
from tablewatch._plugins.wake import WakeSource

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise PluginError("wake-ups from SQS need boto3", install_advice("tablewatch[sqs]")) from None

_WAIT_SECONDS = 20
# The last call of a process that has stopped can still take a message, and hides it for this long.
_HIDDEN_SECONDS = 3
_ADDRESS = re.compile(r"(?:(?P<host>[\w.:\[\]-]+)/(?P<account>\d+)/)?(?P<name>[\w.-]+)/?")
_AWS_HOST = re.compile(r"(?:^|\.)sqs\.([a-z0-9-]+)\.(?:vpce\.)?amazonaws\.com")
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class SqsSource(WakeSource):
    shared = True

    def __init__(self, wake: str) -> None:
        place, _, query = wake.partition("://")[2].partition("?")
        address, self._options = _ADDRESS.fullmatch(place), dict(parse_qsl(query))
        if not address or self._options.keys() - {"region", "profile"}:
            raise ConfigError(
                "the queue's address is not valid",
                "Write its URL with sqs:// in place of https://, or sqs://NAME?region=REGION.",
            )
        self._name, host = address["name"], address["host"]
        scheme = "http" if _LOOPBACK.fullmatch(host or "") else "https"
        self._url = host and f"{scheme}://{place.rstrip('/')}"
        self._taken: list[dict[str, str]] | None = None

    def listen(self, folders: frozenset[str]) -> Iterable[str]:
        try:
            self._url = self._url or self._client.get_queue_url(QueueName=self._name)["QueueUrl"]
            # Only now, so that their tables did not wait for it.
            if self._taken:
                self._client.delete_message_batch(QueueUrl=self._url, Entries=self._taken)
            # The first call ends at once, which shows that the queue can be read.
            wait = 0 if self._taken is None else _WAIT_SECONDS
            messages = self._client.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=10,
                WaitTimeSeconds=wait,
                VisibilityTimeout=_HIDDEN_SECONDS,
            ).get("Messages", [])
        except (BotoCoreError, ClientError) as error:
            raise TablewatchError(
                f"the queue {self._name} cannot be read ({describe_error(error)})",
                "Check its address, and the rights sqs:ReceiveMessage and sqs:DeleteMessage.",
            ) from None
        self._taken = [
            {"Id": str(number), "ReceiptHandle": each["ReceiptHandle"]}
            for number, each in enumerate(messages)
        ]
        return [url for each in messages for url in _objects(each["Body"])]

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> Any:
        parts = urlsplit(self._url or "")
        on_aws = _AWS_HOST.search(parts.netloc)
        region = self._options.get("region") or (on_aws and on_aws[1]) or os.getenv("AWS_REGION")
        session = boto3.Session(profile_name=self._options.get("profile"), region_name=region)
        return session.client(
            "sqs",
            endpoint_url=f"{parts.scheme}://{parts.netloc}" if self._url else None,
            # The listener tries again, and says meanwhile what is wrong.
            config=Config(
                connect_timeout=5, read_timeout=_WAIT_SECONDS + 10, retries={"max_attempts": 1}
            ),
        )


def _objects(body: str) -> list[str]:
    """The objects that a message names, or `""` if it is no notification."""
    try:
        message = json.loads(body)
        if "Message" in message:  # SNS wraps it, unless its delivery is raw.
            message = json.loads(message["Message"])
        if message.get("Event") == "s3:TestEvent":
            return []
        bridged = "detail" in message
        found = [message["detail"]] if bridged else [each["s3"] for each in message["Records"]]
        urls = []
        for each in found:
            # S3 encodes a key as a form does. Whether EventBridge does is not documented.
            key = each["object"]["key"]
            keys = {unquote_plus(key), key} if bridged else {unquote_plus(key)}
            urls += [f"s3://{each['bucket']['name']}/{key}" for key in keys]
        return urls
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return [""]
