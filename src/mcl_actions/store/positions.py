"""Where each source, and each backfill, has got to."""

from collections.abc import Mapping

from sqlalchemy import delete, select

from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import positions


def load(tx: Transaction, source: str) -> dict[str, str]:
    rows = tx.execute(select(positions.c.key, positions.c.value).where(positions.c.source == source))
    return {row.key: row.value for row in rows}


def save(tx: Transaction, source: str, values: Mapping[str, str], *, replace: bool = True) -> None:
    rows = [{"source": source, "key": key, "value": value} for key, value in values.items()]
    (tx.upsert if replace else tx.insert_new)(positions, rows)


def forget(tx: Transaction, source: str) -> None:
    tx.execute(delete(positions).where(positions.c.source == source))
