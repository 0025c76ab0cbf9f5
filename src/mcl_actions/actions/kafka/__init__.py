"""Changes as JSON on a Kafka topic."""

from mcl_actions.actions.kafka.step import Kafka

__all__ = ["Kafka"]
