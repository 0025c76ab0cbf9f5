"""Transactions, and the expressions that let one statement serve both databases, and serve them quickly."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Dialect, Table, bindparam, cast, false, literal, select, type_coerce
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ColumnElement, Executable, Select, literal_column
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import (
    BigInteger,
    Boolean,
    Double,
    Integer,
    LargeBinary,
    NullType,
    TypeDecorator,
    TypeEngine,
)

from mcl_actions.store.ids import storable
from mcl_actions.store.tables import ForeignText, locks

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
    name = "by_dialect"
    inherit_cache = True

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


def holds(column: Any, part: str) -> ColumnElement[bool]:
    """Whether a text holds another, in the same letter case. `LIKE` would ignore that on SQLite."""
    found: Any = _ByDialect("instr({}, {})", "strpos({}, {})", column, literal(part, ForeignText))
    return type_coerce(found, Integer) > 0


def lists(column: Any, value: str) -> Any:
    """Whether a JSON list of texts has this one. For the empty text, whether it has none."""
    return holds(column, orjson.dumps(storable(value)).decode()) if value else column == "[]"


def each_number(parameter: str) -> tuple[Any, ColumnElement[int]]:
    """A list of numbers as a table, and its one column."""
    on_postgres = "json_array_elements_text(to_json(CAST({} AS bigint[])))"
    numbers = bindparam(parameter, type_=_List())
    table = _ByDialect("json_each({})", on_postgres, numbers).table_valued("value")
    return table, cast(table.c.value, BigInteger)


def _lock_statement() -> Executable:
    """An update that changes nothing still locks its row."""
    keys, key = each_number("keys")
    insert = insert_into(locks).from_select(["key"], select(key).select_from(keys))
    return insert.on_conflict_do_update(index_elements=["key"], set_={"key": 0}, where=false())


_LOCK = _lock_statement()


class OutcomeKey(NamedTuple):
    hour: int
    scope: str
    pipeline: str
    status: str


class Transaction:
    """SQLite has one writer by nature. On PostgreSQL a transaction locks only what it shares.

    The order is lanes and limits, entities, findings, channels, pauses, and hourly counts. A transaction that
    must break it may deadlock, and is then run again.
    """

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.now = now
        self.is_sqlite = connection.dialect.name == "sqlite"
        self.outcomes: Counter[OutcomeKey] = Counter()
        """The executions that ended here, less those that had ended and now go on."""

    def column(self, statement: Executable, params: Row | None = None) -> Sequence[Any]:
        return self.execute(statement, params).scalars().all()

    def any(self, query: Select[*tuple[Any, ...]]) -> bool:
        return self.execute(query.limit(1)).first() is not None

    def run(self, statement: Executable, *rows: Row) -> Sequence[Any]:
        """Quicker than `execute`, for a statement that is built once. All the rows take one round trip."""
        if not rows:
            return ()
        if self.is_sqlite:
            compiled = _compiled(self.connection.dialect, statement, tuple(rows[0]))
            return compiled.run(self.connection.connection.driver_connection, rows)
        result = self.connection.execute(statement, rows)
        return result.all() if result.returns_rows else ()

    def insert_new(self, table: Table, rows: Sequence[Row]) -> None:
        """Insert the rows whose keys are not there yet."""
        self.run(_insert_new(table), *rows)

    def upsert(self, table: Table, rows: Sequence[Row], *, adding: bool = False) -> None:
        """Insert, or else replace the other columns; with `adding`, add to them."""
        self.run(_upsert(table, adding), *rows)

    def lock(self, keys: Collection[int]) -> None:
        """Until the transaction ends. Statements after this one see all that earlier holders did."""
        if keys and not self.is_sqlite:
            self.execute(_LOCK, {"keys": sorted(set(keys))})


@cache
def _insert_new(table: Table) -> Executable:
    return insert_into(table).on_conflict_do_nothing()


@cache
def _upsert(table: Table, adding: bool) -> Executable:
    insert = insert_into(table)
    values = {}
    for column in table.c:
        if not column.primary_key:
            new = insert.excluded[column.name]
            values[column] = column + new if adding else new
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


Converter = Callable[[Any], Any] | None


class _SqliteStatement(NamedTuple):
    """SQLite runs a statement in less time than SQLAlchemy takes to arrange its values, so we do that."""

    sql: str
    parameters: Sequence[Callable[[Row], Any]]
    """Each picks the value for one placeholder from a row."""
    to_database: Sequence[Converter]
    from_database: Sequence[Converter]

    def run(self, driver: Any, rows: Sequence[Row]) -> list[Any]:
        columns = [map(parameter, rows) for parameter in self.parameters]
        values = _converted_rows(columns, self.to_database)
        if len(rows) > 1:
            driver.executemany(self.sql, values)
            return []
        found = driver.execute(self.sql, *values).fetchall()
        return list(_converted_rows(zip(*found, strict=True), self.from_database)) if found else []


@lru_cache(maxsize=256)
def _compiled(dialect: Dialect, statement: Any, keys: tuple[str, ...]) -> _SqliteStatement:
    compiled = statement.compile(dialect=dialect, column_keys=list(keys))
    parameters: list[Callable[[Row], Any]] = []
    to_database = []
    for name in compiled.positiontup or ():
        bind = compiled.binds[name]
        parameters.append(itemgetter(name) if name in keys else methodcaller("get", name, bind.value))
        to_database.append(_to_database(bind.type, dialect))
    from_database = [column.type.result_processor(dialect, None) for column in statement.exported_columns]
    return _SqliteStatement(compiled.string, parameters, to_database, from_database)


def _to_database(kind: TypeEngine[Any], dialect: Dialect) -> Converter:
    if isinstance(kind, Boolean | Double | LargeBinary):  # The driver takes these as they are.
        return None
    return kind.dialect_impl(dialect).bind_processor(dialect)


def _converted_rows(columns: Iterable[Any], converters: Sequence[Converter]) -> Iterable[Any]:
    """Column by column, because most need no conversion."""
    pairs = zip(columns, converters, strict=True)
    converted = [map(convert, column) if convert else column for column, convert in pairs]
    return zip(*converted, strict=True)
