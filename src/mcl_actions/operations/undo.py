"""Takes writes back: each slot returns to what it held before them, unless it has changed since."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from mcl_actions.actions.action import Withheld
from mcl_actions.actions.writes.slot_history import CHANGED_SINCE, SlotHistory
from mcl_actions.actions.writes.write import describe_write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.batching import chunks
from mcl_actions.datahub.ledger import Entry, Slot, id_from, satisfies
from mcl_actions.errors import DeliveryError
from mcl_actions.store import audit
from mcl_actions.store.database import Database
from mcl_actions.store.ledger import StoredLedger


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

    @property
    def outcome(self) -> str:
        return f"{self.status}: {self.reason}" if self.reason else self.status


def _act(write: Entry) -> audit.Act:
    return audit.Act(write.execution_id, "", write.slot.entity, write.pipeline, [describe_write(write)])


class Undo:
    def __init__(self, writer: Writer, database: Database) -> None:
        self._writer = writer
        self._database = database
        self._ledger = StoredLedger(database)
        self._selected: Collection[str] = ()

    async def plan(self, selection: Selection) -> list[Reversal]:
        """Reads only. Writes that cancel out, or were undone before, are not listed."""
        writes = await selection.writes_in(self._ledger)
        self._selected = {write.id for write in writes}
        slots = list(dict.fromkeys(write.slot for write in writes))
        found = []
        for some in chunks(slots, self._writer.limits.concurrency):
            found += await asyncio.gather(*map(self._reversal, some))
        return [reversal for reversal in found if reversal]

    async def apply(self, plan: Sequence[Reversal], who: str) -> AsyncIterator[Reversal]:
        """Who asked is recorded first, so that nothing is ever undone by nobody."""
        writes = [each.write for each in plan if each.status == "planned"]
        await self._database.write(lambda tx: audit.record_each(tx, who, "undo", map(_act, writes)))
        for some in chunks(writes, self._writer.limits.concurrency):
            reversals = await asyncio.gather(*map(self._apply, some))
            outcomes = [(_act(each.write), each.outcome) for each in reversals]
            await self._database.write(partial(audit.conclude_undo, outcomes=outcomes))
            for reversal in reversals:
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
