"""Opens the store, on SQLite or PostgreSQL, and runs transactions on it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import Connection, exc

from mcl_actions.batching import Batcher
from mcl_actions.errors import InputError, Unavailable
from mcl_actions.secrets import redact
from mcl_actions.store.migrations import HEAD, migrate, stored_format
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import outcomes

Clock = Callable[[], float]
Result = TypeVar("Result")
Work = Callable[[Transaction], Result]

_SQLITE_PRAGMAS = """PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;
    PRAGMA secure_delete=ON; PRAGMA cache_size=-8000; PRAGMA wal_autocheckpoint=4000;
    PRAGMA journal_size_limit=33554432;"""
_SQLITE_PATIENCE_MS = 10_000
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "15000"}
# A frozen worker must not keep its locks. Queue tables swing from empty to huge faster than their statistics
# follow, so the planner is told to use the indexes. BEGIN takes in the SELECT, to save a round trip.
_OFF = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "enable_material")
_POSTGRES_BEGIN = f"""SELECT set_config('idle_in_transaction_session_timeout', '20s', true),
    {", ".join(f"set_config('{name}', 'off', true)" for name in (*_OFF, "jit"))},
    extract(epoch FROM clock_timestamp())::float8 AS server_time; BEGIN"""
_POSTGRES_RIGHTS = ("42501", "3F000")  # No privilege; no schema to create tables in.
_POSTGRES_DEADLOCK = "40P01"
_OUR_BUGS = (
    *(exc.IntegrityError, exc.DataError, exc.ProgrammingError),
    *(sqlite3.IntegrityError, sqlite3.DataError, sqlite3.ProgrammingError),
)
_THREADS = 5


class StoreUnavailable(Unavailable):
    """The database is away, locked or full."""


class _Contended(StoreUnavailable):
    """Another transaction was in the way, and this one changed nothing."""


class Database:
    """The `work` of a write may be run more than once, so it must change nothing but the store."""

    def __init__(
        self, engine: sqlalchemy.Engine, file: Path | None, clock: Clock | None, *, may_migrate: bool = False
    ) -> None:
        self.file = file
        """The SQLite file, or None on PostgreSQL."""
        self.on_finished: Callable[[str, str, int], object] = lambda pipeline, status, count: None
        """Hears how many executions a committed transaction finished."""
        self._engine = engine
        self._clock = clock
        self._skew = 0.0
        """How far PostgreSQL's clock is ahead of ours."""
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="store")
        try:
            self.format_found = self.read_now(stored_format)
            """Before this opened it. None if it was new."""
            self._bring_up_to_date(may_migrate)
        except Exception:
            self.close()
            raise

    def _bring_up_to_date(self, may_migrate: bool) -> None:
        if self.format_found == HEAD:
            return
        if self.format_found and not may_migrate:
            advice = "stop the older workers, and then run `mcl-actions store upgrade` or start a new worker"
            raise InputError(f"the store has the older format {self.format_found}; {advice}")
        self.write_now(lambda tx: migrate(tx, self.file))

    @classmethod
    def open(
        cls,
        url: str,
        root: Path,
        clock: Clock | None = None,
        *,
        create: bool = True,
        may_migrate: bool = False,
    ) -> "Database":
        """Without a `clock`, time is the database's, which all workers share."""
        if not url.startswith("sqlite:///"):
            return cls(_postgres(url), None, clock, may_migrate=may_migrate)
        file = (root / Path(url.removeprefix("sqlite:///")).expanduser()).resolve()
        if not create and not file.exists():
            advice = "`run` makes it. Is this the right workspace (-w)?"
            raise InputError(f"there is no store at {file} yet; {advice}")
        return cls(_sqlite(file), file, clock, may_migrate=may_migrate)

    @classmethod
    def in_memory(cls, clock: Clock) -> "Database":
        """For one transaction at a time, since each connection would have a store of its own."""
        return cls(_sqlite(Path(":memory:")), Path(":memory:"), clock)

    def now(self) -> float:
        """The store's time, without asking it."""
        return self._clock() if self._clock else time.time() + self._skew

    async def write(self, work: Work[Result]) -> Result:
        if self.file:
            # A thread would wait for the GIL after every row, so it is only for waiting on another writer.
            with suppress(_Contended):
                return self._write(work, patience_ms=0)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.write_now, work)

    async def read(self, work: Work[Result]) -> Result:
        threads = None if self.file else self._threads  # On SQLite ours may all be waiting to write.
        return await asyncio.get_running_loop().run_in_executor(threads, self.read_now, work)

    def batched(self, work: Callable[..., Sequence[Result]], *, writes: bool = False) -> Batcher[Any, Result]:
        """`work` gets the items that are submitted at the same moment, in one transaction."""
        run = self.write if writes else self.read
        return Batcher(lambda items: run(lambda tx: work(tx, items)), most=500)

    def write_now(self, work: Work[Result]) -> Result:
        if self.file:
            return self._write(work)
        while True:
            with suppress(_Contended):  # PostgreSQL ended a deadlock at our expense.
                return self._write(work)

    def read_now(self, work: Work[Result]) -> Result:
        with self._connection() as connection:
            if self.file:
                _begin_on_sqlite(connection, "DEFERRED", _SQLITE_PATIENCE_MS)
            return work(Transaction(connection, self.now()))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    def _write(self, work: Work[Result], patience_ms: int = _SQLITE_PATIENCE_MS) -> Result:
        with self._connection() as connection:
            if self.file:
                _begin_on_sqlite(connection, "IMMEDIATE", patience_ms)
            else:
                server_time = connection.exec_driver_sql(_POSTGRES_BEGIN).one().server_time
                self._skew = server_time - time.time()
            tx = Transaction(connection, self.now())
            result = work(tx)
            counts = [{**key._asdict(), "count": count} for key, count in sorted(tx.outcomes.items())]
            tx.upsert(outcomes, counts, adding=True)
        for key, count in tx.outcomes.items():
            if count > 0:
                self.on_finished(key.pipeline, key.status, count)
        return result

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error) as error:
            cause: Any = getattr(error, "orig", error)
            code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
            if isinstance(error, _OUR_BUGS) and code not in _POSTGRES_RIGHTS:
                raise
            kind = _Contended if code in (_POSTGRES_DEADLOCK, "SQLITE_BUSY") else StoreUnavailable
            if kind is StoreUnavailable and not self.file:
                self._engine.dispose()  # After a failover, the pooled connections lead to a read-only server.
            text = redact(str(cause)).strip().partition("\n")[0]
            raise kind(f"the store {self.file or 'on PostgreSQL'} cannot be used: {text}") from None


def _begin_on_sqlite(connection: Connection, mode: str, patience_ms: int) -> None:
    driver: Any = connection.connection.driver_connection
    driver.execute(f"PRAGMA busy_timeout={patience_ms}")
    driver.execute(f"BEGIN {mode}")


def _sqlite(file: Path) -> sqlalchemy.Engine:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the store's folder {file.parent}: {error.strerror}") from error

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(file, timeout=10, isolation_level=None, check_same_thread=False)
        return connection.executescript(_SQLITE_PRAGMAS).connection

    # Last in, first out keeps the writer on the connection whose page cache is warm.
    return sqlalchemy.create_engine(
        "sqlite://", creator=connect, poolclass=sqlalchemy.QueuePool, pool_use_lifo=True, hide_parameters=True
    )


def _postgres(url: str) -> sqlalchemy.Engine:
    try:
        address = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
        address = address.update_query_dict({**_POSTGRES_DEFAULTS, **address.query})
        engine = sqlalchemy.create_engine(address, hide_parameters=True, isolation_level="AUTOCOMMIT")
    except ModuleNotFoundError as error:
        raise InputError("a PostgreSQL store needs the `postgres` extra of mcl-actions") from error
    except (exc.ArgumentError, ValueError):
        advice = "percent-encode any @, : or / in the password"
        raise InputError(f"`state` is not a PostgreSQL URL; {advice}") from None
    sqlalchemy.event.listen(engine, "connect", _prepare_only_in_own_session)
    return engine


def _prepare_only_in_own_session(connection: Any, _: object) -> None:
    """Prepared statements save a third of a turn, but behind PgBouncer the next transaction would lack them.

    A pooler makes up the process id that it gives its client.
    """
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid:
        connection.prepare_threshold = None
