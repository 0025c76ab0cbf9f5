"""Our writes to DataHub as people see them, each with whether it has been undone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from mcl_actions.datahub.ledger import Deed, Entry, Slot, id_from
from mcl_actions.store.ledger import entries
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import ledger


class PastWrite(NamedTuple):
    entry: Entry
    undone_at: float | None


def writes_on(tx: Transaction, entity: str) -> list[PastWrite]:
    """From any pipeline, whichever entity's event led to them. Oldest first."""
    return _past_writes(tx, ledger.c.entity == id_from(entity))


def writes_of(tx: Transaction, execution_id: str) -> list[PastWrite]:
    own = ledger.alias("own").c
    found = _past_writes(tx, ledger.c.family.in_(select(own.family).where(own.execution_id == execution_id)))
    return [each for each in found if each.entry.execution_id == execution_id]


def _past_writes(tx: Transaction, condition: Any) -> list[PastWrite]:
    """An undo names the first write that it takes back, and takes back that slot's later ones with it."""
    writes: dict[str, PastWrite] = {}
    standing: defaultdict[Slot, list[str]] = defaultdict(list)
    for entry in entries(tx, condition, ledger.c.deed == Deed.WROTE.value):
        of_slot = standing[entry.slot]
        if not entry.undoes:
            writes[entry.id] = PastWrite(entry, None)
            of_slot.append(entry.id)
        while entry.undoes in of_slot:
            undone = of_slot.pop()
            writes[undone] = writes[undone]._replace(undone_at=entry.at)
    return list(writes.values())


def has_written(tx: Transaction, pipeline: str) -> bool:
    return tx.any(
        select(ledger.c.seq).where(ledger.c.pipeline == pipeline, ledger.c.deed == Deed.WROTE.value)
    )


def writers(tx: Transaction) -> Sequence[str]:
    """The pipelines that the ledger names."""
    return tx.column(select(ledger.c.pipeline).where(ledger.c.pipeline != "").distinct())
