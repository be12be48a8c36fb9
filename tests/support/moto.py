"""moto on loopback: S3 whose notifications reach a queue, directly or by SNS or EventBridge."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import boto3
import psutil

from tests.support.s3 import S3Server
from tests.support.servers import free_port, wait_until

ROUTES = ["direct", "sns", "eventbridge"]


class Moto:
    counting = S3Server.counting

    def __init__(self, port):
        self.port, self.endpoint = port, f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "tablewatch",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        session = boto3.Session("tablewatch", "dummy-secret-key", region_name="us-east-1")
        self.s3, self.sqs, self.sns, self.events = (
            session.client(name, endpoint_url=self.endpoint)
            for name in ("s3", "sqs", "sns", "events")
        )

    def new_bucket(self):
        """A bucket, and a queue of the same name. Gives the name and the queue's URL."""
        name = f"lake{uuid.uuid4().hex[:12]}"
        self.s3.create_bucket(Bucket=name)
        return name, self.sqs.create_queue(QueueName=name)["QueueUrl"]

    def notify(self, name, route="direct"):
        queue = f"arn:aws:sqs:us-east-1:123456789012:{name}"
        created = {"Events": ["s3:ObjectCreated:*"]}
        settings = {"QueueConfigurations": [{"QueueArn": queue, **created}]}
        if route == "sns":
            topic = self.sns.create_topic(Name=name)["TopicArn"]
            self.sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue)
            settings = {"TopicConfigurations": [{"TopicArn": topic, **created}]}
        elif route == "eventbridge":
            pattern = {"source": ["aws.s3"], "detail": {"bucket": {"name": [name]}}}
            self.events.put_rule(Name=name, EventPattern=json.dumps(pattern))
            self.events.put_targets(Rule=name, Targets=[{"Id": "queue", "Arn": queue}])
            settings = {"EventBridgeConfiguration": {}}
        self.s3.put_bucket_notification_configuration(
            Bucket=name, NotificationConfiguration=settings
        )


@contextmanager
def moto_server():
    port = free_port()
    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, env=os.environ | {"MOTO_PORT": str(port)}, **quiet) as process:
        try:
            wait_until(process.net_connections, "moto", 120)
            yield Moto(port)
        finally:
            process.kill()
