"""One entry of DataHub's change log."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import orjson

from mcl_actions.errors import InputError

Origin = Literal["ui", "ingestion", "api", "self"]

SYSTEM_ACTOR = "urn:li:corpuser:__datahub_system"
OWN_APP_SOURCE = "mcl-actions"
"""The `appSource` property on our own writes. Only a hint: DataHub drops it on some paths."""

_NO_RUN_ID = "no-run-id-provided"
_SECRET_ASPECTS = frozenset(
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
    """A MetadataChangeLog. `record` has DataHub's own field names, and aspect values as JSON bytes."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.urn: str = record["entityUrn"]
        self.entity_type: str = record["entityType"]
        self.change_type: str = record["changeType"]
        self.aspect: str = record["aspectName"]
        self.error: str | None = record.get("error")

    @classmethod
    def load(cls, line: bytes) -> "Event":
        """The reverse of `dump`."""
        record = orjson.loads(line)
        for field in ("aspect", "previousAspectValue", "entityKeyAspect"):
            if record.get(field):
                record[field]["value"] = record[field]["value"].encode()
        return cls(record)

    def dump(self) -> bytes:
        """One line of a file of events, which is also the form that the store keeps."""
        return orjson.dumps(self.record, default=lambda value: value.decode(errors="replace"))

    @cached_property
    def before(self) -> dict[str, Any] | None:
        return self._parse("previousAspectValue")

    @cached_property
    def after(self) -> dict[str, Any] | None:
        return self._parse("aspect")

    @property
    def holds_secrets(self) -> bool:
        return self.aspect in _SECRET_ASPECTS

    @property
    def time_ms(self) -> int:
        return int((self.record.get("created") or {}).get("time") or 0)

    @cached_property
    def provenance(self) -> Provenance:
        system = self.record.get("systemMetadata") or {}
        actor = (self.record.get("created") or {}).get("actor")
        if actor == SYSTEM_ACTOR:
            actor = (system.get("aspectModified") or {}).get("actor") or actor
        run_id = system.get("runId")
        if run_id == _NO_RUN_ID:
            run_id = None
        app_source = (system.get("properties") or {}).get("appSource")
        origin: Origin = "ingestion" if run_id else "api"
        if app_source in ("ui", OWN_APP_SOURCE):
            origin = "ui" if app_source == "ui" else "self"
        return Provenance(
            actor, origin, run_id, datetime.fromtimestamp(self.time_ms / 1000, UTC), self.aspect
        )

    def _parse(self, field: str) -> dict[str, Any] | None:
        aspect = self.record.get(field)
        if not aspect:
            return None
        try:
            value = orjson.loads(aspect["value"])
        except orjson.JSONDecodeError as error:
            raise Undecodable(f"{field}.value of {self.aspect} is not JSON: {error}") from error
        if not isinstance(value, dict):
            raise Undecodable(f"{field}.value of {self.aspect} is not a JSON object")
        return value
