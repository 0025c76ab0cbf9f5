"""Pipelines that a test sets off by name, and short ways to read what DataHub then holds."""

import itertools

import yaml

from tests.rig.mcl import dataset

TABLE = dataset()
WAYS = ("restli", "openapi", "platform")
_pokes = itertools.count()


def on_demand(name, *steps, **keys):
    """Runs its steps, each a line of YAML, whenever `poke` names it."""
    when = {"change": "custom_property.changed", "property": "run", "after": f"{name} *"}
    return yaml.safe_dump(
        {"name": name, "when": when, "do": [yaml.safe_load(step) for step in steps], **keys}
    )


def poke(datahub, name, *urns):
    for urn in urns or [TABLE]:
        held = datahub.get(urn, "datasetProperties") or {}
        custom = {**held.get("customProperties", {}), "run": f"{name} {next(_pokes)}"}
        datahub.put(urn, "datasetProperties", {**held, "customProperties": custom})


async def fire(rig, datahub, name, *urns):
    """The last reply to each effect that the pipeline made this time."""
    earlier = len(rig.effects(pipeline=name))
    poke(datahub, name, *urns)
    await rig.follow()
    return [effect.replies[-1]["reply"] for effect in rig.effects(pipeline=name)[earlier:] if effect.replies]


def writing(way):
    return {"datahub": {"write": way}}


def _short(urn):
    return urn.split(":", 3)[3]


def tags_on(datahub, urn=TABLE):
    return sorted(_short(each["tag"]) for each in (datahub.get(urn, "globalTags") or {}).get("tags", ()))


def terms_on(datahub, urn=TABLE):
    return sorted(_short(each["urn"]) for each in (datahub.get(urn, "glossaryTerms") or {}).get("terms", ()))


def on_columns(datahub, urn=TABLE):
    """By field path: the tags, terms and description that are edited onto it."""
    found = {}
    for entry in (datahub.get(urn, "editableSchemaMetadata") or {}).get("editableSchemaFieldInfo", ()):
        labels = [_short(each["tag"]) for each in entry.get("globalTags", {}).get("tags", ())]
        labels += [_short(each["urn"]) for each in entry.get("glossaryTerms", {}).get("terms", ())]
        labels += filter(None, [entry.get("description")])
        if labels:
            found[entry["fieldPath"]] = labels
    return found


def define(datahub):
    """The terms, domains, people and properties that the tests' steps name."""
    datahub.put("urn:li:glossaryTerm:t1", "glossaryTermInfo", {"name": "Revenue", "definition": ""})
    datahub.put("urn:li:domain:d1", "domainProperties", {"name": "Finance"})
    datahub.put("urn:li:domain:d2", "domainProperties", {"name": "Sales"})
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True})
    datahub.put("urn:li:ownershipType:o1", "ownershipTypeInfo", {"name": "On call"})
    for name, kind in (("retention", "number"), ("tier", "string")):
        definition = {
            "qualifiedName": name,
            "valueType": f"urn:li:dataType:datahub.{kind}",
            "cardinality": "MULTIPLE",
            "entityTypes": ["urn:li:entityType:datahub.dataset", "urn:li:entityType:datahub.schemaField"],
        }
        datahub.put(f"urn:li:structuredProperty:{name}", "propertyDefinition", definition)


def once_before_a_write(datahub, act):
    def hook(proposals):
        datahub.before_write = None
        act()

    datahub.before_write = hook
