"""One entry of DataHub's change log."""

import hashlib
import json
import re
from collections.abc import Iterable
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
BACKFILL_APP_SOURCE = "mcl-actions-backfill"
"""The `appSource` property on the events that a backfill makes up from what DataHub already holds."""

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

RESULT_ASPECTS = frozenset({"assertionRunEvent", "dataProcessInstanceRunEvent"})
UPGRADE_APP_SOURCE = "systemUpdate"
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_UPGRADE_STEP_ID = re.compile(r"(?:[a-z]+-)+v\d+")
_HOUR_MS = 3_600_000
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
        text = self.raw(field)
        if self.is_cdc_delete:
            text = None if field == "aspect" else self.raw("aspect")
        if text is None or self.error is not None:
            return None
        try:
            value = parse_json(text)
        except orjson.JSONDecodeError as error:
            raise Undecodable(f"{field}.value of {self.aspect} is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise Undecodable(f"{field}.value of {self.aspect} is not a JSON object")
        return value

    def raw(self, field: AspectField) -> bytes | None:
        """The value's JSON, as it came."""
        aspect = self.record.get(field)
        return aspect["value"] if aspect else None

    @property
    def is_verbatim(self) -> bool:
        """Whether it writes the very bytes that were there."""
        return self.change_type != "DELETE" and self.raw("aspect") == self.raw("previousAspectValue")

    def may_hold(self, field: AspectField, key: bytes) -> bool:
        """Without parsing. False only if the value has this key, which is made of letters, nowhere."""
        if not (text := self.raw(field)):
            return text is not None
        return text[:1] + text[-1:] != b"{}" or may_spell(text, [key])

    @property
    def holds_secrets(self) -> bool:
        return self.aspect in SECRET_ASPECTS

    @property
    def is_replay(self) -> bool:
        """Whether DataHub only repeats or reshapes what it already held, as a re-index or an upgrade does."""
        if self.error is not None or self.change_type == "DELETE":
            return False
        if self.change_type == "RESTATE":
            return True
        system = self.record.get("systemMetadata") or {}
        if _app_source(system) == UPGRADE_APP_SOURCE:
            # In CDC mode the marker stays on the stored row, and so shows on the real edits that follow.
            previous = self.record.get("previousSystemMetadata") or {}
            is_migrated = previous.get("schemaVersion") != system.get("schemaVersion")
            return is_migrated or _app_source(previous) != UPGRADE_APP_SOURCE
        if self.raw("previousAspectValue") is not None or self.aspect in TIMESERIES_ASPECTS:
            return False
        if (self.record.get("created") or {}).get("actor") != SYSTEM_ACTOR:
            return False
        # A true first write is version 1.
        return system.get("version") not in (None, "", "0", "1") or self._is_from_upgrade_step(system)

    def _is_from_upgrade_step(self, system: dict[str, Any]) -> bool:
        """A step's run id reads like `chart-info-v1`. A recipe's may too, so that alone is not enough."""
        run_id = system.get("runId") or ""
        if not _UPGRADE_STEP_ID.fullmatch(run_id):
            return False
        letters = run_id.replace("-", "")
        stored_at = (system.get("aspectModified") or {}).get("time") or 0
        was_stored_earlier = stored_at > 0 and (system.get("lastObserved") or 0) - stored_at > _HOUR_MS
        return was_stored_earlier or self.aspect.lower() in letters or self.entity_type.lower() in letters

    @property
    def is_backfill(self) -> bool:
        return _app_source(self.record.get("systemMetadata") or {}) == BACKFILL_APP_SOURCE

    @property
    def is_cdc_delete(self) -> bool:
        """Whether this deletion comes from a server in CDC mode, which puts the lost value in `aspect`.

        Such a server logs a hard delete as one deletion for each aspect, not just for the key.
        """
        return self.change_type == "DELETE" and self.error is None and self.raw("aspect") is not None

    @property
    def result_time_ms(self) -> int | None:
        """When a run or an assertion gave this result, by its own account. None for any other event."""
        if self.aspect not in RESULT_ASPECTS:
            return None
        time = (self.after or {}).get("timestampMillis")
        return _within_calendar(time) if isinstance(time, int) else None

    @property
    def result_id(self) -> str | None:
        """The same each time a connector resends one result. None where `result_time_ms` is."""
        if self.result_time_ms is None or (report := self.after) is None:
            return None
        result, partition = report.get("result"), report.get("partitionSpec")
        identity = [
            self.urn,
            self.aspect,
            *map(report.get, ("timestampMillis", "runId", "asserteeUrn", "attempt", "status")),
            (partition.get("partition") if isinstance(partition, dict) else None) or "FULL_TABLE_SNAPSHOT",
            result.get("type") if isinstance(result, dict) else None,
        ]
        return hashlib.blake2b(orjson.dumps(identity), digest_size=16).hexdigest()

    @property
    def time_ms(self) -> int:
        """When DataHub logged it. A refused proposal has only the time at which it was observed."""
        time = (self.record.get("created") or {}).get("time")
        return _within_calendar(time or (self.record.get("systemMetadata") or {}).get("lastObserved") or 0)

    @cached_property
    def provenance(self) -> Provenance:
        time = datetime.fromtimestamp(self.time_ms / 1000, UTC)
        if self.is_cdc_delete:
            # Its stamps are those of the row's last write, whose author did not necessarily delete it.
            return Provenance(None, "api", None, time, self.aspect)
        system = self.record.get("systemMetadata") or {}
        actor = (self.record.get("created") or {}).get("actor")
        if actor in (SYSTEM_ACTOR, None):
            actor = (system.get("aspectModified") or {}).get("actor") or actor
        run_id = system.get("runId") or None
        if run_id == NO_RUN_ID:
            run_id = None
        origin: Origin = "ingestion" if run_id else "api"
        if (app_source := _app_source(system)) in ("ui", OWN_APP_SOURCE):
            origin = "ui" if app_source == "ui" else "self"
        return Provenance(actor, origin, run_id, time, self.aspect)


def may_spell(text: bytes, keys: Iterable[bytes]) -> bool:
    """False only if the JSON in these bytes has none of the keys, even with its letters escaped."""
    for key in keys:
        if text.rfind(key) >= 0:  # On JSON it takes half the time of `in`.
            return True
    return b"\\" in text and bool(_ESCAPED_LETTER.search(text))


def iso_time(milliseconds: int) -> str:
    """Such as `2026-03-01T09:30:00Z`: how a change, which is stored as JSON, holds a time."""
    return f"{datetime.fromtimestamp(_within_calendar(milliseconds) // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _within_calendar(milliseconds: int) -> int:
    return min(max(int(milliseconds), 0), _LATEST_MS)


def _app_source(system_metadata: dict[str, Any]) -> object:
    return (system_metadata.get("properties") or {}).get("appSource")


def parse_json(text: bytes | str) -> Any:
    """As `orjson.loads`, but half of a surrogate pair, left where a source cut a text short, reads as `?`."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
        try:
            value = json.loads(text)
            mended = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        except (ValueError, RecursionError):
            raise error from None
        return orjson.loads(mended)


def _text_or_numbers(value: bytes) -> str | list[int]:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return list(value)
