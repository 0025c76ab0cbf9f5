"""What DataHub holds for a slot right now."""

import asyncio
from dataclasses import dataclass
from typing import Any

from mcl_actions.actions.writes.places import Place, places_of
from mcl_actions.actions.writes.shapes import Json
from mcl_actions.datahub.entity_reader import EntityReader, Stored
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.proposals import ABSENT, UNNUMBERED, Proposal
from mcl_actions.events.event import NO_RUN_ID


@dataclass(frozen=True, slots=True)
class Snapshot:
    slot: Slot
    place: Place
    aspect: Json
    version: str
    run_id: str | None
    """The ingestion run that wrote the aspect last, if one did."""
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
        return Proposal(self.place.urn, self.place.aspect, changed, self.version, patch)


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
    # A column's own entity comes to exist only when something is written to it.
    reads = (reader.read(urn, aspects, assume_exists=urn != slot.entity) for urn, aspects in names.items())
    answers = await asyncio.gather(*reads)
    read = {slot.entity: entity, **dict(zip(names, answers, strict=True))}
    if read[slot.entity] is None:
        return None

    def aspect_at(place: Place) -> Json:
        stored = read[place.urn]
        return stored.aspects.get(place.aspect, {}) if stored else {}

    written, holder = places[0], read[places[0].urn]
    others = (place.shape.get(aspect_at(place), slot) for place in places[1:])
    system = (holder.system if holder else {}).get(written.aspect, {"version": ABSENT})
    elsewhere = next(filter(None, others), None)
    run_id = None if system.get("runId") == NO_RUN_ID else system.get("runId")
    return Snapshot(slot, written, aspect_at(written), system.get("version", UNNUMBERED), run_id, elsewhere)
