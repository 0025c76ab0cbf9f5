"""Reads a slot from DataHub, and changes it. Changes that wait for the same aspect share one proposal."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from mcl_actions.actions.writes.places import Place, places_of
from mcl_actions.actions.writes.shapes import Json, Shape
from mcl_actions.batching import Batcher
from mcl_actions.datahub.entity_reader import EntityReader, Stored
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.metadata_model import Violation, violations
from mcl_actions.datahub.proposals import ABSENT, UNNUMBERED, Proposal, Proposer
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from mcl_actions.events.event import NO_RUN_ID

_MOST_AT_ONCE = 10_000


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What DataHub holds for a slot at one moment."""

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

    def of(self, slot: Slot) -> "Snapshot":
        """The same, for another slot in the same place."""
        return self if slot == self.slot else replace(self, slot=slot, elsewhere=None)

    def differs_from(self, later: "Snapshot | None") -> bool:
        return later is None or (later.version, later.aspect) != (self.version, self.aspect)

    def check(self, value: Any) -> None:
        """Refuses a value that the aspect's schema would. What a newer server keeps there is no fault."""
        name, before = self.place.aspect, self.aspect if self.slot.facet == "aspect" else {}
        after = self.place.shape.changed(before, self.slot, value)
        known: list[Violation] = violations(name, before or None)
        if found := [each for each in violations(name, after) if each not in known]:
            raise Refused(f"DataHub would refuse this: {'; '.join(map(str, found[:5]))}")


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


class Overtaken(Exception):
    """The slot changed after it was read, so nothing was written."""


@dataclass(slots=True, eq=False)
class _Edit:
    """Values for slots of one aspect, which are written together or not at all."""

    values: Sequence[tuple[Snapshot, Any]]
    outcome: Snapshot | Exception | None = None

    @property
    def seen(self) -> Snapshot:
        return self.values[0][0]


class Editor:
    """Makes our changes to one entity, one proposal after another, so that none fails another's condition.

    A write must take hold of it before reading: only then can the editor tell that the read is out of date.
    """

    def __init__(self, reader: EntityReader, proposer: Proposer) -> None:
        self._reader = reader
        self._proposer = proposer
        self._batcher: Batcher[_Edit, Snapshot | None] = Batcher(self._take_turn, most=_MOST_AT_ONCE)
        self._waiting: list[_Edit] = []
        self._turn = asyncio.Lock()
        self._written: set[tuple[str, str]] = set()

    async def edit(self, values: Sequence[tuple[Snapshot, Any]]) -> Snapshot | None:
        """Sends the values if their slots still hold what was seen, and gives what DataHub then shows."""
        return await self._batcher.submit(_Edit(values))

    async def _take_turn(self, edits: list[_Edit]) -> list[Snapshot | Exception | None]:
        """Whoever gets the turn sends all that waits, so these may have been sent by the time it comes."""
        self._waiting += edits
        async with self._turn:
            waiting, self._waiting = self._waiting, []
            by_aspect: defaultdict[tuple[str, str], list[_Edit]] = defaultdict(list)
            for edit in waiting:
                by_aspect[edit.seen.place.urn, edit.seen.place.aspect].append(edit)
            await asyncio.gather(*map(self._send, by_aspect.values()))
        return [edit.outcome for edit in edits]

    async def _send(self, edits: list[_Edit]) -> None:
        first = edits[0].seen
        try:
            is_stale = (first.place.urn, first.place.aspect) in self._written
            base = await self._read_again(first) if is_stale else first
            proposal, included = _combined(base, edits) if base else (None, [])
            _settle(edits, Overtaken())
            edits = included
            if base and proposal:
                await self._propose(proposal, base, edits)
        except Exception as error:
            _settle(edits, error)

    async def _propose(self, proposal: Proposal, base: Snapshot, edits: list[_Edit]) -> None:
        self._written.add((proposal.urn, proposal.aspect))
        try:
            await self._proposer.propose(proposal)
        except Refused:
            if base.differs_from(await self._read_again(base)):
                raise Overtaken from None
            if len(edits) == 1:
                raise
            await self._send(edits[: len(edits) // 2])  # Halved until the bad one fails alone.
            await self._send(edits[len(edits) // 2 :])
            return
        try:
            then = await self._read_again(base)
        except (Refused, Misconfigured) as error:  # These would pass for a refusal of the write itself.
            raise Unavailable(f"the write could not be read back: {error}", ambiguous=True) from error
        for edit in edits:
            edit.outcome = then and replace(then, slot=edit.seen.slot, place=edit.seen.place)

    async def _read_again(self, seen: Snapshot) -> Snapshot | None:
        return await take_snapshot(self._reader, seen.slot, written_only=True)


def _settle(edits: Iterable[_Edit], outcome: Exception) -> None:
    for edit in edits:
        edit.outcome = outcome


def _combined(base: Snapshot, edits: list[_Edit]) -> tuple[Proposal | None, list[_Edit]]:
    """One proposal for the edits whose slots are as they were seen, and those edits.

    It is conditional even as a patch, because each decision to write rests on this version.
    """
    draft = _Draft(base.aspect)
    for shape, alike in groupby(edits, lambda edit: edit.seen.place.shape):
        draft.add(shape, alike)
    if not draft.included:
        return None, []
    would_merge = base.place.shape.would_merge
    can_patch = all(draft.patches) and not would_merge(base.aspect) and not would_merge(draft.aspect or {})
    patch = [step for steps in draft.patches for step in steps or ()] if can_patch else None
    return Proposal(base.place.urn, base.place.aspect, draft.aspect, base.version, patch), draft.included


@dataclass(slots=True)
class _Draft:
    """An aspect with the edits that have been made to it, and the same edits as patches."""

    aspect: Json | None
    patches: list[list[Json] | None] = field(default_factory=list)
    included: list[_Edit] = field(default_factory=list)

    def add(self, shape: Shape, edits: Iterable[_Edit]) -> None:
        """Each column's part is changed by itself, so an edit costs no more in a wide table."""
        whole = self.aspect or {}
        parts: dict[str, Json | None] = {}
        for edit in edits:
            column = edit.seen.slot.field_path
            part = parts.get(column, shape.part_for(whole, edit.seen.slot))
            if any(shape.get(part or {}, seen.slot) != seen.value for seen, _ in edit.values):
                continue
            for seen, value in edit.values:
                self.patches.append(shape.patch(part or {}, seen.slot, value))
                part = shape.changed(part or {}, seen.slot, value)
            parts[column] = part
            self.included.append(edit)
        if parts:
            self.aspect = shape.with_parts(whole, list(parts.values()))
