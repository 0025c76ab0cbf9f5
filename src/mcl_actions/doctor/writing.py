"""The habits of DataHub's writes: what they show at once, versions, patches and conditions."""

import asyncio
from contextlib import suppress

from mcl_actions.actions.writes.shapes import pointer
from mcl_actions.doctor.scratch import COLUMN, PIPELINE, PLATFORM, Json, Scratch
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.operations.undo import Reversal, Selection, Undo
from mcl_actions.workspace.checks import Failed, Skipped

_STALE_VERSION = "41"


async def create(scratch: Scratch) -> str:
    try:
        await scratch.claim(scratch.urn)
    except Misconfigured as error:
        raise Failed(
            f"{error}; nothing was made, since deleting it again takes the privilege Delete"
        ) from None
    column = {
        "fieldPath": COLUMN,
        "nativeDataType": "text",
        "type": {"type": {"com.linkedin.schema.StringType": {}}},
    }
    schema = {
        "schemaName": scratch.name,
        "platform": PLATFORM,
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": [column],
    }
    aspects: dict[str, Json] = {"datasetProperties": _properties(scratch, "1"), "schemaMetadata": schema}
    await asyncio.gather(*(scratch.propose(name, value) for name, value in aspects.items()))
    for name in aspects:
        if name not in (await scratch.stored(name)).aspects:
            raise Failed(f"DataHub accepted {name}, but a read straight afterwards does not show it")
    return scratch.urn


def _properties(scratch: Scratch, edition: str) -> Json:
    return {"name": scratch.name, "customProperties": {"edition": edition}}


async def versions(scratch: Scratch) -> str:
    before = await scratch.version_of("datasetProperties")
    await scratch.propose("datasetProperties", _properties(scratch, "2"))
    after = await scratch.version_of("datasetProperties")
    if after == before:
        raise Failed(
            "a change leaves an aspect's version as it was, so a write can overwrite a person's edit"
        )
    return f"a change took the aspect from version {before} to {after}"


async def patch(scratch: Scratch) -> str:
    first = scratch.made_up("tag", "-first")
    second = scratch.made_up("tag", "-second")
    await scratch.propose("globalTags", _tags(first))
    await scratch.propose("globalTags", _tags(first, second), patch=_adding(second))
    if (found := await _tags_of(scratch)) != {first, second}:
        raise Failed(f"after a patch that adds one tag to another, it has {counted(len(found), 'tag')}")
    return "it adds one tag, and keeps the other"


async def conditions(scratch: Scratch) -> str:
    if scratch.gms.settings.write == "platform":
        raise Skipped(
            "the Platform API has none, so a write can overwrite a person's edit of the same moment"
        )
    held = await _tags_of(scratch)
    stale = scratch.made_up("tag", "-stale")
    for steps in (None, _adding(stale)):
        with suppress(Refused):
            await scratch.propose("globalTags", _tags(*held, stale), patch=steps, if_version=_STALE_VERSION)
    # Queued writes keep their order, so once this one shows, those before it have been dealt with.
    await scratch.propose("datasetProperties", _properties(scratch, "3"))
    if stale in await _tags_of(scratch):
        raise Failed(
            "DataHub ignores If-Version-Match, so a write can overwrite a person's edit; it needs 0.14"
        )
    return "a write that rests on an old version is refused"


async def undo(scratch: Scratch) -> str:
    undoing = Undo(scratch.writer, scratch.database)

    async def undo_all() -> list[Reversal]:
        plan = await undoing.plan(Selection(pipeline=PIPELINE))
        left = [each for each in plan if each.status != "planned"]
        return left + [each async for each in undoing.apply(plan, PIPELINE)]

    outcomes = await scratch.to_its_end(undo_all())
    if not outcomes:
        raise Skipped("nothing was written")
    if left := [f"{each.write.slot.facet}: {each.reason}" for each in outcomes if each.status != "undone"]:
        raise Failed(f"not all was taken back. {'; '.join(left)}")
    return f"{counted(len(outcomes), 'write')} taken back"


def _tags(*urns: str) -> Json:
    return {"tags": [{"tag": urn} for urn in urns]}


def _adding(tag: str) -> list[Json]:
    return [{"op": "add", "path": pointer("tags", tag), "value": {"tag": tag}}]


async def _tags_of(scratch: Scratch) -> set[str]:
    held = (await scratch.stored("globalTags")).aspects.get("globalTags", {})
    return {each["tag"] for each in held.get("tags", ())}
