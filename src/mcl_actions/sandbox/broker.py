"""A Kafka broker inside this process."""

from typing import Self

from confluent_kafka import Producer


class EmbeddedBroker:
    """librdkafka's mock cluster: the real wire protocol on loopback, alive as long as its owning client.

    A topic appears when a producer first asks for it, and keeps about 5 MB a partition.
    """

    def __enter__(self) -> Self:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self._owner.list_topics(timeout=30).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"
        return self

    def __exit__(self, *_: object) -> None:
        del self._owner

    def create_topic(self, name: str) -> None:
        self._owner.list_topics(name, timeout=30)
