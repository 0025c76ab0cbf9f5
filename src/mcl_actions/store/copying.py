"""Copies a whole store from SQLite to an empty PostgreSQL database."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Table, func, select

from mcl_actions.errors import InputError
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import metadata, workers

_ROWS_AT_A_TIME = 1000


def copy_all(source: Transaction, target: Transaction, on_rows: Callable[[int], object]) -> int:
    """Returns how many rows there were. `on_rows` hears of each batch."""
    for table in metadata.sorted_tables:
        if target.any(select(table)):
            raise InputError(f"the PostgreSQL store is not empty: its table {table.name} has rows")
    return sum(_copy(source, target, table, on_rows) for table in _worth_copying())


def count_rows(tx: Transaction) -> int:
    return sum(tx.execute(select(func.count()).select_from(table)).scalar_one() for table in _worth_copying())


def _worth_copying() -> list[Table]:
    return [table for table in metadata.sorted_tables if table is not workers]


def _copy(source: Transaction, target: Transaction, table: Table, on_rows: Callable[[int], object]) -> int:
    driver: Any = target.connection.connection.driver_connection
    columns = ", ".join(f'"{column.name}"' for column in table.c)
    copied = 0
    with driver.cursor().copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
        for rows in source.execute(select(table)).partitions(_ROWS_AT_A_TIME):
            for row in rows:
                copy.write_row(row)
            copied += len(rows)
            on_rows(len(rows))
    if (numbered := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, numbered.name)
        target.execute(select(func.setval(sequence, func.max(numbered))))
    return copied
