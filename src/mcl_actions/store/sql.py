"""Transactions, and the expressions that let one statement serve both databases, and serve them quickly."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter, methodcaller
from typing import Any

import orjson
from sqlalchemy import Connection, Dialect, Table, bindparam, cast, false, select
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ColumnElement, Executable, Select, literal_column
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import BigInteger, Double, NullType, TypeDecorator

from mcl_actions.store.tables import locks

Row = Mapping[str, Any]
NOW = bindparam("now", type_=Double)


def insert_into(table: Any) -> postgresql.Insert:
    """With `on_conflict_...`, which SQLite spells as PostgreSQL does."""
    return postgresql.insert(table).inline()


def select_fields(record: Any, *tables: Any, **columns: Any) -> Select[*tuple[Any, ...]]:
    """A column for each positional field of a record: the one given, or else the first with its name."""
    by_name = ChainMap(columns, *(table.c for table in tables))
    return select(*(by_name[name] for name in record.__match_args__))


def unindexed(column: Any, when: object = True) -> Any:
    """A text column that SQLite will not search by. With no statistics, it would walk a million alike."""
    return column.concat("") if when else column


def one_of(column: Any, words: Iterable[str]) -> Any:
    """`IN` for words of our own, spelt out in the statement so that it needs no parameters."""
    return column.in_([literal_column(f"'{word}'") for word in words])


class _List(TypeDecorator[Iterable[int | str]]):
    """It has no type of its own, so PostgreSQL takes that of the column."""

    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Iterable[int | str] | None, dialect: Dialect) -> str:
        array = orjson.dumps(list(value or ())).decode()
        return array if dialect.name == "sqlite" else f"{{{array[1:-1]}}}"


class _ByDialect(FunctionElement[Any]):
    name, inherit_cache = "by_dialect", True

    def __init__(self, sqlite: str, postgres: str, *arguments: Any) -> None:
        super().__init__(literal_column(sqlite), literal_column(postgres), *arguments)


@compiles(_ByDialect)
def _spell(element: _ByDialect, compiler: Any, **options: Any) -> Any:
    sqlite, postgres, *arguments = (compiler.process(each, **options) for each in element.clauses)
    return (sqlite if compiler.dialect.name == "sqlite" else postgres).format(*arguments)


def among(column: Any, items: Any = (), *, name: str | None = None) -> ColumnElement[bool]:
    """`IN` for a query, or for any number of numbers or ids in one parameter: give them, or its `name`."""
    if isinstance(items, Select):  # With a plain IN, PostgreSQL may run the query again for every row.
        return _ByDialect("{} IN {}", "{} = ANY(ARRAY{})", column, items.scalar_subquery())
    listed = bindparam(name, list(items), type_=_List())
    return _ByDialect("{} IN (SELECT value FROM json_each({}))", "{} = ANY({})", column, listed)


def each_number(parameter: str) -> tuple[Any, ColumnElement[int]]:
    """A list of numbers as a table, and its one column."""
    spellings = "json_each({})", "json_array_elements_text(to_json(CAST({} AS bigint[])))"
    table = _ByDialect(*spellings, bindparam(parameter, type_=_List())).table_valued("value")
    return table, cast(table.c.value, BigInteger)


_keys, _key = each_number("keys")
_LOCK = insert_into(locks).from_select(["key"], select(_key).select_from(_keys))
_LOCK = _LOCK.on_conflict_do_update(index_elements=["key"], set_={"key": 0}, where=false())


class Transaction:
    """SQLite has one writer by nature. On PostgreSQL a transaction locks only what it shares: lanes and
    limits, then channels, paces and hourly counts. Any that must break this order is retried on deadlock."""

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection, self.execute, self.now = connection, connection.execute, now
        self.is_sqlite = connection.dialect.name == "sqlite"
        self.outcomes: Counter[tuple[int, str, str, str]] = Counter()
        """By hour, scope, pipeline and status: the executions that ended here, less those that went on."""

    def column(self, statement: Executable, params: Row | None = None) -> Sequence[Any]:
        return self.execute(statement, params).scalars().all()

    def run(self, statement: Executable, *rows: Row) -> Sequence[Any]:
        """Quicker, for a statement that is built once. All the rows take one round trip."""
        if rows and self.is_sqlite:
            prepared = _prepared(self.connection.dialect, statement, tuple(rows[0]))
            return prepared(self.connection.connection.driver_connection, rows)
        result = self.connection.execute(statement, rows) if rows else None
        return result.all() if result and result.returns_rows else ()

    def insert_new(self, table: Table, rows: Sequence[Row]) -> None:
        """Insert the rows whose keys are not there yet."""
        self.run(_insert(table, None), *rows)

    def upsert(self, table: Table, rows: Sequence[Row], *, adding: bool = False) -> None:
        """Insert, or else replace the other columns; with `adding`, add to them."""
        self.run(_insert(table, adding), *rows)

    def lock(self, keys: Collection[int]) -> None:
        """Until the transaction ends. Statements after this one see all that earlier holders did."""
        if keys and not self.is_sqlite:
            self.execute(_LOCK, {"keys": sorted(set(keys))})


@cache
def _insert(table: Table, adding: bool | None) -> Executable:
    insert = insert_into(table)
    if adding is None:
        return insert.on_conflict_do_nothing()
    new = {column: insert.excluded[column.name] for column in table.c if not column.primary_key}
    values = {column: column + value if adding else value for column, value in new.items()}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


@lru_cache(maxsize=256)
def _prepared(dialect: Dialect, statement: Any, keys: tuple[str, ...]) -> Callable[..., list[Any]]:
    """For SQLite, which runs a statement in less time than SQLAlchemy takes to arrange its values."""
    compiled = statement.compile(dialect=dialect, column_keys=list(keys))
    sql, binds = compiled.string, [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
    values = [itemgetter(name) if name in keys else methodcaller("get", name, it.value) for name, it in binds]
    storers = [bind.type.dialect_impl(dialect).bind_processor(dialect) for _, bind in binds]
    readers = [each.type.result_processor(dialect, None) for each in statement.exported_columns]

    def run(driver: Any, rows: Sequence[Row]) -> list[Any]:
        sets = _processed([map(value, rows) for value in values], storers)
        cursor = driver.executemany(sql, sets) if len(rows) > 1 else driver.execute(sql, *sets)
        return list(_processed(zip(*found, strict=True), readers)) if (found := cursor.fetchall()) else []

    return run


def _processed(columns: Iterable[Any], processors: Sequence[Any]) -> Iterable[Any]:
    both = zip(columns, processors, strict=True)
    return zip(*(map(process, column) if process else column for column, process in both), strict=True)
