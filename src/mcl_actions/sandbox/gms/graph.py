"""The relationships between entities, derived from their aspects."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from mcl_actions.datahub.metadata_model import relationships_in
from mcl_actions.sandbox.gms.model import Json, values_at

_ESCAPES = str.maketrans({",": "%2C", "(": "%28", ")": "%29"})
_NAMING_FIELDS = ("tag", "urn", "owner", "dataset", "propertyUrn", "destinationUrn", "string")


class Graph:
    def __init__(self) -> None:
        # Counted, because several aspects can state one edge.
        self._edges: defaultdict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)

    def update(self, urn: str, aspect: str, before: Json | None, after: Json | None) -> None:
        for value, step in ((before, -1), (after, 1)):
            for source, relationship, destination in _edges_in(urn, aspect, value):
                self._edges[source, "OUTGOING"][relationship, destination] += step
                self._edges[destination, "INCOMING"][relationship, source] += step

    def related(self, urn: str, direction: str, types: Collection[str]) -> list[tuple[str, str]]:
        """Pairs of a relationship and the entity at its other end."""
        return sorted(edge for edge in +self._edges.get((urn, direction), Counter()) if edge[0] in types)


def _edges_in(urn: str, aspect: str, value: Json | None) -> Iterator[tuple[str, str, str]]:
    for path, relationship in relationships_in(aspect).items():
        for destination in values_at(value, path):
            if isinstance(destination, str):
                yield urn, relationship, destination
    # DataHub adds the edges from column to column by hand, as no annotation can state them.
    for shown in values_at(value, "fields") if aspect == "inputFields" else ():
        for path in values_at(shown, "schemaField.fieldPath"):
            yield (
                f"urn:li:schemaField:({urn},{path.translate(_ESCAPES)})",
                "DownstreamOf",
                shown["schemaFieldUrn"],
            )
    for lineage in values_at(value, "fineGrainedLineages"):
        for downstream in values_at(lineage, "downstreams"):
            for upstream in values_at(lineage, "upstreams"):
                yield downstream, "DownstreamOf", upstream


def without_references(value: Any, urn: str) -> Any:
    """An aspect without the list items that name `urn`."""
    if isinstance(value, dict):
        return {name: without_references(item, urn) for name, item in value.items()}
    if isinstance(value, list):
        return [without_references(item, urn) for item in value if not _names(item, urn)]
    return value


def _names(item: Any, urn: str) -> bool:
    return urn in (map(item.get, _NAMING_FIELDS) if isinstance(item, dict) else [item])
