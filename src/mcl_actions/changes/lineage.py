"""Lineage as an entity declares it: its upstreams, those of its columns, and its outputs."""

from collections.abc import Iterator

from mcl_actions.changes import aspects
from mcl_actions.changes.aspect_update import AspectUpdate, Found, Json, items, on_column, text
from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.urn import split_schema_field

_SINGLE_URNS = ("sourceRepository", "forkOf")

_Edges = dict[tuple[str, ...], tuple[str, str | None]]
"""Each edge's upstream and the path that it feeds, by an identity blind to how paths are spelled."""


def upstreams(update: AspectUpdate) -> Found:
    yield from _neighbours("upstream", aspects.UPSTREAMS, update)

    if any(update.before.get(name) != update.after.get(name) for name in ("fineGrainedLineages", "fields")):
        before, after = _column_edges(update.before), _column_edges(update.after)
        for kind, one, other in (("upstream.removed", before, after), ("upstream.added", after, before)):
            for identity in sorted(one.keys() - other.keys()):
                upstream, field_path = one[identity]
                yield kind, {"upstream": upstream, **(on_column(field_path) if field_path else {})}


def downstreams(update: AspectUpdate) -> Found:
    return _neighbours("downstream", aspects.DOWNSTREAMS, update)


def _neighbours(side: str, fields_by_aspect: dict[str, tuple[str, ...]], update: AspectUpdate) -> Found:
    fields = fields_by_aspect.get(update.event.aspect, ())
    old, new = urns_in(update.before, fields), urns_in(update.after, fields)
    yield from ((f"{side}.removed", {side: urn}) for urn in sorted(old - new))
    yield from ((f"{side}.added", {side: urn}) for urn in sorted(new - old))


def urns_in(aspect: Json, fields: tuple[str, ...]) -> set[str]:
    """An item is a URN, a union that holds one, an edge or an upstream."""
    return {
        item if isinstance(item, str) else item.get("dataset") or item.get("string") or item["destinationUrn"]
        for name in fields
        for item in (filter(None, [text(aspect, name)]) if name in _SINGLE_URNS else items(aspect, name))
    }


def _column_edges(aspect: Json) -> _Edges:
    edges: _Edges = {}
    for upstream, field_path in _column_links(aspect):
        parent, source_path = split_schema_field(upstream) or (upstream, "")
        identity = (column_name(field_path or ""), parent, column_name(source_path))
        edge = (upstream, field_path)
        edges[identity] = min(edges[identity], edge, key=str) if identity in edges else edge
    return edges


def _column_links(aspect: Json) -> Iterator[tuple[str, str | None]]:
    for lineage in items(aspect, "fineGrainedLineages"):
        for downstream in items(lineage, "downstreams"):
            if field := split_schema_field(downstream):
                yield from ((upstream, field[1]) for upstream in items(lineage, "upstreams"))
    for used in items(aspect, "fields"):
        yield used["schemaFieldUrn"], (used.get("schemaField") or {}).get("fieldPath")
