"""One entry of DataHub's change log."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import orjson

from mcl_actions.errors import InputError

Origin = Literal["ui", "ingestion", "api", "self"]
AspectField = Literal["aspect", "previousAspectValue"]

SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"
OWN_APP_SOURCE = "mcl-actions"
"""The `appSource` property on our own writes. Only a hint: DataHub drops it on some paths."""

BYTES_FIELDS = (
    ("aspect", "value"),
    ("previousAspectValue", "value"),
    ("entityKeyAspect", "value"),
    ("auditHeader", "messageId"),
)
"""Where a record holds bytes. In JSON they are text, or a list of numbers if they are not UTF-8."""

TIMESERIES_ASPECTS = frozenset(
    {
        "assertionRunEvent",
        "chartUsageStatistics",
        "dashboardUsageStatistics",
        "dataProcessInstanceRunEvent",
        "datahubIngestionCheckpoint",
        "datahubIngestionRunSummary",
        "datasetProfile",
        "datasetUsageStatistics",
        "documentUsageStatistics",
        "operation",
        "queryUsageStatistics",
    }
)
"""These travel on the timeseries topic, and never have a previous value."""

_UPGRADE_STEPS = frozenset(
    {
        "chart-info-v1",
        "dashboard-info-v1",
        "domain-description-v1",
        "edge-status-reindex-v1",
        "mlmodel-key-v1",
        "mlmodelgroup-key-v1",
        "structured-property-definitions-v1",
        "via-node-cll-reindex-datajob-v3",
    }
)
_LATEST_MS = 253_402_214_400_000  # The last day that a datetime can hold.
NO_RUN_ID = "no-run-id-provided"
SECRET_ASPECTS = frozenset(
    {
        "dataHubSecretValue",
        "dataHubAccessTokenInfo",
        "dataHubConnectionDetails",
        "dataHubIngestionSourceInfo",
        "dataHubExecutionRequestInput",
        "corpUserCredentials",
        "inviteToken",
        "globalSettingsInfo",
    }
)


class Undecodable(InputError):
    """A message or a line is not a change-log event."""


@dataclass(frozen=True, slots=True)
class Provenance:
    """Who made a change, how and when: `event` in conditions and templates."""

    actor: str | None
    origin: Origin
    run_id: str | None
    time: datetime
    aspect: str


class Event:
    """A MetadataChangeLog. `record` has DataHub's own field names, and aspect values as JSON bytes.

    A proposal that DataHub refused is an event too: it has an `error`, and neither `before` nor `after`.
    """

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.urn: str = record["entityUrn"]
        self.entity_type: str = record["entityType"]
        self.change_type: str = record["changeType"]
        self.aspect: str = record["aspectName"]
        self.error: str | None = record.get("error")

    def __repr__(self) -> str:
        return f"<Event {self.change_type} {self.aspect} of {self.urn}>"

    @classmethod
    def from_avro(cls, record: dict[str, Any]) -> "Event":
        """From a MetadataChangeLog or a FailedMetadataChangeProposal, in which Avro lets names be null."""
        if proposal := record.get("metadataChangeProposal"):
            unnamed = f"urn:li:{proposal['entityType']}:unknown"
            names = {
                "entityUrn": proposal.get("entityUrn") or unnamed,
                "aspectName": proposal.get("aspectName") or "",
            }
            return cls({**proposal, **names, "error": record.get("error") or ""})
        for field in ("entityUrn", "entityType", "changeType", "aspectName"):
            if not record.get(field):
                raise Undecodable(f"not a change-log event: it has no {field}")
        return cls(record)

    @classmethod
    def load(cls, line: bytes) -> "Event":
        """The reverse of `dump`."""
        record = orjson.loads(line)
        for holder, field in BYTES_FIELDS:
            if field in (record.get(holder) or ()):
                value = record[holder][field]
                record[holder][field] = value.encode() if isinstance(value, str) else bytes(value)
        return cls(record)

    def dump(self) -> bytes:
        """One line of a file of events, which is also the form that the store keeps."""
        return orjson.dumps(self.record, default=_text_or_numbers)

    @cached_property
    def before(self) -> dict[str, Any] | None:
        return self.parse("previousAspectValue")

    @cached_property
    def after(self) -> dict[str, Any] | None:
        return self.parse("aspect")

    def parse(self, field: AspectField) -> dict[str, Any] | None:
        """`after` or `before`, without keeping it: parsed, a batch of events is many times its size."""
        text = self._value(field)
        if text is None or self.error is not None:
            return None
        try:
            value = parse_json(text)
        except orjson.JSONDecodeError as error:
            raise Undecodable(f"{field}.value of {self.aspect} is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise Undecodable(f"{field}.value of {self.aspect} is not a JSON object")
        return value

    def _value(self, field: AspectField) -> bytes | memoryview | None:
        aspect = self.record.get(field)
        return aspect["value"] if aspect else None

    @property
    def holds_secrets(self) -> bool:
        return self.aspect in SECRET_ASPECTS

    @property
    def is_replay(self) -> bool:
        """Whether DataHub only repeats what it already held, as a re-index or an upgrade job does."""
        if self.error is not None:
            return False
        if self.change_type == "RESTATE":
            return True
        if self._value("previousAspectValue") is not None or self.change_type == "DELETE":
            return False
        system = self.record.get("systemMetadata") or {}
        if system.get("runId") in _UPGRADE_STEPS:
            return True
        if (self.record.get("created") or {}).get("actor") != SYSTEM_ACTOR:
            return False
        # A true first write is version 1, and a time series has no versions.
        rewritten = (
            system.get("version") not in (None, "", "0", "1") and self.aspect not in TIMESERIES_ASPECTS
        )
        return rewritten or (system.get("properties") or {}).get("appSource") == "systemUpdate"

    @property
    def time_ms(self) -> int:
        """When DataHub logged it. A refused proposal has only the time at which it was observed."""
        time = (self.record.get("created") or {}).get("time")
        time = time or (self.record.get("systemMetadata") or {}).get("lastObserved") or 0
        return min(max(int(time), 0), _LATEST_MS)

    @cached_property
    def provenance(self) -> Provenance:
        system = self.record.get("systemMetadata") or {}
        actor = (self.record.get("created") or {}).get("actor")
        if actor in (SYSTEM_ACTOR, None):
            actor = (system.get("aspectModified") or {}).get("actor") or actor
        run_id = system.get("runId") or None
        if run_id == NO_RUN_ID:
            run_id = None
        app_source = (system.get("properties") or {}).get("appSource")
        origin: Origin = "ingestion" if run_id else "api"
        if app_source in ("ui", OWN_APP_SOURCE):
            origin = "ui" if app_source == "ui" else "self"
        time = datetime.fromtimestamp(self.time_ms / 1000, UTC)
        return Provenance(actor, origin, run_id, time, self.aspect)


def parse_json(text: bytes | memoryview | str) -> Any:
    """As `orjson.loads`, but half of a surrogate pair, left where a source cut a text short, reads as `?`."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
        try:
            value = json.loads(text if isinstance(text, str) else bytes(text))
            mended = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        except (ValueError, RecursionError):
            raise error from None
        return orjson.loads(mended)


def _text_or_numbers(value: bytes) -> str | list[int]:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return list(value)
