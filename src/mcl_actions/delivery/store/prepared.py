"""A statement compiled once for many rows.

For each row of an `executemany`, SQLAlchemy spends as long arranging parameters as SQLite spends writing it.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Dialect
from sqlalchemy.sql.compiler import SQLCompiler


class _Prepared:
    def __init__(self, dialect: Dialect, statement: Any, keys: tuple[str, ...]) -> None:
        compiled: SQLCompiler = statement.compile(
            dialect=dialect, column_keys=list(keys), for_executemany=True
        )
        names = compiled.positiontup or []
        self.sql = compiled.string
        self._fixed = {name: compiled.binds[name].value for name in names if name not in keys}
        self._pick = itemgetter(*names, names[0])  # One name too many, so that it always gives a tuple.
        processors = (
            compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect) for name in names
        )
        self._processors = [(index, each) for index, each in enumerate(processors) if each]

    def parameters(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[Any, ...]]:
        columns: list[Any] = list(zip(*(self._pick({**self._fixed, **row}) for row in rows), strict=True))[
            :-1
        ]
        for index, processor in self._processors:
            columns[index] = map(processor, columns[index])
        return list(zip(*columns, strict=True))


_prepare = lru_cache(maxsize=64)(_Prepared)


def execute_prepared(connection: Connection, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    """For a driver that takes its parameters by position."""
    prepared = _prepare(connection.dialect, statement, tuple(rows[0]))
    connection.exec_driver_sql(prepared.sql, prepared.parameters(rows))
