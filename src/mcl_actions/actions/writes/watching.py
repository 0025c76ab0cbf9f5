"""Notices in the change log what people and ingestion remove, so that a person's removal is not undone."""

from collections.abc import Iterable, Sequence

from mcl_actions.actions.action import Action
from mcl_actions.actions.writes.places import places_of, slots_in
from mcl_actions.actions.writes.propagate import Propagate
from mcl_actions.actions.writes.step import WriteStep
from mcl_actions.actions.writes.write_action import WriteAction, WritesToDataHub
from mcl_actions.changes.change import Change
from mcl_actions.datahub.ledger import Deed, Entry, Observation, id_from, satisfies
from mcl_actions.datahub.urn import split_schema_field
from mcl_actions.events.event import Event

_REMOVALS = {
    "tag": {"tag.removed"},
    "term": {"term.removed"},
    "owner": {"owner.removed", "owner.changed"},
    "domain": {"domain.changed"},
    "property": {"property.changed"},
    "link": {"link.removed"},
    "description": {"description.changed"},
    "deprecation": {"entity.undeprecated"},
    "removed": {"entity.restored"},
    "aspect": set(),
}
_CLOCKS_DIFFER_BY = 3600.0
_DELETED = "entity.deleted"
_WATCHED = {_DELETED}.union(*_REMOVALS.values())


def watched_kinds(actions: Iterable[Action]) -> set[str]:
    facets: set[str] = set()
    for action in actions:
        if isinstance(action, WriteStep):
            facets.add(action.facet)
        elif isinstance(action, Propagate):
            facets.update(("tag", "term", "description"))
        elif isinstance(action, WriteAction):
            facets.update(_REMOVALS)
    return {kind for facet in facets for kind in (_DELETED, *_REMOVALS[facet])}


def writes_columns(actions: Iterable[Action]) -> bool:
    """Whether `FollowColumns` has to run."""
    return any(isinstance(action, WritesToDataHub) and action.writes_columns() for action in actions)


def observe(event: Event, changes: Sequence[Change]) -> list[Observation]:
    """Our own removals are among these. DataHub may drop our marker, so the ledger tells them apart."""
    kinds = {change.kind for change in changes} & _WATCHED
    if not kinds:
        return []
    occasion = (event.time_ms, (event.record.get("previousSystemMetadata") or {}).get("version"))
    if _DELETED in kinds:
        return [Observation(id_from(occasion, event.urn), event.urn)]
    entity, path = split_schema_field(event.urn) or (event.urn, "")
    kept = {slot for slot, _ in slots_in(entity, path, event.aspect, event.after or {})}
    by_ingestion = event.provenance.origin == "ingestion"
    return [
        Observation(
            id_from(occasion, slot),
            entity,
            slot,
            None if slot.facet == "deprecation" else value,
            by_ingestion,
        )
        for slot, value in slots_in(entity, path, event.aspect, event.before or {})
        if slot not in kept
    ]


def shows_undo(event: Event, undo: Entry) -> bool:
    """Whether the event is the change that an undo made. The same long afterwards is someone else's."""
    place = places_of(undo.slot)[0]
    if (place.urn, place.aspect) != (event.urn, event.aspect) or undo.deed is Deed.FAILED:
        return False
    before, after = (place.shape.get(aspect or {}, undo.slot) for aspect in (event.before, event.after))
    is_timely = abs(event.time_ms / 1000 - undo.at) < _CLOCKS_DIFFER_BY
    return is_timely and before != after and satisfies(after, undo.after)
