"""The Avro layouts of DataHub's events, to read a message for which the registry names the wrong one."""

from typing import Any

Schema = dict[str, Any]

_NAMESPACE = "com.linkedin.pegasus2avro.mxe"
_GENERIC_ASPECT = f"{_NAMESPACE}.GenericAspect"
_SYSTEM_METADATA = f"{_NAMESPACE}.SystemMetadata"
_AUDIT_STAMP = "com.linkedin.pegasus2avro.common.AuditStamp"
_TEXT_MAP = {"type": "map", "values": "string"}
_RELEASES = ("0.13", "0.14", "1.3", "1.6")


def _record(name: str, *fields: Schema) -> Schema:
    namespace, _, short = name.rpartition(".")
    return {"type": "record", "name": short, "namespace": namespace, "fields": list(fields)}


def _required(name: str, type_: Any) -> Schema:
    return {"name": name, "type": type_}


def _optional(name: str, type_: Any) -> Schema:
    return {"name": name, "type": ["null", type_], "default": None}


def _defaulted(name: str, type_: str, default: Any) -> Schema:
    return {"name": name, "type": [type_, "null"], "default": default}


def _since(first: str, release: str, *fields: Schema) -> tuple[Schema, ...]:
    return fields if _RELEASES.index(release) >= _RELEASES.index(first) else ()


def _payload(name: str) -> Schema:
    return _record(name, _required("value", "bytes"), _required("contentType", "string"))


_AUDIT_HEADER = _optional(
    "auditHeader",
    _record(
        "com.linkedin.events.KafkaAuditHeader",
        _required("time", "long"),
        _required("server", "string"),
        _optional("instance", "string"),
        _required("appName", "string"),
        _required("messageId", {"type": "fixed", "name": "UUID", "size": 16}),
        _optional("auditVersion", "int"),
        _optional("fabricUrn", "string"),
        _optional("clusterConnectionString", "string"),
    ),
)
_AUDIT_STAMP_RECORD = _record(
    _AUDIT_STAMP,
    _required("time", "long"),
    _required("actor", "string"),
    _optional("impersonator", "string"),
    _optional("message", "string"),
)
_CHANGE_TYPE = {
    "type": "enum",
    "name": "ChangeType",
    "namespace": "com.linkedin.pegasus2avro.events.metadata",
    "symbols": ["UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"],
}


def _system_metadata(release: str) -> Schema:
    return _record(
        _SYSTEM_METADATA,
        _defaulted("lastObserved", "long", 0),
        _defaulted("runId", "string", "no-run-id-provided"),
        _defaulted("lastRunId", "string", "no-run-id-provided"),
        _optional("pipelineName", "string"),
        _optional("registryName", "string"),
        _optional("registryVersion", "string"),
        _optional("properties", _TEXT_MAP),
        *_since("0.14", release, _optional("version", "string")),
        *_since("1.6", release, _optional("schemaVersion", "long")),
        *_since(
            "1.3",
            release,
            _optional("aspectCreated", _AUDIT_STAMP_RECORD),
            _optional("aspectModified", _AUDIT_STAMP),
        ),
    )


def _proposal_fields(release: str) -> tuple[Schema, ...]:
    """Everything after the audit header that a proposal and a change log share."""
    return (
        _required("entityType", "string"),
        _optional("entityUrn", "string"),
        _optional("entityKeyAspect", _payload(_GENERIC_ASPECT)),
        _required("changeType", _CHANGE_TYPE),
        _optional("aspectName", "string"),
        _optional("aspect", _GENERIC_ASPECT),
        _optional("systemMetadata", _system_metadata(release)),
        *_since("0.14", release, _optional("headers", _TEXT_MAP)),
    )


def _change_log(release: str) -> Schema:
    # Avro defines a named type where it is first used, and from 1.3 that is inside SystemMetadata.
    stamp = _AUDIT_STAMP_RECORD if release in ("0.13", "0.14") else _AUDIT_STAMP
    return _record(
        f"{_NAMESPACE}.MetadataChangeLog",
        _AUDIT_HEADER,
        *_proposal_fields(release),
        _optional("previousAspectValue", _GENERIC_ASPECT),
        _optional("previousSystemMetadata", _SYSTEM_METADATA),
        _optional("created", stamp),
    )


def _proposal(audit_header: Schema, release: str = _RELEASES[-1]) -> Schema:
    return _record(f"{_NAMESPACE}.MetadataChangeProposal", audit_header, *_proposal_fields(release))


MCL_LAYOUTS: dict[str, Schema] = {release: _change_log(release) for release in _RELEASES}
"""The MetadataChangeLog, by the first release that wrote each layout, oldest first."""

MCP_LAYOUTS: dict[str, Schema] = {release: _proposal(_AUDIT_HEADER, release) for release in _RELEASES}

FAILED_MCP: Schema = _record(
    f"{_NAMESPACE}.FailedMetadataChangeProposal",
    _AUDIT_HEADER,
    _required(
        "metadataChangeProposal", _proposal(_optional("auditHeader", "com.linkedin.events.KafkaAuditHeader"))
    ),
    _required("error", "string"),
)

PLATFORM_EVENT: Schema = _record(
    f"{_NAMESPACE}.PlatformEvent",
    _required("header", _record(f"{_NAMESPACE}.PlatformEventHeader", _required("timestampMillis", "long"))),
    _required("name", "string"),
    _required("payload", _payload(f"{_NAMESPACE}.GenericPayload")),
)
