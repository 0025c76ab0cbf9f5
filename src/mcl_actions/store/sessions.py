"""What the console keeps between requests, on whichever worker: who is signed in, and what a button did.

A session's key is a hash, so reading the store signs nobody in.
"""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import notices, sessions

_NOTICES_LAST = 60.0
_n, _s = notices.c, sessions.c


def start(tx: Transaction, key: str, user: str, seconds: float) -> None:
    tx.execute(insert(sessions).values(key=key, owner=user, until=tx.now + seconds))


def user_of(tx: Transaction, keys: Collection[str]) -> str | None:
    """None if none of the keys has a session that still lasts."""
    return tx.execute(select(_s.owner).where(_s.key.in_(keys), _s.until > tx.now)).scalar()


def end(tx: Transaction, keys: Collection[str]) -> bool:
    return tx.execute(delete(sessions).where(_s.key.in_(keys))).rowcount > 0


class Flash(NamedTuple):
    """For the one page that follows a button."""

    text: str
    is_warning: bool = False


def leave_flash(tx: Transaction, notice: Flash) -> str:
    """Gives the key to take it with."""
    key = secrets.token_hex(8)
    tx.execute(insert(notices).values(key=key, until=tx.now + _NOTICES_LAST, **notice._asdict()))
    return key


def take_flash(tx: Transaction, key: str) -> Flash | None:
    taken = delete(notices).where(_n.key == key, _n.until > tx.now).returning(_n.text, _n.is_warning)
    return next((Flash(*row) for row in tx.execute(taken).all()), None)
