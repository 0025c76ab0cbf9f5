"""Destinations and channels that take nothing more for now, on any worker."""

from collections.abc import Collection, Mapping
from enum import StrEnum

from sqlalchemy import delete, select

from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, one_of
from mcl_actions.store.tables import pauses

# `+ 0` keeps the search to the keys: the index on `until` would walk every row that has not expired.
_IN_FORCE = select(pauses.c.key, pauses.c.until).where(
    among(pauses.c.key, name="keys"), pauses.c.until + 0 > NOW
)


class Cause(StrEnum):
    RATE = "rate"
    """A rate limit of ours, or the service's `Retry-After`."""
    GATHERING = "gathering"
    """Messages wait for each other, to go as one summary."""


def key_of(*parts: object) -> str:
    """A destination; a destination and a channel; or a channel's lane and a fold key."""
    return ids.digest_of(*map(str, parts)).hex()


def in_force(tx: Transaction, keys: Collection[str], *, locking: Collection[str] = ()) -> dict[str, float]:
    """When each of them ends. Give `locking` those that the caller may then set."""
    tx.lock([ids.number_of(key) for key in locking])
    return dict(tx.run(_IN_FORCE, {"keys": keys, "now": tx.now})) if keys else {}


def begin(tx: Transaction, until: Mapping[str, float], cause: Cause) -> None:
    tx.upsert(pauses, [{"key": key, "owner": cause.value, "until": until[key]} for key in sorted(until)])


def end(tx: Transaction, keys: Collection[str]) -> None:
    tx.execute(delete(pauses).where(among(pauses.c.key, keys)))


def end_all(tx: Transaction, *causes: Cause) -> bool:
    """True if there were any."""
    ended = delete(pauses).where(one_of(pauses.c.owner, causes), pauses.c.until > tx.now)
    return tx.execute(ended).rowcount > 0
