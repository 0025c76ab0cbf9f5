"""Brokers for tests and benchmarks: Apache Kafka where its jars are at hand, else the embedded one."""

import base64
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from dataclasses import asdict
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from mcl_actions.sandbox.gms.change_log import Topics
from mcl_actions.sandbox.sandbox import EmbeddedBroker
from tests.rig.waiting import eventually, free_port

JARS_VARIABLE = "MCL_ACTIONS_TEST_KAFKA"
MAX_MESSAGE = 8 * 1024 * 1024
QUICK_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def open_broker():
    """The best broker that this machine has, as a context manager."""
    return ApacheKafka() if os.environ.get(JARS_VARIABLE) else EmbeddedKafka()


class _Broker:
    def client_settings(self):
        return {"bootstrap.servers": self.bootstrap, "log_level": 2}

    def produce(self, topic, values, *, key=None, partition=0, headers=None):
        """Append `values` (bytes) to one partition, and wait until the broker has them."""
        failures = []
        producer = Producer(
            self.client_settings()
            | {
                "message.max.bytes": MAX_MESSAGE,
                "queue.buffering.max.messages": 0,
                "max.in.flight": 1,
                "on_delivery": lambda error, _: error and failures.append(error),
            }
        )
        for value in values:
            producer.produce(topic, value, key, partition, headers=headers)
        assert producer.flush(60) == 0 and not failures, (
            f"the broker did not take every message: {failures[:1]}"
        )

    def messages(self, topic):
        """Everything that a topic holds now, in order within each partition, read without joining a group."""
        settings = {"group.id": unique("reader"), "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        consumer = Consumer(self.client_settings() | settings)
        try:
            numbers = consumer.list_topics(topic, timeout=30).topics[topic].partitions
            spans = {n: consumer.get_watermark_offsets(TopicPartition(topic, n), timeout=30) for n in numbers}
            consumer.assign([TopicPartition(topic, n, low) for n, (low, _) in spans.items()])
            count = sum(high - low for low, high in spans.values())
            found = []
            while len(found) < count:
                batch = consumer.consume(min(count - len(found), 10_000), 30)
                assert batch, f"{topic} gave {len(found)} of its {count} messages"
                found += batch
            return found
        finally:
            consumer.close()


class EmbeddedKafka(_Broker, EmbeddedBroker):
    is_real = False

    def create_topic(self, name=None, *, partitions=1):
        """Topics here always have four partitions; `produce` and the stand-in DataHub use the first."""
        name = name or unique("topic")
        super().create_topic(name)
        return name


class ApacheKafka(_Broker):
    """One KRaft node on loopback.

    `listeners` adds listeners by name and protocol, such as {"SECURE": "SSL"}; `address("SECURE")` is then
    where one listens. `properties` win over ours. `format_arguments` (`--add-scram`) go to the storage tool.
    """

    is_real = True

    def __init__(self, *, listeners=None, properties=None, format_arguments=(), java_options=QUICK_START):
        jars = Path(os.environ[JARS_VARIABLE])
        if not any(jars.glob("kafka_2.13-*.jar")):
            raise RuntimeError(f"{JARS_VARIABLE} names {jars}, which has no Kafka jars; see kafka-pom.xml")
        self._java = ["java", *java_options, "-cp", str(jars.resolve() / "*")]
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {name: free_port() for name in self._protocols}
        self._properties = properties or {}
        self._format_arguments = format_arguments
        self._process = None
        self.bootstrap = self.address("PLAINTEXT")

    def address(self, listener):
        return f"127.0.0.1:{self._ports[listener]}"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self._config = self._folder / "server.properties"
        self._log = self._folder / "output.log"
        try:
            self._config.write_text("".join(f"{key}={value}\n" for key, value in self._settings().items()))
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        """Start, or start again on the same data and ports, and wait until it serves."""
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._config], stdout=log, stderr=log
            )
        eventually(self._listens, timeout=120, what="Kafka listens")
        self.admin = AdminClient(self.client_settings() | {"log_level": 0})
        self.admin.list_topics(timeout=120)

    def stop(self):
        self._end(subprocess.Popen.terminate)

    def kill(self):
        self._end(subprocess.Popen.kill)

    def create_topic(self, name=None, *, partitions=1, config=None):
        name = name or unique("topic")
        self.create_topics([name], partitions=partitions, config=config)
        return name

    def create_topics(self, names, *, partitions=1, config=None):
        topics = [NewTopic(name, partitions, 1, config=config or {}) for name in names]
        for created in self.admin.create_topics(topics).values():
            created.result(60)
        for name in names:
            eventually(lambda name=name: self._is_led(name, partitions), what=f"{name} has its leaders")

    def _is_led(self, topic, partitions):
        found = self.admin.list_topics(topic, timeout=30).topics[topic].partitions.values()
        return sum(partition.leader >= 0 for partition in found) == partitions

    def _end(self, signal):
        if process := self._process:
            self._process = self.admin = None
            signal(process)
            process.wait(60)

    def _listens(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Kafka stopped as it started:\n{self._log.read_text()[-4000:]}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["PLAINTEXT"])) == 0

    def _format(self):
        # An id that begins with a dash would be read as a flag.
        cluster = base64.urlsafe_b64encode(b"\x10" + os.urandom(15)).decode().rstrip("=")
        command = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", self._config]
        done = subprocess.run(
            [*self._java, *command, *self._format_arguments], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"Kafka's storage could not be formatted:\n{done.stdout}{done.stderr}")

    def _settings(self):
        listeners = ",".join(f"{name}://{self.address(name)}" for name in self._protocols)
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.address('CONTROLLER')}",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "log.dirs": self._folder / "data",
            "log.cleaner.enable": "false",
            "log.index.size.max.bytes": 1024 * 1024,
            "auto.create.topics.enable": "false",
            "message.max.bytes": MAX_MESSAGE,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 6000,
            "num.network.threads": 2,
            "num.io.threads": 4,
            **self._properties,
        }


def new_topics(broker):
    """For a stand-in DataHub of its own."""
    return Topics(**{stream: broker.create_topic(unique(stream)) for stream in asdict(Topics())})
