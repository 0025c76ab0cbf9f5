"""What DataHub checks in an aspect before it stores it, and what it changes."""

from collections.abc import Callable
from typing import Any

from mcl_actions.sandbox.gms.model import Invalid, Json, entity_type, values_at

_COLUMNS = "editableSchemaFieldInfo"
_REQUIRED = {
    "deprecation": ("deprecated", "note", "actor"),
    "domains": ("domains",),
    "editableSchemaMetadata": (
        _COLUMNS,
        f"{_COLUMNS}.fieldPath",
        f"{_COLUMNS}.globalTags.tags.tag",
        f"{_COLUMNS}.glossaryTerms.terms.urn",
        f"{_COLUMNS}.glossaryTerms.auditStamp",
    ),
    "globalTags": ("tags", "tags.tag", "tags.attribution.time", "tags.attribution.actor"),
    "glossaryTerms": ("terms", "terms.urn", "auditStamp"),
    "ownership": ("owners", "owners.owner", "owners.type"),
    "propertyDefinition": ("qualifiedName", "valueType", "entityTypes"),
    "schemaMetadata": ("fields", "fields.fieldPath"),
    "structuredProperties": ("properties", "properties.propertyUrn", "properties.values"),
    "tagProperties": ("name",),
    "upstreamLineage": ("upstreams", "upstreams.dataset", "upstreams.type"),
}
_REFERENCES = {
    "domains": ("domains", "urn:li:domain:"),
    "globalTags": ("tags.tag", "urn:li:tag:"),
    "glossaryTerms": ("terms.urn", "urn:li:glossaryTerm:"),
    "ownership": ("owners.owner", "urn:li:corp"),
}
_OWNER_TYPES = frozenset(
    {"CUSTOM", "TECHNICAL_OWNER", "BUSINESS_OWNER", "DATA_STEWARD", "NONE"}
    | {"DEVELOPER", "DATAOWNER", "DELEGATE", "PRODUCER", "CONSUMER", "STAKEHOLDER"}
)


def check(
    urn: str, aspect: str, value: Any, before: Json | None, read: Callable[[str, str], Json | None]
) -> None:
    if not isinstance(value, dict):
        raise Invalid(f"Failed to validate record {aspect}: it is not a record")
    for path in _REQUIRED.get(aspect, ()):
        parent, _, name = path.rpartition(".")
        if any(not isinstance(each, dict) or each.get(name) is None for each in values_at(value, parent)):
            pointer = path.replace(".", "/")
            raise Invalid(f"ERROR :: /{pointer} :: field is required but not found and has no default value")
    if aspect in _REFERENCES:
        path, prefix = _REFERENCES[aspect]
        for reference in values_at(value, path):
            if not str(reference).startswith(prefix):
                raise Invalid(f"Invalid urn in {aspect}: {reference}")
    if aspect == "ownership" and (unknown := set(values_at(value, "owners.type")) - _OWNER_TYPES):
        raise Invalid(f'ERROR :: /owners/type :: "{min(unknown)}" is not an enum symbol')
    if aspect == "structuredProperties":
        earlier = {each["propertyUrn"]: each["values"] for each in values_at(before, "properties")}
        for assignment in value["properties"]:
            definition = read(assignment["propertyUrn"], "propertyDefinition")
            if problem := _property_problem(urn, assignment, definition, earlier):
                raise Invalid(f"Property {assignment['propertyUrn']} {problem}")


def _property_problem(urn: str, assignment: Json, definition: Json | None, earlier: Json) -> str | None:
    if definition is None:
        return "has no definition"
    values = assignment["values"]
    member = "double" if definition.get("valueType", "").endswith("number") else "string"
    allowed = list(values_at(definition, "allowedValues.value"))
    kinds = [kind.replace(".", ":").rpartition(":")[2] for kind in definition.get("entityTypes", [])]
    if kinds and entity_type(urn) not in kinds:
        return f"does not apply to a {entity_type(urn)}"
    if len(values) > 1 and definition.get("cardinality", "SINGLE") == "SINGLE":
        return "has cardinality 1, but multiple values were assigned"
    if any(not isinstance(value, dict) or list(value) != [member] for value in values):
        return f"should have values of type {member}"
    if allowed and any(value not in allowed for value in values):
        return f"should have one of the values {allowed}"
    if definition.get("immutable") and earlier.get(assignment["propertyUrn"], values) != values:
        return "is immutable"
    return None


def as_stored(aspect: str, value: Json) -> Json:
    """DataHub keeps `ownerTypes` itself, and only one entry for a field path."""
    if aspect == "ownership":
        by_type: dict[str, list[str]] = {}
        for owner in value.get("owners", []):
            built_in = f"urn:li:ownershipType:__system__{owner.get('type', 'NONE').lower()}"
            by_type.setdefault(owner.get("typeUrn", built_in), []).append(owner["owner"])
        return value | {"ownerTypes": by_type}
    columns = {"schemaMetadata": "fields", "editableSchemaMetadata": _COLUMNS}.get(aspect)
    if columns and columns in value:
        first: Json = {}
        for column in value[columns]:
            first.setdefault(column["fieldPath"], column)
        return value | {columns: list(first.values())}
    return value
