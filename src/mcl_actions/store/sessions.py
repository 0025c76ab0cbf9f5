"""What the console keeps between requests, on whichever worker: who is signed in, and what a button did.

A session's key is a hash, so reading the store signs nobody in.
"""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import flashes, sessions

_FLASHES_LAST = 60.0


def start(tx: Transaction, key: str, user: str, seconds: float) -> None:
    tx.execute(insert(sessions).values(key=key, owner=user, until=tx.now + seconds))


def user_of(tx: Transaction, keys: Collection[str]) -> str | None:
    """None if none of the keys has a session that still lasts."""
    return tx.execute(
        select(sessions.c.owner).where(sessions.c.key.in_(keys), sessions.c.until > tx.now)
    ).scalar()


def end(tx: Transaction, keys: Collection[str]) -> bool:
    return tx.execute(delete(sessions).where(sessions.c.key.in_(keys))).rowcount > 0


class Flash(NamedTuple):
    """For the one page that follows a button."""

    text: str
    is_warning: bool = False


def leave_flash(tx: Transaction, flash: Flash) -> str:
    """Gives the key to take it with."""
    key = secrets.token_hex(8)
    tx.execute(insert(flashes).values(key=key, until=tx.now + _FLASHES_LAST, **flash._asdict()))
    return key


def take_flash(tx: Transaction, key: str) -> Flash | None:
    taken = (
        delete(flashes)
        .where(flashes.c.key == key, flashes.c.until > tx.now)
        .returning(flashes.c.text, flashes.c.is_warning)
    )
    return next((Flash(*row) for row in tx.execute(taken).all()), None)
