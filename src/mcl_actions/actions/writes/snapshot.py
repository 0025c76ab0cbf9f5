"""What DataHub holds for a slot right now."""

import asyncio
from dataclasses import dataclass
from typing import Any

from mcl_actions.actions.writes.places import Place, places_of
from mcl_actions.actions.writes.shapes import Json
from mcl_actions.datahub.entity_reader import EntityReader, Stored
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.proposals import ABSENT, Proposal


@dataclass(frozen=True, slots=True)
class Snapshot:
    slot: Slot
    place: Place
    aspect: Json
    version: str | None
    elsewhere: Any
    """The value in a place that we do not write, such as the ingested schema."""

    @property
    def value(self) -> Any:
        return self.place.shape.get(self.aspect, self.slot)

    def proposal(self, value: Any) -> Proposal:
        """Conditional even as a patch, because the decision to write rests on this version."""
        shape = self.place.shape
        changed, patch = (
            shape.changed(self.aspect, self.slot, value),
            shape.patch(self.aspect, self.slot, value),
        )
        return Proposal(self.place.urn, self.place.aspect, changed, patch, self.version)


def aspects_for(slot: Slot) -> set[str]:
    """What to read of the slot's own entity."""
    return {place.aspect for place in places_of(slot) if place.urn == slot.entity}


async def take_snapshot(
    reader: EntityReader, slot: Slot, entity: Stored | None = None, *, written_only: bool = False
) -> Snapshot | None:
    """None if the entity does not exist. `entity` saves a read, and must hold `aspects_for(slot)`."""
    places = places_of(slot)[: 1 if written_only else None]
    names: dict[str, set[str]] = {} if entity else {slot.entity: set()}
    for place in places:
        if not (entity and place.urn == slot.entity):
            names.setdefault(place.urn, set()).add(place.aspect)
    answers = await asyncio.gather(*(reader.read(urn, aspects) for urn, aspects in names.items()))
    read = {slot.entity: entity, **dict(zip(names, answers, strict=True))}
    if read[slot.entity] is None:
        return None

    def aspect_at(place: Place) -> Json:
        stored = read[place.urn]
        return stored.aspects.get(place.aspect, {}) if stored else {}

    written, holder = places[0], read[places[0].urn]
    others = (place.shape.get(aspect_at(place), slot) for place in places[1:])
    version = holder.versions.get(written.aspect, ABSENT) if holder else ABSENT
    return Snapshot(slot, written, aspect_at(written), version, next(filter(None, others), None))
