"""What bounds a pipeline over time, for all workers together: `once_per`, `limit` and rates."""

from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select

from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.timing import Limit
from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, insert_into
from mcl_actions.store.tables import paces, repeats, written

_take, _is_free = insert_into(repeats), repeats.c.until <= NOW
_TAKE_IF_FREE = _take.on_conflict_do_update(index_elements=["key"], set_=_take.excluded, where=_is_free)
_OWNERS = select(repeats.c.key, repeats.c.owner).where(among(repeats.c.key, name="keys"))
_COUNT = select(func.count()).where(written.c.owner == bindparam("of"), written.c.until > NOW)
# `+ 0` keeps the search to the keys: the index on `until` would walk every row that has not expired.
_COUNTED = select(written.c.key).where(among(written.c.key, name="keys"), written.c.until + 0 > NOW)
_CLOSED = select(paces.c.key, paces.c.until).where(among(paces.c.key, name="keys"), paces.c.until + 0 > NOW)


class Reservation(NamedTuple):
    """An execution's wish to be the one that acts on a match's changes for a period."""

    execution_id: str
    stream: str
    match: Match
    seconds: float


def without_repeats(tx: Transaction, wishes: Sequence[Reservation]) -> list[Match]:
    """Each match, with only the changes that no other execution has. Asked again, it answers the same."""
    rows, keys = [], []
    for owner, stream, match, seconds in wishes:
        keys.append({stream + ids.digest_of(each, size=16).hex(): each for each in match.identities})
        rows += [{"key": key, "owner": owner, "until": tx.now + seconds, "now": tx.now} for key in keys[-1]]
    tx.run(_TAKE_IF_FREE, *sorted(rows, key=itemgetter("key")))
    owners = dict(tx.run(_OWNERS, {"keys": [row["key"] for row in rows]}))
    return [
        wish.match.keeping({each for key, each in own.items() if owners.get(key) == wish.execution_id})
        for wish, own in zip(wishes, keys, strict=True)
    ]


def forget_repeats(tx: Transaction, execution_ids: Collection[str]) -> None:
    """These told nobody, so a repeat of their changes must get through."""
    tx.execute(delete(repeats).where(among(repeats.c.owner, execution_ids)))


def over_limit(
    tx: Transaction, counter: str, limit: Limit, targets: Mapping[int, set[str]], exempt: set[int]
) -> list[int]:
    """Counts each execution's targets, unless they do not fit. The pipeline's limit must be locked."""
    keys = {seq: {counter + ids.digest_of(each).hex() for each in own} for seq, own in targets.items()}
    counted = set(tx.column(_COUNTED, {"keys": set().union(*keys.values()), "now": tx.now}))
    room: int = limit.entities - tx.execute(_COUNT, {"of": counter, "now": tx.now}).scalar_one()
    over, renewed = [], set()
    for seq, own in keys.items():
        if (new := own - counted) and len(new) > room and seq not in exempt:
            over.append(seq)
        else:
            room -= len(new)
            counted.update(new)
            renewed.update(own)
    tx.upsert(written, [{"key": key, "owner": counter, "until": tx.now + limit.per} for key in renewed])
    return over


RATE, REST = "rate", "rest"
"""Why a pace is closed: a rate or `Retry-After`, or the rest after a summary."""


def pace_key(*parts: object) -> str:
    """A rate is a destination's, or one channel's there. A rest is a channel lane's, for one step."""
    return ids.digest_of(*map(str, parts)).hex()


def closed_paces(tx: Transaction, keys: Collection[str], *, to_spend: Collection[str]) -> dict[str, float]:
    """When each of those that are closed opens. Those that the caller may spend are locked first."""
    tx.lock([ids.number_of(key) for key in to_spend])
    return dict(tx.run(_CLOSED, {"keys": keys, "now": tx.now})) if keys else {}


def close_paces(tx: Transaction, until: Mapping[str, float], why: str = RATE) -> None:
    tx.upsert(paces, [{"key": key, "owner": why, "until": until[key]} for key in sorted(until)])
