"""Builders for the files that `impact` compares."""

from tests.rig import mcl

BREAKING = """\
name: breaking-changes
when: {change: column.*, breaking: true}
where: {origin: ingestion}
do: webhook"""


def proposals(aspects):
    return [
        {"entityType": urn.split(":")[2], "entityUrn": urn, "changeType": "UPSERT", "aspectName": name}
        | {"aspect": {"json": value}}
        for urn, name, value in aspects
    ]


def reads(source, reader=None, **columns):
    """`upstreamLineage`, with column lineage for the reader's columns that are given."""
    return mcl.upstreams(source) | {
        "fineGrainedLineages": [
            {
                "upstreamType": "FIELD_SET",
                "upstreams": [f"urn:li:schemaField:({source},{theirs})"],
                "downstreamType": "FIELD",
                "downstreams": [f"urn:li:schemaField:({reader},{own})"],
            }
            for own, theirs in columns.items()
        ]
    }


def bases(line):
    return {each["urn"]: each["basis"] for each in line["dependents"]}
