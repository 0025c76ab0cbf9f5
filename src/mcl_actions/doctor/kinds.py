"""Each kind of write that a step can make, and how the change log should tell of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from mcl_actions.actions.writes.incident import audit_stamp
from mcl_actions.actions.writes.places import places_of
from mcl_actions.actions.writes.write import Write
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.search import scroll
from mcl_actions.datahub.urn import schema_field_urn
from mcl_actions.doctor.scratch import COLUMN, Json, Scratch
from mcl_actions.errors import Misconfigured
from mcl_actions.workspace.checks import Skipped

_TEXT = "A test by mcl-actions doctor: Größe, 表, 😀"
_MOST_PROPERTIES = 100


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    attempt: Callable[[], Awaitable[str]]
    change: str
    aspect: str
    holder: str
    """The entity that has the aspect."""


def kinds_of_write(scratch: Scratch) -> list[Kind]:
    def kind(name: str, change: str, write: Write) -> Kind:
        place = places_of(write.slot)[0]
        return Kind(name, partial(scratch.write, write), change, place.aspect, place.urn)

    urn = scratch.urn
    tag = scratch.made_up("tag")
    term = scratch.made_up("glossaryTerm")
    incident = scratch.made_up("incident")
    column = schema_field_urn(urn, COLUMN)
    of_dataset = partial(_property, scratch, "")
    of_column = partial(_property, scratch, COLUMN)
    return [
        kind("tag", "tag.added", Write(urn, "tag", tag)),
        kind("term", "term.added", Write(urn, "term", term)),
        kind("owner", "owner.added", Write(urn, "owner", scratch.made_up("corpuser"))),
        kind("description", "description.changed", Write(urn, "description", value=_TEXT)),
        kind("link", "link.added", Write(urn, "link", "https://example.com/", "Example")),
        kind("deprecation", "entity.deprecated", Write(urn, "deprecation", value={"note": _TEXT})),
        kind("column tag", "tag.added", Write(urn, "tag", tag, column=COLUMN)),
        kind("column term", "term.added", Write(urn, "term", term, column=COLUMN)),
        kind("column text", "description.changed", Write(urn, "description", value=_TEXT, column=COLUMN)),
        kind("whole aspect", "aspect.changed", Write(urn, "aspect", "subTypes", {"typeNames": ["Table"]})),
        Kind("domain", partial(_domain, scratch), "domain.changed", "domains", urn),
        Kind("property", of_dataset, "property.changed", "structuredProperties", urn),
        Kind("column property", of_column, "property.changed", "structuredProperties", column),
        Kind("test result", partial(_test_result, scratch), "aspect.changed", "testResults", urn),
        Kind("incident", partial(_incident, scratch, incident), "incident.raised", "incidentInfo", incident),
    ]


async def _domain(scratch: Scratch) -> str:
    """A newer DataHub may refuse a domain that does not exist."""
    domains = (await scroll(scratch.gms, ["domain"], count=1)).urns or [scratch.made_up("domain")]
    return await scratch.write(Write(scratch.urn, "domain", value=domains[0]))


async def _property(scratch: Scratch, column: str) -> str:
    """With one that is defined already, since a definition leaves a field in the search index for good."""
    holder = "schemaField" if column else "dataset"
    urns = (await scroll(scratch.gms, ["structuredProperty"], count=_MOST_PROPERTIES)).urns
    reader = EntityReader(scratch.gms)
    definitions = await asyncio.gather(*(reader.read(urn, ["propertyDefinition"]) for urn in urns))
    for urn, stored in zip(urns, definitions, strict=True):
        value = _value_for((stored.aspects if stored else {}).get("propertyDefinition", {}), holder)
        if value is not None:
            if column:
                await _claim_if_allowed(scratch, schema_field_urn(scratch.urn, column))
            return await scratch.write(Write(scratch.urn, "property", urn, value, column=column))
    raise Skipped(f"no structured property of text or numbers is defined for a {holder}")


def _value_for(definition: Json, holder: str) -> object:
    fits = any(each.endswith(f".{holder}") for each in definition.get("entityTypes", ()))
    if not fits or definition.get("immutable") or not definition["valueType"].endswith(("string", "number")):
        return None
    allowed = (value for each in definition.get("allowedValues", ()) for value in each["value"].values())
    return next(allowed, 1)


async def _test_result(scratch: Scratch) -> str:
    results = {"passing": [{"test": scratch.made_up("test"), "type": "SUCCESS"}], "failing": []}
    await scratch.to_its_end(
        scratch.writer.update(scratch.urn, "testResults", lambda held: None if held else results)
    )
    return "wrote testResults"


async def _incident(scratch: Scratch, urn: str) -> str:
    await _claim_if_allowed(scratch, urn)
    incident = {
        "type": "OPERATIONAL",
        "title": "A test by mcl-actions doctor",
        "entities": [scratch.urn],
        "startedAt": round(time.time() * 1000),
        "source": {"type": "MANUAL"},
        "created": audit_stamp(),
        "status": {"state": "ACTIVE", "lastUpdated": audit_stamp()},
    }
    await scratch.to_its_end(
        scratch.writer.update(urn, "incidentInfo", lambda held: None if held else incident)
    )

    async def is_summarised() -> bool:
        return urn in str((await scratch.stored("incidentsSummary")).aspects)

    await scratch.until(is_summarised, "the dataset does not list its incident, so rules would not see it")
    return f"raised {urn}"


async def _claim_if_allowed(scratch: Scratch, urn: str) -> None:
    """Few tokens reach these types, and a pipeline that needs one has its own check of the privilege."""
    try:
        await scratch.claim(urn)
    except Misconfigured as error:
        raise Skipped(f"{error}; it takes the Admin role, or a policy on all resources") from None
