"""A Kafka broker on loopback, from the jars on Maven Central."""

import subprocess
import uuid

from tests.support.servers import free_port, tool_folder, wait_until

VERSION = "4.1.0"
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>tablewatch</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
    <version>{VERSION}</version>
  </dependency></dependencies>
</project>
"""
USER, PASSWORD = "tablewatch", "dummy+kafka/password"


def _class_path():
    with tool_folder(f"kafka-{VERSION}") as folder:
        if not (folder / "complete").exists():
            folder.mkdir(exist_ok=True)
            (folder / "pom.xml").write_text(_POM)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
            subprocess.run(
                ["mvn", "-B", "-q", goal, "-DoutputDirectory=jars"], cwd=folder, check=True
            )
            (folder / "complete").touch()
    return f"{folder}/jars/*"


class KafkaBroker:
    """`address` is open to all; `sasl_address` asks for USER and PASSWORD."""

    def __init__(self, folder):
        self.folder = folder
        self.address, self.sasl_address, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address},"
            f"CONTROLLER://{controller}",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": "org.apache.kafka.common."
            f'security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
        }
        lines = [f"{name}={value}\n" for name, value in settings.items()]
        (folder / "server.properties").write_text("".join(lines))
        self._java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", _class_path()]

    def __enter__(self):
        options = ["--cluster-id", "dGFibGV3YXRjaC10ZXN0cw", "--config", "server.properties"]
        assert self._launch("kafka.tools.StorageTool", "format", *options).wait() == 0, self._log()
        self.process = self._launch("kafka.Kafka", "server.properties")
        try:
            wait_until(self._ready, "Kafka", 180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def new_topic(self, partitions=1, **config):
        from confluent_kafka.admin import NewTopic

        name = f"events-{uuid.uuid4().hex[:12]}"
        admin = self._admin()
        admin.create_topics([NewTopic(name, partitions, config=config)])[name].result(60)
        wait_until(lambda: admin.list_topics(name, 60).topics[name].partitions, "the topic")
        return name

    def messages(self, topic):
        """All that the topic holds, each partition's in order."""
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer({"bootstrap.servers": self.address, **settings})
        partitions = set(consumer.list_topics(topic, 60).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
        messages = []
        while partitions:
            message = consumer.poll(60)
            if message.error():
                partitions.discard(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages

    def _launch(self, *arguments):
        with open(self.folder / "log", "a") as log:
            command = [*self._java, *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def _log(self):
        return (self.folder / "log").read_text()

    def _admin(self):
        from confluent_kafka.admin import AdminClient

        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def _ready(self):
        from confluent_kafka import KafkaException

        assert self.process.poll() is None, self._log()
        try:
            return self._admin().list_topics(timeout=1).brokers
        except KafkaException:
            return False
