"""Reads from the catalogue what conditions and templates ask about an entity and what it refers to."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.hierarchy import ancestors
from mcl_actions.datahub.names import NAME_ASPECTS, display_name, is_removed
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.filters.conditions import Condition, Facts
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.filters.fields import READERS, Reader, items_in, owner_roles
from mcl_actions.filters.predicates import Truth, as_values
from mcl_actions.filters.vocabulary import ASPECT_PREFIX, CHANGE_PREFIX, FIELDS, NAMES, THEN, needs_look_up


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
    """The entity with `fields`, and with no request if there are none. `event` is what led to it.

    With `overlay`, the aspect that the event changed is seen after and before together, not as it is stored.
    """
    entity_type = Urn.lenient(urn).type
    own_event = event if event and event.urn == urn else None
    changed = own_event if overlay else None
    gone = changed is not None and changed.change_type == "DELETE" and changed.aspect.endswith("Key")
    now = now or datetime.now(UTC)
    fields, read, shared, raw, wanted = _plan_for(frozenset(fields), entity_type)
    if not fields:
        return Entity(urn, ui_url, gone=gone, now=now)

    stored = await catalogue.aspects(urn, wanted) if wanted and not gone else {}
    exists = stored is not None
    gone = gone or (not exists and _proves_existence(own_event))
    views = _views(stored or {}, changed if changed and changed.aspect in wanted else None)
    siblings = await _siblings(urn, views[0], shared, catalogue) if shared and "siblings" in views[0] else []

    values: dict[str, Any] = {}
    also: dict[str, list[Any]] = {}
    for field, reader, is_list in read:
        found: list[Any] = []
        if reader:
            for view in _with_siblings(views, siblings, reader.siblings) if siblings else views:
                found += reader.read(view, entity_type)
        if is_list:
            values[field] = list(dict.fromkeys(found))
        else:
            values[field], also[field] = _principal(field, found), found
    if gone and values.get("active"):
        values["active"] = False
    if raw:
        also["aspects"] = [{name: view[name] for name in raw if name in view} for view in views]
        values["aspects"] = _principal("aspects", also["aspects"])
    if "owners" in fields:
        values["owner_types"] = _owner_types([*views, *siblings])
    if "display_name" in fields:
        values["display_name"] = Urn.lenient(urn).name if gone else await display_name(catalogue, urn)
    if "actor_groups" in fields:
        values["actor_groups"] = await _groups_of(event.provenance.actor if event else None, catalogue)
    return Entity(urn, ui_url, values, also=also, gone=gone, exists=exists, now=now)


class _Plan(NamedTuple):
    fields: Collection[str]
    readers: list[tuple[str, Reader | None, bool]]
    """Each field, its reader unless the type cannot have it, and whether it is a list."""
    shared_with_siblings: list[str]
    raw_aspects: set[str]
    aspects: list[str]


@lru_cache(maxsize=1024)
def _plan_for(asked: frozenset[str], entity_type: str) -> _Plan:
    fields = sorted(field for field in asked if needs_look_up(field, entity_type) and THEN not in field)
    read = [field for field in fields if field in READERS]
    return _Plan(
        fields,
        [
            (it, READERS[it] if _can_have(it, entity_type) else None, FIELDS[it].shape == "list")
            for it in read
        ],
        _shared_with_siblings(read, entity_type),
        {field.removeprefix(ASPECT_PREFIX) for field in fields if field.startswith(ASPECT_PREFIX)},
        sorted(aspects_behind(fields, entity_type)),
    )


def aspects_behind(fields: Iterable[str], entity_type: str) -> set[str]:
    """The entity's own aspects from which these look-ups are read."""
    found: set[str | None] = set()
    for field in fields:
        if field.startswith(ASPECT_PREFIX) and THEN not in field:
            found.add(field.removeprefix(ASPECT_PREFIX))
        elif field == "display_name":
            found.update(NAME_ASPECTS.get(entity_type) or ("status",))
        elif field in READERS and needs_look_up(field, entity_type) and _can_have(field, entity_type):
            found.update(READERS[field].aspects(entity_type))
            found.add("siblings" if _shared_with_siblings([field], entity_type) else None)
    return {aspect for aspect in found if aspect}


async def decide(condition: Condition, facts: Facts, catalogue: Catalogue) -> Truth:
    """The verdict, once the names and ancestors that it turns out to need have been looked up."""
    while (verdict := condition.judge(facts)) is None and await look_up_wanted(facts, catalogue):
        pass
    return verdict


async def look_up_wanted(facts: Facts, catalogue: Catalogue) -> bool:
    """Read the names and ancestors that judging has lacked so far. False if there were none."""
    entity, context = facts.entity, facts.context
    names = context.wanted_names - context.names.keys()
    nested = sorted(context.wanted_ancestors - context.ancestors.keys())
    if entity is None or not (names or nested):
        return False
    above = await asyncio.gather(*(ancestors(catalogue, urn) for urn in nested))
    entity.ancestors.update(zip(nested, above, strict=True))
    await _look_up_names(entity, names, catalogue)
    return True


async def follow_references(match: Match, look_ups: Collection[str], catalogue: Catalogue) -> None:
    """Fill in `entity.related` and `entity.names`, as far as `look_ups` go. Each hop is read at once."""
    entity = match.entity
    ahead: dict[str, set[str]] = {}
    for path in (path for path in look_ups if THEN in path):
        start, _, rest = path.partition(THEN)
        for urn in _urns_in(_start_of_path(match, start)):
            ahead.setdefault(urn, set()).add(rest)
    while ahead:
        reached, ahead = ahead, {}
        others = await asyncio.gather(
            *(
                look_up(urn, {path.partition(THEN)[0] for path in paths}, catalogue)
                for urn, paths in reached.items()
            )
        )
        for other, paths in zip(others, reached.values(), strict=True):
            for field, value in other.looked_up.items():
                earlier = entity.related.get((other.urn, field), {})
                entity.related[other.urn, field] = earlier | value if field == "aspects" else value
            for field, _, rest in (path.partition(THEN) for path in paths if THEN in path):
                for urn in _urns_in(other.looked_up.get(field)):
                    ahead.setdefault(urn, set()).add(rest)
    if NAMES in look_ups:
        await _look_up_names(entity, _references(match), catalogue)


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
    return [urn for value in values for urn in _urns_in(value)]


def _urns_in(value: Any) -> list[str]:
    values = as_values(list(value.values()) if isinstance(value, dict) else value)
    return [each for each in values if isinstance(each, str) and each.startswith("urn:li:")]


async def _look_up_names(entity: Entity, urns: Iterable[str], catalogue: Catalogue) -> None:
    missing = [urn for urn in dict.fromkeys(urns) if urn not in entity.names]
    names = await asyncio.gather(*(display_name(catalogue, urn) for urn in missing))
    entity.names.update(zip(missing, names, strict=True))


def _can_have(field: str, entity_type: str) -> bool:
    return entity_type in (FIELDS[field].only_of or (entity_type,))


def _shared_with_siblings(fields: Iterable[str], entity_type: str) -> list[str]:
    return [field for field in fields if entity_type == "dataset" and READERS[field].siblings != "ignored"]


def _proves_existence(event: Event | None) -> bool:
    """A result, a time series or a refused write may be about an entity that was never ingested."""
    return event is not None and event.error is None and event.aspect not in TIMESERIES_ASPECTS


def _views(stored: Aspects, changed: Event | None) -> list[Aspects]:
    if changed is None:
        return [stored]
    others = {name: value for name, value in stored.items() if name != changed.aspect}
    after: Aspects = others if changed.after is None else others | {changed.aspect: changed.after}
    return [after] if changed.before is None else [after, others | {changed.aspect: changed.before}]


async def _siblings(urn: str, own: Aspects, fields: Iterable[str], catalogue: Catalogue) -> list[Aspects]:
    names = sorted(aspects_behind(fields, "dataset") - {"siblings"} | {"status"})
    others = [other for other in items_in(own, "siblings", "siblings") if other != urn]
    found = await asyncio.gather(*(catalogue.aspects(other, names) for other in others))
    return [aspects for aspects in found if aspects and not is_removed(aspects)]


def _with_siblings(views: Sequence[Aspects], siblings: Sequence[Aspects], how: str) -> Sequence[Aspects]:
    if how == "ignored":
        return views
    if how == "added":
        return [*views, *siblings]
    is_secondary = views[0].get("siblings", {}).get("primary") is False
    merged = [_merged([*siblings, view] if is_secondary else [view, *siblings]) for view in views]
    return [*merged, *views, *siblings]


def _merged(entities: Sequence[Aspects]) -> Aspects:
    """Each key of each aspect, from the first entity in which it is not empty."""
    merged: dict[str, dict[str, Any]] = {}
    for aspects in reversed(entities):
        for name, aspect in aspects.items():
            merged.setdefault(name, {}).update((key, value) for key, value in aspect.items() if value)
    return merged


def _principal(field: str, found: list[Any]) -> Any:
    """What a template shows: the new value, or the old one where it was taken away."""
    if len(found) == 1 or (found and FIELDS[field].shape == "flag"):
        return found[0]
    if found and isinstance(found[0], Mapping):
        return {key: value for view in reversed(found) for key, value in view.items()}
    return next((value for value in found if value), found[0] if found else None)


def _owner_types(views: Iterable[Aspects]) -> dict[str, list[str]]:
    types: dict[str, list[str]] = {}
    for owner, owner_type in dict.fromkeys(role for view in views for role in owner_roles(view)):
        types.setdefault(owner, []).append(owner_type)
    return types


async def _groups_of(actor: str | None, catalogue: Catalogue) -> list[str]:
    if not actor or not actor.startswith("urn:li:corpuser:"):
        return []
    found = await catalogue.aspects(actor, ["groupMembership", "nativeGroupMembership"]) or {}
    groups = items_in(found, "groupMembership", "groups")
    return list(dict.fromkeys(groups + items_in(found, "nativeGroupMembership", "nativeGroups")))
