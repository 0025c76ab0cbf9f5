"""DataHub's e-commerce showcase, read with none of the package's code, and the answers to run on it."""

import json
from collections import defaultdict
from datetime import UTC, datetime

import networkx

from mcl_actions.events.event import Event
from tests.pipelines.test_docs import ROOT, blocks_of

FRIDAY = datetime(2026, 3, 27, 12, tzinfo=UTC).timestamp()
"""Berlin's clocks go forward on the Sunday after."""
ANSWERS = {name.removeprefix("pipelines/"): body for _, _, name, body in blocks_of(ROOT / "docs/how-do-i.md")}


class Showcase:
    def __init__(self, folder):
        self.files = sorted(folder.glob("*.json"))
        self.held = defaultdict(dict)
        for record in (each for path in self.files for each in json.loads(path.read_bytes())):
            aspect = record["aspect"]
            value = aspect["json"] if "json" in aspect else json.loads(aspect["value"])
            self.held[record["entityUrn"]][record["aspectName"]] = value
        self.held = dict(self.held)
        self.datasets = [urn for urn in self.held if urn.startswith("urn:li:dataset:")]
        self.things = [
            urn for urn in self.datasets if self.aspect(urn, "siblings").get("primary") is not False
        ]
        """The datasets, with a table and its dbt model as one."""

    def aspect(self, urn, name):
        return self.held.get(urn, {}).get(name, {})

    def twins(self, urn):
        return [urn, *self.aspect(urn, "siblings").get("siblings", ())]

    def on(self, platform):
        return [urn for urn in self.datasets if f":{platform}," in urn]

    def table(self, platform, name):
        [urn] = [each for each in self.on(platform) if each.lower().endswith(f"{name},prod)")]
        return urn

    def columns(self, urn):
        """By name in lower case: whether it is described, and its terms."""
        described, terms = {}, defaultdict(set)
        for twin in self.twins(urn):
            edited = self.aspect(twin, "editableSchemaMetadata").get("editableSchemaFieldInfo", ())
            for field in (*self.aspect(twin, "schemaMetadata")["fields"], *edited):
                name = field["fieldPath"].lower()
                documented = self.aspect(f"urn:li:schemaField:({twin},{field['fieldPath']})", "documentation")
                has_text = bool(field.get("description", "").strip() or documented.get("documentations"))
                described[name] = described.get(name) or has_text
                terms[name] |= {each["urn"] for each in field.get("glossaryTerms", {}).get("terms", ())}
        return described, terms

    def lineage(self):
        """Edges from what is read to what reads it, passing over jobs."""
        graph = networkx.DiGraph()
        graph.add_nodes_from(self.held)

        def named(aspect, *keys):
            items = [item for key in keys for item in aspect.get(key, ())]
            return [it if isinstance(it, str) else it.get("destinationUrn") or it["string"] for it in items]

        for urn in self.held:
            sources = [each["dataset"] for each in self.aspect(urn, "upstreamLineage").get("upstreams", ())]
            sources += named(self.aspect(urn, "chartInfo"), "inputs", "inputEdges")
            sources += named(self.aspect(urn, "dashboardInfo"), "charts", "chartEdges", "datasetEdges")
            graph.add_edges_from((source, urn) for source in sources)
            job = self.aspect(urn, "dataJobInputOutput")
            for source in named(job, "inputDatasetEdges"):
                graph.add_edges_from((source, output) for output in named(job, "outputDatasetEdges"))
        return graph


async def report(rig, datahub, urn, aspect, time, **fields):
    datahub.put(urn, aspect, {"timestampMillis": round(time * 1000), **fields})
    await rig.feed(Event(datahub.log.records["timeseries"][-1]))
