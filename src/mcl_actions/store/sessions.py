"""What the console keeps between requests, on whichever worker: sessions, notices and events to try.

A session's key is a hash, so reading the store signs nobody in.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import flashes, kept_events, sessions

_FLASHES_LAST = 60.0
_EVENTS_LAST = 3600.0


def start(tx: Transaction, key: str, user: str, seconds: float) -> None:
    tx.execute(insert(sessions).values(key=key, owner=user, until=tx.now + seconds))


def user_of(tx: Transaction, key: str) -> str | None:
    """None if the key has no session that still lasts."""
    lasting = select(sessions.c.owner).where(sessions.c.key == key, sessions.c.until > tx.now)
    return tx.execute(lasting).scalar()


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


def keep_events(tx: Transaction, bodies: Sequence[bytes]) -> list[str]:
    """For an hour. Gives their keys."""
    keys = [ids.digest_of(body.decode()).hex() for body in bodies]
    by_key = dict(zip(keys, bodies, strict=True))
    until = tx.now + _EVENTS_LAST
    tx.upsert(kept_events, [{"key": key, "body": by_key[key], "until": until} for key in sorted(by_key)])
    return keys


def kept_event(tx: Transaction, key: str) -> bytes | None:
    lasting = select(kept_events.c.body).where(kept_events.c.key == key, kept_events.c.until > tx.now)
    return tx.execute(lasting).scalar()
