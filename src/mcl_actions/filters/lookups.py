"""Looks up what conditions and templates ask about an entity, and about what it refers to."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any

from mcl_actions.changes.column import Column
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.hierarchy import ancestors
from mcl_actions.datahub.names import display_name
from mcl_actions.errors import DeliveryError, Refused
from mcl_actions.events.event import Event
from mcl_actions.filters.conditions import Condition, Facts
from mcl_actions.filters.context import Context, Truth
from mcl_actions.filters.entity import Entity, Match, no_event
from mcl_actions.filters.own_fields import read_fields
from mcl_actions.filters.predicates import as_values
from mcl_actions.filters.vocabulary import CHANGE_PREFIX, COLUMN_PREFIX, NAMES, THEN, field_behind, is_costly


async def look_up(
    urn: str,
    fields: Collection[str],
    catalogue: Catalogue,
    ui_url: str = "",
    event: Event | None = None,
    *,
    overlay: bool = True,
    now: datetime | None = None,
) -> Entity:
    """The entity with `fields`, and with no request if there are none. See `read_fields` for the rest."""
    entity = Entity(urn, ui_url, now=now or datetime.now(UTC))
    await read_fields(entity, fields, catalogue, event, overlay=overlay)
    return entity


async def decide(condition: Condition, facts: Facts, catalogue: Catalogue) -> Truth:
    """The verdict, once all that it turns out to need has been looked up."""
    while (verdict := condition.judge(facts)) is None and await look_up_wanted(facts, catalogue):
        pass
    return verdict


async def look_up_wanted(facts: Facts, catalogue: Catalogue) -> bool:
    """Read what judging has lacked so far. False if there was nothing, and then an outage is raised."""
    context = facts.context
    if await look_up_wanted_fields(context, catalogue) or await look_up_wanted_names(context, catalogue):
        context.doubts.clear()
        return True
    for doubt in context.doubts:
        if not isinstance(doubt, Refused):
            raise doubt
    return False


async def look_up_wanted_fields(context: Context, catalogue: Catalogue) -> bool:
    """One that cannot be read becomes unknown, and takes no other with it."""
    together: defaultdict[tuple[Entity, str], set[str]] = defaultdict(set)
    for entity, each in context.wanted.fields:
        if each not in entity.read and each not in entity.unknown:
            together[entity, field_behind(each) if is_costly(each) else ""].add(each)
    context.wanted.fields.clear()
    if len(together) == 1:
        [((entity, _), look_ups)] = together.items()
        await _add(entity, look_ups, catalogue)
    else:
        await asyncio.gather(*(_add(entity, each, catalogue) for (entity, _), each in together.items()))
    return bool(together)


async def _add(entity: Entity, look_ups: set[str], catalogue: Catalogue) -> None:
    fields = {each.partition(THEN)[0] for each in look_ups} - entity.read
    if "columns" in map(field_behind, fields):
        # Columns are made afresh, so they must keep the fields that they had.
        fields |= {each for each in entity.read if each.startswith(COLUMN_PREFIX)}
    try:
        await read_fields(entity, fields, catalogue)
        if paths := [each for each in look_ups if THEN in each or each == NAMES]:
            await follow_references(Match(entity, no_event(0), ()), paths, catalogue)
    except DeliveryError as error:
        entity.unknown.update(dict.fromkeys(look_ups, error))
    entity.read |= look_ups


async def look_up_wanted_names(context: Context, catalogue: Catalogue) -> bool:
    """Display names, and what lies above a domain, container or term."""
    entity = context.entity
    names = context.wanted.names - context.names.keys()
    nested = sorted(context.wanted.ancestors - context.ancestors.keys())
    if entity is None or not (names or nested):
        return False
    await asyncio.gather(
        look_up_ancestors(nested, entity.ancestors, catalogue), look_up_names(names, entity.names, catalogue)
    )
    return True


async def look_up_names(urns: Iterable[str], known: dict[str, str], catalogue: Catalogue) -> None:
    missing = [urn for urn in dict.fromkeys(urns) if urn not in known]
    names = await asyncio.gather(*(display_name(catalogue, urn) for urn in missing))
    known.update(zip(missing, names, strict=True))


async def look_up_ancestors(urns: Iterable[str], known: dict[str, list[str]], catalogue: Catalogue) -> None:
    missing = [urn for urn in dict.fromkeys(urns) if urn not in known]
    above = await asyncio.gather(*(ancestors(catalogue, urn) for urn in missing))
    known.update(zip(missing, above, strict=True))


async def follow_references(match: Match, look_ups: Collection[str], catalogue: Catalogue) -> None:
    """Fill in `entity.related` and `entity.names`, as far as `look_ups` go. Each hop is read at once."""
    entity = match.entity
    ahead: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for path in (path for path in look_ups if THEN in path):
        start, _, rest = path.partition(THEN)
        for urn in _urns_in(_start_of_path(match, start)):
            ahead[urn].add((path, rest))
    while ahead:
        reached, ahead = ahead, defaultdict(set)
        others = await asyncio.gather(*(_referred(entity, *each, catalogue) for each in reached.items()))
        for other, paths in zip(others, reached.values(), strict=True):
            for field, value in other.looked_up.items():
                earlier = entity.related.get((other.urn, field), {})
                entity.related[other.urn, field] = earlier | value if field == "aspects" else value
            for path, left in paths:
                field, _, rest = left.partition(THEN)
                if field in other.unknown:
                    entity.unknown[path] = other.unknown[field]
                for urn in _urns_in(other.looked_up.get(field)) if rest else ():
                    ahead[urn].add((path, rest))
    if NAMES in look_ups:
        references = _references(match)
        entity.named.update(references)
        await look_up_names(references, entity.names, catalogue)


async def _referred(
    subject: Entity, urn: str, paths: Iterable[tuple[str, str]], catalogue: Catalogue
) -> Entity:
    other = Entity(urn, now=subject.now or datetime.now(UTC), is_reference=True)
    await read_fields(other, {left.partition(THEN)[0] for _, left in paths}, catalogue)
    return other


def _start_of_path(match: Match, name: str) -> Any:
    if name.startswith(CHANGE_PREFIX):
        return [change.fields.get(name.removeprefix(CHANGE_PREFIX)) for change in match.changes]
    return match.event.actor if name == "actor" else match.entity.looked_up.get(name)


def _references(match: Match) -> list[str]:
    entity = match.entity
    fields = [*entity.looked_up.items(), *((field, value) for (_, field), value in entity.related.items())]
    values = [entity.urn, match.event.actor, entity.also.get("domain")]
    values += [value for field, value in fields if field == "properties" or not isinstance(value, dict)]
    values += [value for change in match.changes for value in change.fields.values()]
    values += [[each.tags, each.terms] for each in as_values(values) if isinstance(each, Column)]
    return [urn for value in values for urn in _urns_in(value)]


def _urns_in(value: Any) -> list[str]:
    values = as_values(list(value.values()) if isinstance(value, dict) else value)
    return [each for each in values if isinstance(each, str) and each.startswith("urn:li:")]
