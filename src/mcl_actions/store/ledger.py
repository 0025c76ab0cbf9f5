"""The ledger in the store. It belongs to no scope, because all of them write to the one DataHub."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select, text, update

from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.ledger import MOST_VALUES, Deed, Entry, Observation, Slot, id_from, satisfies
from mcl_actions.store.database import Database
from mcl_actions.store.sql import Transaction, among, insert_into
from mcl_actions.store.tables import findings, ledger

_HOUR = 3600

_ENTRIES = select(ledger.c.family, ledger.c.at, ledger.c.echo, ledger.c.pipeline, ledger.c.entry).order_by(
    ledger.c.seq
)
_OF_FAMILIES = _ENTRIES.where(among(ledger.c.family, name="families"))
_INSERT = insert_into(ledger)
_UPDATE = update(ledger).where(ledger.c.id == bindparam("entry_id"))
# Two undos of one write share an entry, and neither may take back that the other has written.
_IS_OPEN = ledger.c.deed != Deed.WROTE.value
_END = _UPDATE.where(_IS_OPEN)
_DELETE = delete(ledger).where(ledger.c.id == bindparam("entry_id"), _IS_OPEN)
_UNDOS = _ENTRIES.where(among(ledger.c.entity, name="entities"), text("is_undo"))
_DECODER = msgspec.json.Decoder(Entry)


class _Recording(NamedTuple):
    entry: Entry
    hourly_cap: int | None


class StoredLedger:
    """Calls made at the same moment share a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reads = database.batched(_histories)
        self._undos = database.batched(_undos)
        self._writes = database.batched(_record, writes=True)

    async def history(self, slot: Slot) -> Sequence[Entry]:
        return await self._reads.submit(slot)

    async def entries_on(self, entity: str) -> Sequence[Entry]:
        return await self._database.read(lambda tx: entries(tx, ledger.c.entity == id_from(entity)))

    async def undos_on(self, entity: str) -> Sequence[Entry]:
        return await self._undos.submit(entity)

    async def entries_from(self, source: str) -> Sequence[Entry]:
        return await self._database.read(lambda tx: entries(tx, ledger.c.source == id_from(source)))

    async def record(self, entry: Entry, *, hourly_cap: int | None = None) -> bool:
        return await self._writes.submit(_Recording(entry, hourly_cap))

    async def any_stands(self, finding_ids: Collection[str]) -> bool:
        def read(tx: Transaction) -> bool:
            is_not_over = findings.c.closing_at.is_(None) | (findings.c.closing_at > tx.now)
            return tx.any(select(findings.c.id).where(among(findings.c.id, finding_ids), is_not_over))

        return await self._database.read(read)

    async def writes(
        self, since: float | None, until: float | None, most: int | None = None, **exact: str | None
    ) -> Sequence[Entry]:
        """Ours in a period, oldest first. `exact` narrows them by `pipeline`, `execution_id` or `id`."""
        chosen = [ledger.c[name] == value for name, value in exact.items() if value is not None]
        chosen.append(ledger.c.at.between(since or 0.0, math.inf if until is None else until))
        chosen.append(ledger.c.deed.in_([Deed.WRITING, Deed.WROTE]))
        return await self._database.read(lambda tx: entries(tx, *chosen, most=most))


def entries(tx: Transaction, *conditions: Any, most: int | None = None) -> list[Entry]:
    return [_entry(row) for row in tx.execute(_ENTRIES.where(*conditions).limit(most)).all()]


def _histories(tx: Transaction, slots: Sequence[Slot]) -> list[list[Entry]]:
    rows = _rows_by_family(tx, slots)
    return [[_entry(row) for row in rows[_family(slot)]] for slot in slots]


def _undos(tx: Transaction, entities: Sequence[str]) -> list[list[Entry]]:
    found: dict[str, list[Entry]] = {entity: [] for entity in entities}
    for entry in map(_entry, tx.execute(_UNDOS, {"entities": [id_from(entity) for entity in found]})):
        found[entry.slot.entity].append(entry)
    return [found[entity] for entity in entities]


def record_observations(tx: Transaction, observations: Sequence[Observation]) -> None:
    """In intake's transaction, so that a removal is known before any execution that it caused. Repeatable."""
    for seen in observations:
        if seen.slot:
            _record_removal(tx, seen, seen.slot)
        else:
            _record_deletion(tx, seen)


def _record_deletion(tx: Transaction, seen: Observation) -> None:
    slots = {entry.slot for entry in entries(tx, ledger.c.entity == id_from(seen.entity))}
    lapses = [Entry(id=id_from(seen.id, slot), slot=slot, deed=Deed.LAPSED) for slot in slots]
    tx.insert_new(ledger, [_row(tx, lapse) for lapse in lapses])


def _record_removal(tx: Transaction, seen: Observation, slot: Slot) -> None:
    """The log also shows our own removals. Each is matched with one observation, its echo."""
    rows = _rows_by_family(tx, [slot])[_family(slot)]
    if seen.by_ingestion and not rows:
        return
    unechoed = [_entry(row) for row in rows if row.echo is None]
    is_known = any(row.echo == seen.id for row in rows) or any(entry.id == seen.id for entry in unechoed)
    if is_known:
        return
    for entry in unechoed:
        if entry.slot == slot and entry.after is None and entry.deed in (Deed.WRITING, Deed.WROTE):
            tx.execute(_UPDATE, {"entry_id": entry.id, "echo": seen.id})
            return
    deed = Deed.LAPSED if seen.by_ingestion else Deed.PERSON_REMOVED
    tx.execute(_INSERT, _row(tx, Entry(id=seen.id, slot=slot, deed=deed, before=seen.value)))


def _record(tx: Transaction, recordings: Sequence[_Recording]) -> list[bool]:
    past = _rows_by_family(tx, [each.entry.slot for each in recordings if each.hourly_cap is not None])
    answers = []
    begun = {}
    ended = []
    for entry, cap in recordings:
        is_capped = cap is not None and _is_capped(tx, entry, cap, past[_family(entry.slot)])
        answers.append(not is_capped)
        if is_capped:
            continue
        if entry.deed in (Deed.WROTE, Deed.FAILED):
            ended.append(
                {"entry_id": entry.id, "deed": entry.deed.value, "entry": msgspec.json.encode(entry)}
            )
        else:
            begun[entry.id] = _row(tx, entry)
    tx.run(_DELETE, *[{"entry_id": key} for key in begun])
    tx.insert_new(ledger, list(begun.values()))
    tx.run(_END, *ended)
    return answers


def _is_capped(tx: Transaction, entry: Entry, cap: int, rows: Sequence[Any]) -> bool:
    recent = (_entry(row) for row in rows if row.at > tx.now - _HOUR)
    written = [other.after for other in recent if other.slot == entry.slot and other.deed is Deed.WROTE]
    repeats = sum(satisfies(value, entry.after) for value in written)
    return repeats >= cap or len(written) >= cap * MOST_VALUES


def _rows_by_family(tx: Transaction, slots: Iterable[Slot]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {_family(slot): [] for slot in slots}
    if found:
        for row in tx.execute(_OF_FAMILIES, {"families": found}):
            found[row.family].append(row)
    return found


def _family(slot: Slot) -> str:
    return id_from(slot.entity, slot.facet, slot.key, column_name(slot.field_path).casefold())


def _row(tx: Transaction, entry: Entry) -> dict[str, Any]:
    return {
        "id": entry.id,
        "entity": id_from(entry.slot.entity),
        "family": _family(entry.slot),
        "source": id_from(entry.source) if entry.source else None,
        "pipeline": entry.pipeline,
        "execution_id": entry.execution_id,
        "deed": entry.deed.value,
        "at": tx.now,
        "is_undo": bool(entry.undoes),
        "entry": msgspec.json.encode(entry),
    }


def _entry(row: Any) -> Entry:
    return replace(_DECODER.decode(row.entry), at=row.at, pipeline=row.pipeline)
