"""Takes writes back: each slot returns to what it held before them, unless it has changed since."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from mcl_actions.actions.action import Withheld
from mcl_actions.actions.writes.slot_history import CHANGED_SINCE, SlotHistory
from mcl_actions.actions.writes.write import describe_write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.datahub.ledger import Entry, Slot, id_from, satisfies
from mcl_actions.errors import DeliveryError
from mcl_actions.store.ledger import StoredLedger

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """Writes that meet all that is given."""

    pipeline: str | None = None
    execution_id: str | None = None
    write_id: str | None = None
    since: float | None = None
    until: float | None = None

    async def writes_in(self, ledger: StoredLedger, most: int | None = None) -> Sequence[Entry]:
        exact = {"pipeline": self.pipeline, "execution_id": self.execution_id, "id": self.write_id}
        return await ledger.writes(self.since, self.until, most, **exact)


@dataclass(frozen=True, slots=True)
class Reversal:
    write: Entry
    """The selected writes to one slot as a single one, from the first's `before` to the last's `after`."""
    status: Literal["planned", "undone", "left", "failed"]
    reason: str | None = None


class Undo:
    def __init__(self, writer: Writer, ledger: StoredLedger) -> None:
        self._writer = writer
        self._ledger = ledger
        self._selected: Collection[str] = ()

    async def plan(self, selection: Selection) -> list[Reversal]:
        """Reads only. Writes that cancel out, or were undone before, are not listed."""
        writes = await selection.writes_in(self._ledger)
        self._selected = {write.id for write in writes}
        slots = list(dict.fromkeys(write.slot for write in writes))
        return [reversal async for reversal in self._each(self._reversal, slots)]

    async def apply(self, plan: Sequence[Reversal], who: str) -> AsyncIterator[Reversal]:
        """Who asked is recorded first, so that nothing is ever undone by nobody."""
        writes = [each.write for each in plan if each.status == "planned"]
        described = [(each.execution_id, f"{describe_write(each)} ({each.slot.entity})") for each in writes]
        await self._ledger.record_undo(who, described)
        async for reversal in self._each(self._apply, writes):
            yield reversal

    async def _each(
        self, step: Callable[[Item], Awaitable[Reversal | None]], items: Sequence[Item]
    ) -> AsyncIterator[Reversal]:
        limits = self._writer.limits
        for start in range(0, len(items), limits.concurrency):
            for reversal in await asyncio.gather(*map(step, items[start : start + limits.concurrency])):
                if reversal:
                    yield reversal

    async def _reversal(self, slot: Slot) -> Reversal | None:
        now, history = await asyncio.gather(self._writer.read(slot), self._ledger.history(slot))
        past, value = SlotHistory(slot, history), now.value if now else None
        changes = past.changes(value)
        selected = [entry for entry in changes if entry.id in self._selected]
        if not selected:
            return None
        first = last = selected[-1]
        for earlier in reversed(changes[: changes.index(last)]):
            if earlier.id not in self._selected or earlier.after != first.before:
                break
            first = earlier
        write = replace(first, after=last.after)
        if write.before == write.after:
            return None
        if now is None:
            return Reversal(write, "left", "the entity no longer exists")
        was_cut_short = any(entry.undoes == first.id for entry in history) and satisfies(value, write.before)
        if past.write_of(value) == last or (was_cut_short and changes[-1] == last):
            return Reversal(write, "planned")
        return Reversal(write, "left", CHANGED_SINCE)

    async def _apply(self, write: Entry) -> Reversal:
        author = Author(
            id=id_from("undo", write.id),
            pipeline=write.pipeline,
            execution_id=write.execution_id,
            received_at=write.received_at,
            undoes=write.id,
        )
        try:
            # The plan may have been on the screen for a long time.
            if await self._reversal(write.slot) != Reversal(write, "planned"):
                return Reversal(write, "left", CHANGED_SINCE)
            reply = await self._writer.put(write.slot, write.before, author)
        except DeliveryError as error:
            return Reversal(write, "failed", str(error))
        return (
            Reversal(write, "left", reply.reason)
            if isinstance(reply, Withheld)
            else Reversal(write, "undone")
        )
