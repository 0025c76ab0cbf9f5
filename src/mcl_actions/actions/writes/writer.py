"""The `datahub` connection. Every write reads, decides, records its intent, sends, and reads again."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import orjson
from cachetools import TTLCache

from mcl_actions.actions.action import Checkpoint, Reply, Withheld
from mcl_actions.actions.connection import Limits
from mcl_actions.actions.writes.editor import Editor, Overtaken, Snapshot, aspects_for, take_snapshot
from mcl_actions.actions.writes.kafka_proposer import proposer_for
from mcl_actions.actions.writes.places import why_unwritable
from mcl_actions.actions.writes.resolving import Resolved, Resolver
from mcl_actions.actions.writes.slot_history import (
    ALREADY_SO,
    CHANGED_SINCE,
    NO_COLUMN,
    NO_ENTITY,
    SlotHistory,
    is_already_so,
    objection,
)
from mcl_actions.actions.writes.write import Write, describe_write
from mcl_actions.datahub.entity_reader import EntityReader, Stored
from mcl_actions.datahub.field_path import column_name, find_column
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.ledger import MOST_VALUES, Deed, Entry, Ledger, Slot, id_from, satisfies
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.proposals import ABSENT, UNNUMBERED, Proposal
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from mcl_actions.events.source_settings import KafkaSettings

MOST_RACES = 5
_WRITES_A_SLOT = 3
"""Writes share their requests, which `Gms` keeps within `concurrency`, and their trips to the store."""


@dataclass(frozen=True, kw_only=True)
class Author:
    """On whose behalf a write is recorded."""

    id: str
    """The same on every attempt."""
    pipeline: str
    execution_id: str
    received_at: float
    source: str = ""
    source_column: str = ""
    undoes: str = ""
    finding: str = ""
    is_closing: bool = False
    is_repeat: bool = False
    """Whether an earlier attempt may have sent the write, with no answer."""
    only_agrees: bool = False
    """It has no approval to change anything, because the value was there when it would have asked."""
    checkpoint: Checkpoint | None = None

    def wish(self, slot: Slot, value: Any) -> Entry:
        return Entry(
            id=id_from(self.id, slot),
            slot=slot,
            deed=Deed.WRITING,
            after=value,
            pipeline=self.pipeline,
            execution_id=self.execution_id,
            received_at=self.received_at,
            source=self.source,
            source_column=self.source_column,
            undoes=self.undoes,
            finding=self.finding,
            is_closing=self.is_closing,
        )


@dataclass(frozen=True, slots=True)
class Preview:
    key: str
    """The same for the same value in the same place, however either is spelt. Stores keep it for ever."""
    before: Any
    after: Any
    setting: object
    """What else bears on it: whether the entity is soft-deleted, and the column's type."""


def write_key(slot: Slot, value: Any) -> str:
    """A deprecation's date may count from the event, so any two deprecations are the same write."""
    value = value is not None if slot.facet == "deprecation" else value
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    return id_from(slot.entity, slot.facet, slot.key, column_name(slot.field_path).casefold(), text)


class Writer:
    def __init__(self, gms: Gms, ledger: Ledger, kafka: KafkaSettings | None = None) -> None:
        self.ledger = ledger
        self._gms = gms
        self.reader = EntityReader(gms)
        self.resolver = Resolver(gms)
        self._proposer = proposer_for(gms, kafka)
        self._locks: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
        self._editors: WeakValueDictionary[str, Editor] = WeakValueDictionary()
        self._new_tags: TTLCache[str, asyncio.Task[None]] = TTLCache(maxsize=1000, ttl=60)

    @property
    def limits(self) -> Limits:
        """Each request has its own timeout. One for the whole write would count the wait for its turn too."""
        settings = self._gms.settings
        return Limits(concurrency=settings.concurrency * _WRITES_A_SLOT, timeout=math.inf, rate=settings.rate)

    async def check(self) -> None:
        await self._gms.check()

    async def close(self) -> None:
        await self._proposer.close()

    async def read(self, slot: Slot) -> Snapshot | None:
        return await take_snapshot(self.reader, slot, written_only=True)

    async def write(self, write: Write, author: Author) -> Reply:
        async with self.turn_at(write.slot):
            if isinstance(found := await self._resolve(write), Withheld):
                return found
            entity, resolved = found

            async def prepare() -> None:
                if write.facet == "tag" and resolved.value and not write.key.startswith("urn:li:"):
                    await self._ensure_tag(resolved.slots[0].key, write.key)

            replies = [
                await self._settle(slot, resolved.value, author, write.force, None if n else entity, prepare)
                for n, slot in enumerate(resolved.slots)
            ]
        return "; ".join(reply for reply in replies if isinstance(reply, str)) or replies[0]

    async def preview(self, write: Write, *, is_copy: bool) -> Preview | Withheld:
        """What `write` would change now. It writes and records nothing."""
        if isinstance(found := await self._resolve(write, "status"), Withheld):
            return found
        entity, resolved = found
        slot, value = resolved.slots[0], resolved.value
        if (now := await take_snapshot(self.reader, slot, entity)) is None:
            return Withheld(NO_ENTITY)
        wish = Entry(id="", slot=slot, deed=Deed.WRITING, after=value)
        if is_already_so(wish, now):
            return Withheld(ALREADY_SO)
        # Whether a copy may go is known only once its source has let it go, which is part of the write.
        is_judged_later = is_copy and now.value is not None
        if not is_judged_later and (reason := objection(wish, now, await self.past(slot), force=write.force)):
            return Withheld(reason)
        fields = entity.aspects.get("schemaMetadata", {}).get("fields", ()) if slot.field_path else ()
        types = [each.get("nativeDataType") for each in fields if each["fieldPath"] == slot.field_path]
        before = now.elsewhere if now.value is None else now.value
        return Preview(write_key(slot, value), before, value, (is_removed(entity.aspects), types))

    async def _resolve(self, write: Write, *more_aspects: str) -> tuple[Stored, Resolved] | Withheld:
        if reason := why_unwritable(write.slot):
            return Withheld(reason)
        names = {*aspects_for(write.slot), *more_aspects}
        entity = await self.reader.read(write.entity, names | {"schemaMetadata"} if write.column else names)
        if entity is None:
            return Withheld(NO_ENTITY)
        path = find_column(entity.aspects, write.column) if write.column else ""
        if path is None:
            return Withheld(f"{NO_COLUMN} '{write.column}'")
        return entity, await self.resolver.resolve(write, path, entity.aspects)

    async def put(self, slot: Slot, value: Any, author: Author) -> Reply:
        """A write whose slot is known exactly, even if its column has left the schema."""
        async with self.turn_at(slot):
            return await self._settle(slot, value, author)

    async def exists(self, urn: str) -> bool:
        return await self.reader.read(urn, ["status"]) is not None

    async def update(
        self,
        urn: str,
        aspect: str,
        change: Callable[[Any], dict[str, Any] | None],
        checkpoint: Checkpoint | None = None,
    ) -> bool:
        """For records of our own, which the ledger does not follow. False if `change` gave nothing to write.

        `change` gets the aspect as it is, or None, and is asked again if someone else writes first.
        """
        for _ in range(MOST_RACES):
            held, version = await self._versioned(urn, aspect)
            if (value := change(held)) is None:
                return False
            if checkpoint:
                await checkpoint()
            refusal = Refused(f"DataHub accepted the write, but {aspect} of {urn} does not show it")
            try:
                await self._proposer.propose(Proposal(urn, aspect, value, if_version=version))
            except Refused as error:
                refusal = error
            now = await self._versioned(urn, aspect)
            if now == (held, version):
                raise refusal
            if change(now[0]) is None:
                return True
        raise Unavailable(f"{urn} keeps changing under us", ambiguous=True)

    async def _versioned(self, urn: str, aspect: str) -> tuple[dict[str, Any] | None, str]:
        stored = await self.reader.read(urn, [aspect], assume_exists=True)
        if stored is None or aspect not in stored.aspects:
            return None, ABSENT
        return stored.aspects[aspect], stored.system[aspect].get("version", UNNUMBERED)

    @asynccontextmanager
    async def turn_at(self, slot: Slot) -> AsyncIterator[None]:
        """Writes to one slot go in order. The entity's editor lives while any write to the entity does."""
        key = (slot.entity, slot.facet, slot.key.split(":", 3)[-1].casefold(), column_name(slot.field_path))
        async with self._locks.setdefault(key, asyncio.Lock()):
            _held = self._editor(slot.entity)
            yield

    def _editor(self, entity: str) -> Editor:
        return self._editors.get(entity) or self._editors.setdefault(
            entity, Editor(self.reader, self._proposer)
        )

    async def _settle(
        self,
        slot: Slot,
        value: Any,
        author: Author,
        force: bool = False,
        entity: Stored | None = None,
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> Reply:
        wish = author.wish(slot, value)
        for _ in range(MOST_RACES):
            now = await take_snapshot(self.reader, slot, entity)
            if now is None:
                return Withheld(NO_ENTITY)
            wish = replace(wish, before=now.value)
            if reply := await self._without_writing(wish, now, force):
                return reply
            if author.only_agrees:
                return Withheld(CHANGED_SINCE)
            if not wish.undoes:
                now.check(value)
            if prepare:
                await prepare()
            try:
                return await self.send([wish], now, author)
            except Overtaken:
                entity = None
        raise Unavailable(f"{slot.entity} keeps changing under us", ambiguous=True)

    async def _without_writing(self, wish: Entry, now: Snapshot, force: bool) -> Reply:
        """The outcome, if there is nothing to send: it was done before, is already so, or must give way."""
        past = await self.past(wish.slot)
        earlier = next((entry for entry in past.history if entry.id == wish.id), None)
        if earlier and earlier.deed is Deed.WROTE:
            return describe_write(earlier)
        # Of two undos at once, the one that lost the race has marked the entry that they share as failed.
        may_have_arrived = earlier and (earlier.deed is Deed.WRITING or wish.undoes)
        if earlier and may_have_arrived:
            if satisfies(now.value, wish.after):
                return await self.confirm(earlier, now)
            await self.ledger.record(replace(earlier, deed=Deed.FAILED))
            past = await self.past(wish.slot)
        if not wish.undoes and past.supersedes(wish):
            return Withheld("a later change has superseded it")
        if not wish.undoes and is_already_so(wish, now):
            await self._note(wish, Deed.AGREED)
            return Withheld(ALREADY_SO)
        if wish.is_closing and await self._is_wanted_by_another_finding(wish, past):
            await self._note(wish, Deed.LET_GO)
            return Withheld("another finding that is still open wants the value that is there")
        if wish.source and now.value is not None:
            # Recorded before it is judged, so that of two sources that let go at once, one sees both.
            await self._note(replace(wish, after=None), Deed.LET_GO)
            past = await self.past(wish.slot)
        reason = objection(wish, now, past, force=force)
        return Withheld(reason) if reason else None

    async def _is_wanted_by_another_finding(self, wish: Entry, past: SlotHistory) -> bool:
        others = past.findings_against(wish)
        return bool(others) and await self.ledger.any_stands(others)

    async def send(self, wishes: Sequence[Entry], now: Snapshot, author: Author) -> str:
        """For slots of the aspect that `now` shows, in one proposal. Raises `Overtaken` in a race."""
        if author.checkpoint:
            await author.checkpoint()
        try:
            await self._announce(wishes)
            values = [(now.of(wish.slot), wish.after) for wish in wishes]
            then = await self._editor(now.slot.entity).edit(values)
        except Overtaken:
            if not author.is_repeat:  # Or else what overtook it may be the earlier attempt, arriving late.
                await self._record_failure(wishes)
            raise
        except (Refused, Misconfigured):
            await self._record_failure(wishes)
            raise
        if then and all(satisfies(then.of(wish.slot).value, wish.after) for wish in wishes):
            return "; ".join([await self.confirm(wish, then) for wish in wishes])
        if now.differs_from(then):
            raise Overtaken
        await self._record_failure(wishes)
        raise Refused(
            f"DataHub accepted the write, but {now.place.aspect} of {now.place.urn} does not show it; "
            "DataHub's own log says why it was skipped"
        )

    async def _announce(self, wishes: Sequence[Entry]) -> None:
        cap = self._gms.settings.loop_cap
        for wish in wishes:
            if not await self.ledger.record(wish, hourly_cap=None if wish.undoes else cap):
                raise Refused(
                    f"loop stopped before we {describe_write(wish)} on {wish.slot.entity}: within an hour "
                    f"it got this value {cap} times, or any {cap * MOST_VALUES} times; look for pipelines "
                    "or an ingestion that undo each other, or a pipeline that sets itself off"
                )

    async def _record_failure(self, wishes: Sequence[Entry]) -> None:
        for wish in wishes:
            await self.ledger.record(replace(wish, deed=Deed.FAILED))

    async def confirm(self, wish: Entry, now: Snapshot) -> str:
        await self.ledger.record(replace(wish, deed=Deed.WROTE, after=now.of(wish.slot).value))
        return describe_write(wish)

    async def _note(self, wish: Entry, deed: Deed) -> None:
        """Only an author's last word on a slot matters, so it takes the place of the one before."""
        note_id = id_from(wish.slot, wish.pipeline, wish.source or wish.finding, wish.source_column)
        await self.ledger.record(replace(wish, id=note_id, deed=deed))

    async def past(self, slot: Slot) -> SlotHistory:
        return SlotHistory(slot, await self.ledger.history(slot))

    async def _ensure_tag(self, urn: str, name: str) -> None:
        """Writes that need the same new tag share its creation."""
        if await self.resolver.has_tag(urn):
            return
        creation = self._new_tags.get(urn)
        if creation is None or (creation.done() and creation.exception()):
            creation = self._new_tags[urn] = asyncio.create_task(self._create_tag(urn, name))
        await asyncio.shield(creation)

    async def _create_tag(self, urn: str, name: str) -> None:
        has_no_conditions = self._gms.settings.write == "platform"
        if has_no_conditions and await self.resolver.has_tag(urn, since=time.time()):
            return
        try:
            await self._proposer.propose(Proposal(urn, "tagProperties", {"name": name}, if_version=ABSENT))
        except Refused:
            if not await self.resolver.has_tag(urn, since=time.time()):
                raise
