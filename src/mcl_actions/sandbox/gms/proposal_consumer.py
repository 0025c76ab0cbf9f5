"""The consumer of the proposal topic. Like DataHub's, it writes as the system and asks no policy."""

import io
import logging
import threading

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from mcl_actions.sandbox.gms.backend import Backend
from mcl_actions.sandbox.gms.model import SYSTEM_ACTOR, Json, Rejection
from mcl_actions.sandbox.gms.proposal import from_restli, without_nulls

_POLL_SECONDS = 0.02
_PREFIX_LENGTH = 5

log = logging.getLogger(__name__)


class ProposalConsumer:
    def __init__(self, backend: Backend, bootstrap: str) -> None:
        self.is_paused = False
        """Set it to let the topic back up."""
        self._backend = backend
        settings = {"group.id": "sandbox-proposals", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        self._consumer = Consumer({"bootstrap.servers": bootstrap, "log_level": 2, **settings})
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="proposals", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        topic = self._backend.log.proposal_topic
        partitions = self._consumer.list_topics(topic, timeout=30).topics[topic].partitions
        self._consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
        while not self._stopping.is_set():
            message = self._consumer.poll(_POLL_SECONDS)
            while self.is_paused and not self._stopping.wait(_POLL_SECONDS):
                pass
            if message and not message.error() and not self._stopping.is_set():
                self._consume(message.value() or b"")
        self._consumer.close()

    def _consume(self, message: bytes) -> None:
        backend = self._backend
        try:
            proposal = from_restli(self._decoded(message))
        except (Rejection, ValueError, LookupError, EOFError) as error:
            log.warning("a proposal was dropped, since it cannot be read: %r", error)
            return
        backend.proposals.append(proposal)
        try:
            if backend.before_write:
                backend.before_write([proposal])
            backend.store.write([proposal], SYSTEM_ACTOR, queued=True)
        except Rejection as rejection:
            backend.log.failed(proposal, rejection)
        backend.log.flush()

    def _decoded(self, message: bytes) -> Json:
        """In the form that Rest.li takes, where bytes are one character each."""
        schema = self._backend.log.schemas()[int.from_bytes(message[1:_PREFIX_LENGTH])]
        record: Json = fastavro.schemaless_reader(io.BytesIO(message[_PREFIX_LENGTH:]), schema)  # type: ignore[assignment]
        return without_nulls(record) | {
            "aspect": record["aspect"] | {"value": record["aspect"]["value"].decode("latin-1")}
        }
