"""Whether the configured source of events can be reached and read. It joins no group and saves nothing."""

import time
from contextlib import aclosing
from functools import partial

from mcl_actions.actions.kafka.client import KafkaClient
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import DeliveryError, Misconfigured
from mcl_actions.events.api import TOPICS
from mcl_actions.events.event import Undecodable
from mcl_actions.events.kafka.properties import kafka_properties
from mcl_actions.events.kafka.source import open_registry
from mcl_actions.operations.log_reader import read_log
from mcl_actions.runtime.program import Program
from mcl_actions.workspace.checks import Check, Failed, Skipped
from mcl_actions.workspace.online import Services

_LOOK_BACK = 7 * 86400.0
_MOST_READ = 200


class SourceChecks:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._settings = services.workspace.settings
        self._present: set[str] = set()
        self._first: list[Check] = []
        if self._settings.source.events_api:
            self.topics = {
                role: Check(f"topic {role}", partial(self._poll, role), services.datahub)
                for role in ("versioned", "timeseries")
            }
            self.readable = Check("change log", self._read, self.topics["versioned"])
            return
        brokers = Check("kafka", self._brokers)
        self._first = [brokers]
        self.topics = {
            role: Check(f"topic {role}", partial(self._find, role), brokers)
            for role in ("versioned", "timeseries", "failed")
        }
        registry = Check("schema registry", self._registry)
        self._first.append(registry)
        self.readable = Check("change log", self._read, self.topics["versioned"], registry)

    def checks(self) -> list[Check]:
        return [*self._first, *self.topics.values(), self.readable]

    async def _brokers(self) -> str:
        kafka = self._settings.source.kafka
        # An idempotent producer asks for a right that a reader need not have.
        properties = kafka_properties(kafka.properties) | {"enable.idempotence": False}
        client = KafkaClient(
            "source.kafka", kafka.bootstrap, None, properties, self._settings.datahub.timeout
        )
        try:
            self._present = await client.topics()
        except DeliveryError as error:
            raise Failed(f"{error}; check `source.kafka.bootstrap` and `properties`") from None
        finally:
            await client.close()
        return kafka.bootstrap

    async def _find(self, role: str) -> str:
        topic: str = getattr(self._settings.source.kafka.topics, role)
        if topic not in self._present:
            raise self._lack_of(
                role, f"Kafka has no topic {topic}, or we may not see it; check `source.kafka.topics`"
            )
        return topic

    async def _poll(self, role: str) -> str:
        asked: dict[str, str | int] = {"topic": TOPICS[role], "limit": 1, "pollTimeoutSeconds": 1}
        try:
            await self._services.gms.request(
                "GET", "/openapi/v1/events/poll", params=asked, expect="offsetId"
            )
        except Misconfigured as error:
            needs = "the events API needs DataHub 1.3 and the privilege GET_METADATA_CHANGE_LOG_EVENTS"
            raise self._lack_of(role, f"{error}; {needs}") from None
        return f"{TOPICS[role]}, through the events API"

    def _lack_of(self, role: str, reason: str) -> Exception:
        if role == "versioned" or role in Program.of(self._services.workspace).router.topics:
            return Failed(reason)
        return Skipped(f"no pipeline needs it. {reason}")

    async def _registry(self) -> str:
        registry = open_registry(self._settings.source.kafka.schema_registry)
        try:
            await registry.check()
        finally:
            await registry.close()
        return "it answers"

    async def _read(self) -> str:
        count = 0
        log = read_log(self._settings, ["versioned"], lambda *_: True, since=time.time() - _LOOK_BACK)
        async with aclosing(log):
            async for event in log:
                if isinstance(event, Undecodable):
                    raise Failed(f"an event cannot be decoded: {event}")
                count += 1
                if count == _MOST_READ:
                    break
        return f"decoded {counted(count, 'event')} of the last week"
