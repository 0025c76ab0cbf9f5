"""The few words in which a migration changes tables."""

from typing import Any

from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

from mcl_actions.store.sql import Transaction

ROW_NUMBER = BigInteger().with_variant(Integer, "sqlite")
SORTED_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def required(name: str, kind: Any = Text, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=default)


def flag(name: str) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=text("false"))


def count(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default=text("0"))


class Schema:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._operations = Operations(MigrationContext.configure(tx.connection))

    def run(self, *statements: str) -> None:
        for statement in statements:
            self._tx.execute(text(statement))

    def create(self, table: str, *columns: Any) -> None:
        self._operations.create_table(table, *columns)

    def create_expiring(self, table: str) -> None:
        self.create(table, key("key"), required("owner"), required("until", Double))
        self.run(
            f"CREATE INDEX {table}_until ON {table} (until)",
            f"CREATE INDEX {table}_owner ON {table} (owner, until)",
        )

    def add(self, table: str, *columns: Column[Any]) -> None:
        for column in columns:
            self._operations.add_column(table, column)
            if self._tx.is_sqlite and isinstance(column.type, LargeBinary) and column.server_default:
                # SQLite would hand the default back as text.
                self.run(f"UPDATE {table} SET {column.name} = CAST({column.name} AS BLOB)")

    def drop(self, table: str, *columns: str) -> None:
        self.run(*(f"ALTER TABLE {table} DROP COLUMN {column}" for column in columns))
