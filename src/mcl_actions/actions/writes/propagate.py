"""`propagate`: copies tags, terms and descriptions along lineage, and takes its own copies back."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from mcl_actions.actions.action import Effect, Execution
from mcl_actions.actions.writes.places import places_of, why_unwritable
from mcl_actions.actions.writes.slot_history import OUR_WRITES, SlotHistory
from mcl_actions.actions.writes.targets import Downstream, Spots, column_of
from mcl_actions.actions.writes.write import Write
from mcl_actions.actions.writes.write_action import WritesToDataHub, refusal, write_effect
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.field_path import column_name, find_column
from mcl_actions.datahub.ledger import Deed, Entry, Facet, Ledger, Slot
from mcl_actions.datahub.lineage import siblings
from mcl_actions.datahub.urn import Urn
from mcl_actions.filters.entity import Match

_FACETS: dict[str, Facet] = {"tag": "tag", "term": "term", "description": "description"}
_SOURCE_GONE = ("entity.deleted", "entity.removed", "column.removed")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Original:
    """A slot that changed, and its new value."""

    slot: Slot
    value: Any

    @property
    def column(self) -> str:
        return column_name(self.slot.field_path)


class Propagate(WritesToDataHub, Downstream):
    """Copy the tags, terms and descriptions that `when` matched to all that lies downstream.

    A removal takes back the copies that no other source still backs.
    """

    force: bool = False
    """Put back a copy that a person removed, and replace a description that a person wrote."""
    formerly: list[str] = []  # noqa: RUF012
    """The same as the pipeline's own `formerly`."""

    async def plan(self, execution: Execution) -> list[Effect]:
        effects: list[Effect] = []
        for match in execution.matches:
            for change in match.changes:
                effects += await self._for_change(execution, match, change)
        return effects

    async def _for_change(self, execution: Execution, match: Match, change: Change) -> list[Effect]:
        changed = _original(match.entity.urn, change)
        if changed is None and change.kind not in _SOURCE_GONE:
            return []
        if changed:
            held = await _still_held(execution.catalogue, changed)
            shown, may_be_echo = held or changed, held is None or match.event.origin == "self"
            if shown.value is not None and not await _is_our_copy(execution.ledger, shown, may_be_echo):
                return await self._copy(execution, shown)
            if changed.value is not None:
                return []
        effects = await self._take_back(execution, match.entity.urn, change, changed)
        return [*effects, *await self._put_back(execution, changed.slot)] if changed else effects

    async def _copy(self, execution: Execution, original: _Original) -> list[Effect]:
        slot, found = original.slot, await self._reach_of(execution.catalogue, original)
        copy_of = _copy_of(slot.entity, original.column)
        writes = [
            Write(urn, slot.facet, slot.key, original.value, column=column, force=self.force)
            for urn, column in found.spots
        ]
        effects = [write_effect(execution, write, copy_of=copy_of) for write in writes]
        return [*effects, refusal(found.cut_short)] if found.cut_short else effects

    async def _reach_of(self, catalogue: Catalogue, original: _Original) -> Spots:
        slot = original.slot
        describes_column = slot.facet == "description" and bool(slot.field_path)
        found = await self.spots(
            catalogue, slot.entity, slot.field_path, by_name=True, copies_only=describes_column
        )
        twins = [(urn, slot.field_path) for urn in await siblings(catalogue, slot.entity)]
        spots = [*await self.allowed(catalogue, twins), *found.spots]
        if slot.facet == "description":
            # Only like describes like: a table's words do not fit a chart, nor a column's a table.
            likeness = (Urn.lenient(slot.entity).type, bool(slot.field_path))
            spots = [spot for spot in spots if (Urn.lenient(spot[0]).type, bool(spot[1])) == likeness]
        return replace(found, spots=spots)

    async def _take_back(
        self, execution: Execution, source: str, change: Change, original: _Original | None
    ) -> list[Effect]:
        """The ledger says where the copies are. Lineage may have changed since they were made."""
        column = column_name(column_of(change))
        ours: dict[tuple[Slot, str], Entry] = {}
        theirs: dict[tuple[Slot, str], Entry] = {}
        for entry in await execution.ledger.entries_from(source):
            slot = entry.slot
            same_value = not original or (slot.facet, slot.key) == (original.slot.facet, original.slot.key)
            same_column = entry.source_column == column or not (original or column)
            if entry.deed is not Deed.FAILED and same_value and same_column:
                (ours if entry.pipeline == execution.pipeline else theirs)[slot, entry.source_column] = entry
        effects = [
            write_effect(
                execution,
                Write(slot.entity, slot.facet, slot.key, None, column=slot.field_path),
                remove=True,
                copy_of=_copy_of(source, source_column),
            )
            for (slot, source_column), entry in ours.items()
            if entry.after is not None
        ]
        return effects + await _stranded(execution.ledger, theirs.values(), execution.pipeline)

    async def _put_back(self, execution: Execution, slot: Slot) -> list[Effect]:
        """Writes again a copy that ingestion overwrote, for each source that still has the value."""
        effects = []
        for wish in SlotHistory(slot, await execution.ledger.history(slot)).overruled():
            if wish.pipeline == execution.pipeline and wish.source:
                original = _Original(Slot(wish.source, slot.facet, slot.key, wish.source_column), wish.after)
                if held := await _still_held(execution.catalogue, original):
                    write = Write(slot.entity, slot.facet, slot.key, held.value, column=slot.field_path)
                    copy_of = _copy_of(wish.source, held.column)
                    effects.append(write_effect(execution, write, copy_of=copy_of))
        return effects


def _copy_of(source: str, column: str) -> dict[str, Any]:
    return {"source": source, "source_column": column}


def _original(entity: str, change: Change) -> _Original | None:
    subject, _, verb = change.kind.partition(".")
    if subject not in _FACETS:
        return None
    if subject == "description":
        return _Original(Slot(entity, "description", "", column_of(change)), change.after or None)
    slot = Slot(entity, _FACETS[subject], change.fields[subject], column_of(change))
    return _Original(slot, verb == "added" or None)


async def _still_held(catalogue: Catalogue, original: _Original) -> _Original | None:
    """What the source shows now, where one event does not tell.

    A column's tag can leave one aspect or path and stay in another, and an edited description hides an
    ingested one.
    """
    slot = original.slot
    if slot.facet == "description" and not slot.field_path and why_unwritable(slot):
        return None
    if slot.field_path:
        schema = await catalogue.aspects(slot.entity, ["schemaMetadata"]) or {}
        slot = replace(slot, field_path=find_column(schema, slot.field_path) or slot.field_path)
    for place in places_of(slot):
        aspects = await catalogue.aspects(place.urn, [place.aspect]) or {}
        if value := place.shape.get(aspects.get(place.aspect, {}), slot):
            return _Original(slot, value)
    return None


async def _is_our_copy(ledger: Ledger, original: _Original, may_be_echo: bool) -> bool:
    """Our own copy is never propagated. Otherwise two copies on a cycle would keep each other for ever."""
    past = SlotHistory(original.slot, await ledger.history(original.slot))
    write = past.write_of(original.value)
    if write is None and may_be_echo:  # Of a copy that has been taken back since.
        ours = [e for e in past.history if e.deed in OUR_WRITES and e.after == original.value]
        write = ours[-1] if ours else None
    return bool(write and write.source)


async def _stranded(ledger: Ledger, entries: Iterable[Entry], pipeline: str) -> list[Effect]:
    """A notice of the copies that stay although their source has lost the value."""
    standing = [entry for entry in entries if entry.after is not None]
    histories = await asyncio.gather(*(ledger.history(entry.slot) for entry in standing))
    counts = Counter(
        backer.pipeline
        for entry, history in zip(standing, histories, strict=True)
        for backer in SlotHistory(entry.slot, history).backers(entry.after)
        if backer.source == entry.source
        and backer.source_column == entry.source_column
        and backer.pipeline != pipeline
    )
    reasons = [
        f"the pipeline '{name}' made {count} of the copies, which are stranded unless it still runs; "
        f"if this is its new name, add `formerly: {name}` to it"
        for name, count in counts.items()
    ]
    for reason in reasons:
        log.warning("%s", reason)
    return [Effect({"refusal": reason}, {"stranded": reason}, withheld=reason) for reason in reasons]
