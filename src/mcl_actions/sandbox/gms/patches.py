"""DataHub's PATCH: keyed arrays become maps, parents are made, RFC 6902 runs, maps become arrays."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import jsonpatch
from jsonpointer import JsonPointer, JsonPointerException

from mcl_actions.sandbox.gms.model import Json, Unparsable, Unpatchable, values_at

_FINE_GRAINED = "fineGrainedLineages"
_NONE = "NONE"


@dataclass(frozen=True, slots=True)
class _Shape:
    """A record or, with `keys`, an array whose items are found by those fields. "" is the item itself."""

    keys: tuple[str, ...] = ()
    fields: Mapping[str, "_Shape"] = field(default_factory=dict)


def _by(*keys: str, **fields: _Shape) -> _Shape:
    return _Shape(keys, fields)


_TAGS = _by(tags=_by("tag"))
_TERMS = _by(terms=_by("urn"))
_EDGES = _by("destinationUrn")
_VALUES = _by("")
TEMPLATES = {
    "globalTags": _TAGS,
    "glossaryTerms": _TERMS,
    "ownership": _by(owners=_by("owner", "type")),
    "structuredProperties": _by(properties=_by("propertyUrn")),
    "editableSchemaMetadata": _by(
        editableSchemaFieldInfo=_by("fieldPath", globalTags=_TAGS, glossaryTerms=_TERMS)
    ),
    "datasetProperties": _by(tags=_VALUES),
    "upstreamLineage": _by(upstreams=_by("dataset")),
    "domains": _by(domains=_VALUES),
    "siblings": _by(siblings=_VALUES),
    "chartInfo": _by(inputEdges=_EDGES),
    "dashboardInfo": _by(
        chartEdges=_EDGES, datasetEdges=_EDGES, dashboards=_EDGES, charts=_VALUES, datasets=_VALUES
    ),
    "dataJobInputOutput": _by(inputDatasetEdges=_EDGES, outputDatasetEdges=_EDGES, inputDatajobEdges=_EDGES),
    "dataProductProperties": _by(assets=_EDGES),
    "dataFlowInfo": _by(),
    "dataJobInfo": _by(),
    "editableDatasetProperties": _by(),
    "editableContainerProperties": _by(),
    "propertyDefinition": _by(entityTypes=_VALUES),
}
_EMPTY: dict[str, Json] = {
    "globalTags": {"tags": []},
    "glossaryTerms": {"terms": []},
    "ownership": {"owners": []},
    "structuredProperties": {"properties": []},
    "editableSchemaMetadata": {"editableSchemaFieldInfo": []},
    "upstreamLineage": {"upstreams": []},
    "domains": {"domains": []},
    "siblings": {"siblings": [], "primary": False},
    "dataJobInputOutput": {"inputDatasets": [], "outputDatasets": []},
}


def is_generic(patch: Any) -> bool:
    return isinstance(patch, dict) and bool(patch.get("arrayPrimaryKeys") or patch.get("forceGenericPatch"))


def operations_of(patch: Any) -> list[Json]:
    operations = patch.get("patch") if isinstance(patch, dict) else patch
    if not isinstance(operations, list) or not all(map(_is_operation, operations)):
        raise Unparsable("Invalid JSON Patch")
    return operations


def patched(aspect: str, current: Json | None, patch: Any, templates: Collection[str], stamp: Json) -> Json:
    operations = operations_of(patch)
    if is_generic(patch):
        shape = _generic_shape(patch.get("arrayPrimaryKeys") or {})
    elif aspect in templates:
        shape = TEMPLATES[aspect]
    else:
        raise Unpatchable(f"Patch with aspect {aspect} is not supported: it has no template")
    document = _to_maps(deepcopy(_EMPTY.get(aspect, {}) if current is None else current), shape)
    by_column = any(operation["path"].startswith(f"/{_FINE_GRAINED}/") for operation in operations)
    if by_column:
        document[_FINE_GRAINED] = _lineage_to_maps(document.get(_FINE_GRAINED, []))
    try:
        for operation in operations:
            _make_path(document, operation)
        document = jsonpatch.apply_patch(document, deepcopy(operations), in_place=True)
        if by_column:
            document[_FINE_GRAINED] = _lineage_to_array(document[_FINE_GRAINED])
        result: Json = _to_arrays(document, shape)
    except (jsonpatch.JsonPatchException, JsonPointerException, AttributeError, TypeError) as error:
        raise Unpatchable(f"Error performing JSON PATCH on aspect {aspect}: {error}") from error
    terms_path = {"glossaryTerms": "", "editableSchemaMetadata": "editableSchemaFieldInfo.glossaryTerms"}
    if aspect in terms_path:
        for terms in values_at(result, terms_path[aspect]):
            terms.setdefault("auditStamp", stamp)
    return result


def _is_operation(operation: Any) -> bool:
    match operation:
        case {"op": "remove", "path": str()} | {"op": "add" | "replace" | "test", "path": str(), "value": _}:
            return True
    return False


def _generic_shape(primary_keys: dict[str, list[str]]) -> _Shape:
    return _by(**{name: _by(*(key.replace("␟", ".") for key in keys)) for name, keys in primary_keys.items()})


def _make_path(document: Json, operation: Json) -> None:
    """A remove gets its target made too, which is why removing what is not there succeeds."""
    parts = JsonPointer(operation["path"]).parts
    node = document
    for part in parts if operation["op"] == "remove" else parts[:-1]:
        if not isinstance(node, dict):
            return
        node = node.setdefault(part, {})


def _to_maps(value: Any, shape: _Shape) -> Any:
    if not shape.keys:
        return value | {
            name: _to_maps(value[name], shape.fields[name]) for name in shape.fields if name in value
        }
    maps: Json = {}
    for item in value:
        *parents, last = (str(next(values_at(item, key), "")) for key in shape.keys)
        node = maps
        for parent in parents:
            node = node.setdefault(parent, {})
        # Items that share a key collapse into the last of them.
        node[last] = _to_maps(item, _by(**shape.fields)) if shape.fields else item
    return maps


def _to_arrays(value: Any, shape: _Shape) -> Any:
    if not shape.keys:
        return value | {
            name: _to_arrays(value[name], shape.fields[name]) for name in shape.fields if name in value
        }
    if isinstance(value, list):
        return value
    items = [value]
    for _ in shape.keys:
        items = [child for node in items for child in node.values()]
    return [_to_arrays(item, _by(**shape.fields)) for item in items] if shape.fields else items


def _lineage_to_maps(lineages: list[Json]) -> Json:
    """Column lineage is addressed as /operation/downstream/query/upstream."""
    maps: Json = {}
    for lineage in lineages:
        for downstream in lineage.get("downstreams", []):
            queries = maps.setdefault(lineage.get("transformOperation", _NONE), {}).setdefault(downstream, {})
            score = {"confidenceScore": lineage.get("confidenceScore", 1.0)}
            upstreams = queries.setdefault(lineage.get("query", _NONE), {})
            upstreams.update({upstream: dict(score) for upstream in lineage.get("upstreams", [])})
    return maps


def _lineage_to_array(maps: Json) -> list[Json]:
    return [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": list(upstreams),
            "downstreamType": "FIELD",
            "downstreams": [downstream],
            "transformOperation": operation,
            "confidenceScore": next(values_at(list(upstreams.values()), "confidenceScore"), 1.0),
        }
        | ({} if query == _NONE else {"query": query})
        for operation, downstreams in maps.items()
        for downstream, queries in downstreams.items()
        for query, upstreams in queries.items()
        if upstreams
    ]
