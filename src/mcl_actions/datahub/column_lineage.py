"""The column lineage that an entity states in its own aspects."""

from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.urn import split_schema_field

COLUMN_LINEAGE = ("upstreamLineage", "dataJobInputOutput", "inputFields", "metricUpstreams")

Spot = tuple[str, str]
"""An entity and a field path, which is empty for the entity as a whole."""


def spot_of(urn: str) -> Spot:
    return split_schema_field(urn) or (urn, "")


def column_edges(urn: str, aspects: Aspects) -> list[tuple[Spot, Spot]]:
    """Each column that is read, and what is made from it. `aspects` are the entity's `COLUMN_LINEAGE`."""
    edges = [
        (spot_of(read), spot_of(made))
        for aspect in aspects.values()
        for lineage in aspect.get("fineGrainedLineages") or ()
        for read in lineage.get("upstreams") or ()
        for made in lineage.get("downstreams") or ()
    ]
    shown = [each["schemaFieldUrn"] for each in aspects.get("inputFields", {}).get("fields") or ()]
    shown += [
        each["destinationUrn"] for each in aspects.get("metricUpstreams", {}).get("fieldUpstreams") or ()
    ]
    # A connector that cannot tell where a chart's field comes from names the chart itself.
    return edges + [(read, (urn, "")) for read in map(spot_of, shown) if read[0] != urn]
