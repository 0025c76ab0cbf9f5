"""How far each source, scan and backfill has got."""

from collections.abc import Mapping

from sqlalchemy import delete, select

from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import positions


def load(tx: Transaction, source: str) -> dict[str, str]:
    query = select(positions.c.key, positions.c.value).where(positions.c.source == source)
    return dict(tx.execute(query).all())


def save(tx: Transaction, source: str, values: Mapping[str, str], *, replace: bool = True) -> None:
    rows = [{"source": source, "key": key, "value": value} for key, value in values.items()]
    if replace:
        tx.upsert(positions, rows)
    else:
        tx.insert_new(positions, rows)


def forget(tx: Transaction, source: str) -> None:
    tx.execute(delete(positions).where(positions.c.source == source))
