"""The stand-in's topics: kept in memory, and sent to Kafka as Confluent-framed Avro if it has a broker."""

import io
import json
from dataclasses import dataclass
from typing import Any, Literal

import fastavro
from confluent_kafka import Producer

from mcl_actions.datahub.metadata_model import is_timeseries
from mcl_actions.events.avro.layouts import FAILED_MCP, MCL_LAYOUTS, MCP_LAYOUTS, PLATFORM_EVENT, Schema
from mcl_actions.sandbox.gms.change_events import change_events
from mcl_actions.sandbox.gms.model import Json, Rejection, entity_type
from mcl_actions.sandbox.gms.proposal import Proposal

Stream = Literal["versioned", "timeseries", "failed", "platform"]

PROPOSAL_TOPIC = "MetadataChangeProposal_v1"

_MAX_MESSAGE = 5 * 1024 * 1024
_FLUSH_SECONDS = 5.0
_OLD_LAYOUTS = ("0.13", "0.14")
_OLD_IDS: dict[Stream, int] = {"failed": 1, "versioned": 2, "timeseries": 3, "platform": 4}
_NEW_IDS: dict[Stream, int] = {"failed": 17, "versioned": 18, "timeseries": 19, "platform": 4}
_PARSED = {id(schema): fastavro.parse_schema(schema) for schema in (*MCL_LAYOUTS.values(), PLATFORM_EVENT)}


@dataclass(frozen=True, slots=True)
class Topics:
    versioned: str = "MetadataChangeLog_Versioned_v1"
    timeseries: str = "MetadataChangeLog_Timeseries_v1"
    failed: str = "FailedMetadataChangeProposal_v1"
    platform: str = "PlatformEvent_v1"


def generic_aspect(value: Any, content_type: str = "application/json") -> Json:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"value": text.encode(), "contentType": content_type}


def frame(schema_id: int, schema: Schema, record: Json) -> bytes:
    message = io.BytesIO()
    message.write(b"\0" + schema_id.to_bytes(4, "big"))
    fastavro.schemaless_writer(message, _PARSED.get(id(schema), schema), record)
    return message.getvalue()


class ChangeLog:
    def __init__(self, topics: Topics, layout: str) -> None:
        self.topics = topics
        self.proposal_topic = PROPOSAL_TOPIC
        self.layout = layout
        self.records: dict[Stream, list[Json]] = {stream: [] for stream in _NEW_IDS}
        self._producer: Producer | None = None
        self._partition = -1

    def connect(self, bootstrap: str, partition: int | None) -> None:
        self._partition = -1 if partition is None else partition
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap,
                "compression.type": "snappy",
                "message.max.bytes": _MAX_MESSAGE,
                "queue.buffering.max.messages": 0,
                "max.in.flight": 1,
                "partitioner": "murmur2_random",
                "log_level": 2,
            }
        )

    def flush(self) -> None:
        """Wait for the broker, but not for one that is down: the producer goes on trying by itself."""
        if self._producer is not None:
            self._producer.flush(_FLUSH_SECONDS)

    def close(self) -> None:
        self._producer = None

    def schema_id(self, stream: Stream) -> int:
        return (_OLD_IDS if self.layout in _OLD_LAYOUTS else _NEW_IDS)[stream]

    def schema_id_of(self, topic: str) -> int | None:
        if topic == self.proposal_topic:
            return 0 if self.layout in _OLD_LAYOUTS else 16
        return next(
            (self.schema_id(each) for each in self.records if getattr(self.topics, each) == topic), None
        )

    def schemas(self) -> dict[int, Schema]:
        """The registry. As in DataHub, an id means whatever layout the running release writes."""
        current = MCL_LAYOUTS[self.layout]
        proposal = MCP_LAYOUTS[self.layout]
        common = {0: proposal, 1: FAILED_MCP, 4: PLATFORM_EVENT}
        if self.layout in _OLD_LAYOUTS:
            return common | {2: current, 3: current}
        older = dict.fromkeys((2, 3, 11, 12), MCL_LAYOUTS["0.14"])
        return common | older | {16: proposal, 17: FAILED_MCP, 18: current, 19: current}

    def changed(self, change: Json) -> None:
        self.append(
            "timeseries" if is_timeseries(change["aspectName"]) else "versioned", change["entityUrn"], change
        )
        for event in change_events(change):
            self.platform_event("entityChangeEvent", event, change["created"]["time"])

    def failed(self, proposal: Proposal, rejection: Rejection) -> None:
        content_type = (
            "application/json-patch+json" if proposal.change_type == "PATCH" else "application/json"
        )
        refused = {
            "entityType": entity_type(proposal.urn),
            "entityUrn": proposal.urn,
            "changeType": proposal.change_type,
            "aspectName": proposal.aspect,
            "aspect": generic_aspect(proposal.value, content_type),
            "systemMetadata": proposal.system or None,
            "headers": proposal.headers or None,
        }
        self.append("failed", proposal.urn, {"metadataChangeProposal": refused, "error": str(rejection)})

    def platform_event(self, name: str, payload: Json, time_ms: int) -> None:
        record = {"header": {"timestampMillis": time_ms}, "name": name, "payload": generic_aspect(payload)}
        self.append("platform", f"{name}-{payload.get('entityUrn', '')}", record)

    def append(self, stream: Stream, key: str, record: Json) -> None:
        self.records[stream].append(record)
        if self._producer is not None:
            schema_id = self.schema_id(stream)
            message = frame(schema_id, self.schemas()[schema_id], record)
            self._producer.produce(getattr(self.topics, stream), message, key, self._partition)
