"""Keeps a job to one worker: by a lease on PostgreSQL, and on SQLite by letting only one worker run.

That lock is SQLite's own, on an empty file beside the store: it works anywhere, and dies with its process.
"""

import glob
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import delete, select

from mcl_actions.errors import InputError
from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import leases


def hold(tx: Transaction, job: str, token: str, seconds: float) -> bool:
    """Take or renew the lease on a job, unless another worker has it. On SQLite there is no other."""
    if tx.is_sqlite:
        return True
    tx.lock([ids.number_of(job)])
    holder = select(leases.c.owner).where(leases.c.key == job, leases.c.until > tx.now)
    if tx.execute(holder).scalar() not in (None, token):
        return False
    tx.upsert(leases, [{"key": job, "owner": token, "until": tx.now + seconds}])
    return True


def give_up(tx: Transaction, token: str) -> None:
    tx.execute(delete(leases).where(leases.c.owner == token))


class StoreInUse(InputError):
    """Another worker has this scope of the store."""


@contextmanager
def sole_worker(store: Path, scope: str) -> Iterator[None]:
    """Keeps a second worker off the store, which lets the first take over a dead one's work at once."""
    lock = store.with_name(f"{store.name}.{ids.digest_of(scope, size=4).hex()}.lock")
    refusal = f"another worker is running on {store}. A SQLite store takes one worker; "
    refusal += "for several, set `state` to a PostgreSQL URL"
    with nullcontext() if scope.startswith(ids.DRY_RUN) else _holding(lock, refusal):
        yield


def has_a_worker(store: Path) -> bool:
    """Of any scope."""
    try:
        for lock in store.parent.glob(f"{glob.escape(store.name)}.*.lock"):
            with _holding(lock, ""):
                pass
    except StoreInUse:
        return True
    return False


@contextmanager
def _holding(lock: Path, refusal: str) -> Iterator[None]:
    with closing(sqlite3.connect(lock, timeout=0, isolation_level=None)) as connection:
        try:
            connection.execute("PRAGMA journal_mode=OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise InputError(f"cannot lock {lock}: {error}") from None
            raise StoreInUse(refusal) from None
        yield
