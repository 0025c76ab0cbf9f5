"""What DataHub checks in an aspect before it stores it, and what it changes."""

from collections.abc import Callable
from typing import Any

from mcl_actions.datahub.metadata_model import Type, aspect_classes, lacks, type_within, violations
from mcl_actions.sandbox.gms.model import Invalid, Json, entity_type, values_at

_COLUMNS = "editableSchemaFieldInfo"


def check(
    urn: str, aspect: str, value: Any, before: Json | None, read: Callable[[str, str], Json | None]
) -> None:
    if not isinstance(value, dict):
        raise Invalid(f"Failed to validate record {aspect}: it is not a record")
    if lacks(entity_type(urn), aspect):
        raise Invalid(f"Unknown aspect {aspect} for entity {entity_type(urn)}")
    if found := violations(aspect, value):
        raise Invalid(f"Failed to validate record: {'; '.join(map(str, found[:10]))}")
    if aspect == "ownership" and not all(each["owner"].startswith("urn:li:corp") for each in value["owners"]):
        raise Invalid("An owner must be a corpuser or a corpGroup")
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


def without_unknown_fields(aspect: str, value: Any) -> Any:
    """What the quickstart keeps of an aspect from a newer model, or from DataHub Cloud's."""

    def trimmed(expected: Type | None, part: Any) -> Any:
        if expected is None or not isinstance(part, dict | list):
            return part
        if isinstance(part, list):
            return [trimmed(type_within(expected, 0), item) for item in part]
        known = {key: inner for key in part if (inner := type_within(expected, key))}
        return {key: trimmed(inner, part[key]) for key, inner in known.items()}

    return trimmed(aspect_classes().get(aspect), value)
