"""Reads an entity's own fields from the catalogue: the one way, for events, rules, tests and templates."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.hierarchy import MOST_ASSETS, assets
from mcl_actions.datahub.names import NAME_ASPECTS, display_name, is_removed
from mcl_actions.datahub.neighbours import downstream_of, upstream_of
from mcl_actions.datahub.series import USAGE, reported_at, series_named, usage_since
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused, Unknowable
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.filters.columns import column_aspects, columns_in
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.fields import READERS, Reader, Sharing, items_in, owner_roles, start_of_day
from mcl_actions.filters.vocabulary import (
    ASPECT_PREFIX,
    FIELDS,
    GRAPH_FIELDS,
    THEN,
    field_behind,
    hops_in,
    needs_look_up,
)

LATELY = timedelta(days=14)
"""Usage is often ingested weekly, and its latest day is by then a day old."""


class _Plan(NamedTuple):
    look_ups: frozenset[str]
    readers: list[tuple[str, Reader | None, Sharing]]
    """Each field, its reader unless the type cannot have it, and what siblings give to it."""
    raw_aspects: list[str]
    has_columns: bool
    of_the_graph: list[str]
    aspects: frozenset[str]
    of_siblings: frozenset[str]


async def read_fields(
    entity: Entity,
    look_ups: Collection[str],
    catalogue: Catalogue,
    event: Event | None = None,
    *,
    overlay: bool = True,
) -> None:
    """Adds them to the entity. `event` is what led to it.

    With `overlay`, the aspect that the event changed is seen after and before together, not as it is stored.
    """
    own_event = event if event and event.urn == entity.urn else None
    changed = own_event if overlay else None
    if changed and changed.change_type == "DELETE" and changed.aspect.endswith("Key"):
        entity.note_missing(is_gone=True)
    plan = _plan_for(frozenset(look_ups), entity.type, entity.is_reference)
    if not plan.look_ups:
        return

    stored = await catalogue.aspects(entity.urn, plan.aspects) if plan.aspects and not entity.gone else {}
    if stored is None:
        entity.note_missing(is_gone=_proves_existence(own_event))
    views = _views(stored or {}, changed, plan.aspects)
    siblings = await _siblings(entity.urn, views[0], plan, catalogue) if "siblings" in views[0] else {}
    _take_values(entity, plan, views, list(siblings.values()))

    if "last_queried" in plan.look_ups and not entity.gone:
        await _doubt_usage(entity, {entity.urn: views[0], **siblings}, catalogue)
    for look_up in plan.of_the_graph:
        await _read_list(entity, look_up, catalogue)
    if "display_name" in plan.look_ups:
        name = entity.name if entity.gone else await display_name(catalogue, entity.urn)
        entity.looked_up["display_name"] = name
    if "actor_groups" in plan.look_ups:
        actor = event.provenance.actor if event else None
        entity.looked_up["actor_groups"] = await _groups_of(actor, catalogue)
    entity.read |= plan.look_ups


def aspects_behind(
    look_ups: Iterable[str], entity_type: str, *, is_reference: bool = False
) -> frozenset[str]:
    """The entity's own aspects from which these look-ups are read."""
    return _plan_for(frozenset(look_ups), entity_type, is_reference).aspects


@lru_cache(maxsize=1024)
def _plan_for(asked: frozenset[str], entity_type: str, is_reference: bool) -> _Plan:
    look_ups = sorted(each for each in asked if needs_look_up(each, entity_type) and THEN not in each)
    raw = [each.removeprefix(ASPECT_PREFIX) for each in look_ups if each.startswith(ASPECT_PREFIX)]
    has_columns = "columns" in map(field_behind, look_ups)
    aspects: set[str | None] = {*raw}
    shared: set[str | None] = set(filter(series_named, raw))
    if has_columns and _can_have("columns", entity_type):
        shared |= column_aspects(look_ups, entity_type)
    if "display_name" in look_ups:
        aspects.update(NAME_ASPECTS.get(entity_type) or ("status",))

    readers: list[tuple[str, Reader | None, Sharing]] = []
    for field in filter(READERS.__contains__, look_ups):
        reader = READERS[field]
        sharing = "lacking" if is_reference and reader.is_shared_by_references else reader.siblings
        readers.append((field, reader if _can_have(field, entity_type) else None, sharing))
        if _can_have(field, entity_type):
            (aspects if sharing == "ignored" else shared).update(reader.aspects(entity_type))

    of_siblings = frozenset(filter(None, shared))
    has_siblings = bool(of_siblings) and entity_type == "dataset"
    return _Plan(
        frozenset(look_ups),
        readers,
        raw,
        has_columns,
        [each for each in look_ups if field_behind(each) in GRAPH_FIELDS],
        of_siblings.union(filter(None, aspects), ["siblings"] if has_siblings else []),
        of_siblings | {"status"} if has_siblings else frozenset(),
    )


def _can_have(field: str, entity_type: str) -> bool:
    return entity_type in (FIELDS[field].only_of or (entity_type,))


def _proves_existence(event: Event | None) -> bool:
    """A result, a time series or a refused write may be about an entity that was never ingested."""
    return event is not None and event.error is None and event.aspect not in TIMESERIES_ASPECTS


def _views(stored: Aspects, changed: Event | None, names: Collection[str]) -> list[Aspects]:
    """The aspects after the event, and before it if that differs."""
    if changed is None:
        return [stored]
    after = dict(stored)
    for series in filter(None, map(series_named, names)):
        # DataHub logs a point before it can be read.
        if series.aspect == changed.aspect and (
            point := series.latest([changed.after, after.get(series.name)])
        ):
            after[series.name] = point
    if changed.aspect not in names:
        return [after]
    after.pop(changed.aspect, None)
    values = [changed.after, *filter(None, [changed.before])]
    return [after if value is None else after | {changed.aspect: value} for value in values]


async def _siblings(urn: str, own: Aspects, plan: _Plan, catalogue: Catalogue) -> dict[str, Aspects]:
    others = [other for other in items_in(own, "siblings", "siblings") if other != urn and plan.of_siblings]
    found = await asyncio.gather(*(catalogue.aspects(other, plan.of_siblings) for other in others))
    by_urn = zip(others, found, strict=True)
    return {other: aspects for other, aspects in by_urn if aspects is not None and not is_removed(aspects)}


def _take_values(entity: Entity, plan: _Plan, views: Sequence[Aspects], siblings: Sequence[Aspects]) -> None:
    values, also = entity.looked_up, entity.also
    for field, reader, sharing in plan.readers:
        found: list[Any] = []
        if reader:
            for view in views:
                found += reader.read(view, entity.type)
            if siblings and sharing != "ignored":
                found = _shared(found, [reader.read(each, entity.type) for each in siblings], sharing)
        if FIELDS[field].shape == "list":
            values[field] = list(dict.fromkeys(found))
        else:
            also[field] = found
            values[field] = _principal(field, found)
    if not entity.exists and values.get("active"):
        values["active"] = False
        also["active"] = [False]
    if "owners" in plan.look_ups:
        values["owner_types"] = _owner_types([*views, *siblings])
    if plan.has_columns:
        values["columns"] = columns_in(views, siblings)
    if plan.raw_aspects:
        # A model has no time series of its own, and takes its table's.
        series = {name: each[name] for each in siblings for name in each if series_named(name)}
        raw = [series | dict(view) for view in views]
        own = [{name: view[name] for name in plan.raw_aspects if name in view} for view in raw]
        values["aspects"] = values.get("aspects", {}) | _principal("aspects", own)
        also["aspects"] = [values["aspects"], *own[1:], *also.get("aspects", ())[1:]]
    entity.platform = entity.platform or values.get("platform")
    entity.env = entity.env or values.get("env")


def _shared(own: list[Any], of_siblings: Sequence[list[Any]], sharing: Sharing) -> list[Any]:
    theirs = [value for values in of_siblings for value in values]
    if sharing == "added":
        return own + theirs
    if sharing == "latest":
        return [max(filter(None, own + theirs), default=None)]
    if own and isinstance(own[0], Mapping):
        lacking = {key: value for each in reversed(theirs) for key, value in each.items()}
        return [*own, {key: value for key, value in lacking.items() if not any(key in each for each in own)}]
    return next((values for values in (own, *of_siblings) if any(map(_is_set, values))), own)


def _is_set(value: Any) -> bool:
    """A count of 0 is, and a flag that is off is not."""
    return value is not None and value is not False and value != ""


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


async def _doubt_usage(entity: Entity, with_siblings: Mapping[str, Aspects], catalogue: Catalogue) -> None:
    """That no query was reported means something only while its platform reports usage."""
    assert isinstance(entity.now, datetime)
    if entity.type != "dataset":
        entity.unknown["last_queried"] = Unknowable("DataHub counts the queries of datasets only")
        return
    since_ms = round(start_of_day(entity.now - LATELY).timestamp() * 1000)
    if any(reported_at(aspects.get(USAGE, {})) >= since_ms for aspects in with_siblings.values()):
        return
    platforms = sorted({str(Urn.lenient(urn).platform) for urn in with_siblings})
    for platform in platforms:
        if await catalogue.aspects(f"urn:li:dataPlatform:{platform}", [usage_since(since_ms)]):
            return
    reason = f"no usage has been reported for {' or '.join(platforms)} in the last {LATELY.days} days"
    entity.unknown["last_queried"] = Unknowable(reason)


async def _read_list(entity: Entity, look_up: str, catalogue: Catalogue) -> None:
    entity.looked_up[look_up] = []
    if entity.gone:
        return
    try:
        if look_up == "assets":
            held = await assets(catalogue, entity.urn)
            if held.capped:
                raise Refused(f"it has more than {MOST_ASSETS:,} assets")
            entity.looked_up[look_up] = held.urns
        else:
            walk = upstream_of if field_behind(look_up) == "upstream" else downstream_of
            entity.looked_up[look_up] = await walk(catalogue, entity.urn, hops_in(look_up))
    except Refused as error:
        entity.unknown[look_up] = error


async def _groups_of(actor: str | None, catalogue: Catalogue) -> list[str]:
    if not actor or not actor.startswith("urn:li:corpuser:"):
        return []
    found = await catalogue.aspects(actor, ["groupMembership", "nativeGroupMembership"]) or {}
    groups = items_in(found, "groupMembership", "groups")
    return list(dict.fromkeys(groups + items_in(found, "nativeGroupMembership", "nativeGroups")))
