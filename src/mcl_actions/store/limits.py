"""What bounds a pipeline over time, for all workers together: `once_per` and `limit`."""

from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, delete, func, select

from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, insert_into
from mcl_actions.store.tables import repeats, written


def _take_if_free() -> Executable:
    insert = insert_into(repeats)
    has_expired = repeats.c.until <= NOW
    return insert.on_conflict_do_update(index_elements=["key"], set_=insert.excluded, where=has_expired)


_TAKE_IF_FREE = _take_if_free()
_OWNERS = select(repeats.c.key, repeats.c.owner).where(among(repeats.c.key, name="keys"))
_FORGET_REPEATS = delete(repeats).where(among(repeats.c.owner, name="owners"))
_COUNT = select(func.count()).where(written.c.owner == bindparam("of"), written.c.until > NOW)
# `+ 0` keeps the search to the keys: the index on `until` would walk every row that has not expired.
_COUNTED = select(written.c.key).where(among(written.c.key, name="keys"), written.c.until + 0 > NOW)


class Reservation(NamedTuple):
    """An execution's wish to be the one that acts on some changes for a period."""

    execution_id: str
    stream: str
    identities: Sequence[str]
    seconds: float


def reserve(tx: Transaction, wishes: Sequence[Reservation]) -> list[set[str]]:
    """For each, the identities that no other execution has. Asked again, it answers the same."""
    rows = []
    identities_by_key = []
    for wish in wishes:
        own = {wish.stream + ids.digest_of(each, size=16).hex(): each for each in wish.identities}
        identities_by_key.append(own)
        until = tx.now + wish.seconds
        rows += [{"key": key, "owner": wish.execution_id, "until": until, "now": tx.now} for key in own]
    tx.run(_TAKE_IF_FREE, *sorted(rows, key=itemgetter("key")))
    owners = dict(tx.run(_OWNERS, {"keys": [row["key"] for row in rows]}))
    return [
        {identity for key, identity in own.items() if owners.get(key) == wish.execution_id}
        for wish, own in zip(wishes, identities_by_key, strict=True)
    ]


def forget_repeats(tx: Transaction, execution_ids: Collection[str]) -> None:
    """These did not deliver, so a repeat of their changes must get through."""
    if execution_ids:
        tx.run(_FORGET_REPEATS, {"owners": execution_ids})


class Quota(NamedTuple):
    """How many different things one pipeline may write to in a period."""

    counter: str
    most: int
    seconds: float
    noun: str
    """What it counts: `entities` or `tickets`."""


def over_quota(tx: Transaction, quota: Quota, targets: Mapping[int, set[str]], exempt: set[int]) -> list[int]:
    """Counts each execution's targets, unless they do not fit. The pipeline's limit must be locked."""
    keys = {seq: {quota.counter + ids.digest_of(each).hex() for each in own} for seq, own in targets.items()}
    counted = set(tx.column(_COUNTED, {"keys": set().union(*keys.values()), "now": tx.now}))
    room: int = quota.most - tx.execute(_COUNT, {"of": quota.counter, "now": tx.now}).scalar_one()
    over = []
    renewed: set[str] = set()
    for seq, own in keys.items():
        new = own - counted
        if new and len(new) > room and seq not in exempt:
            over.append(seq)
            continue
        room -= len(new)
        counted.update(new)
        renewed.update(own)
    until = tx.now + quota.seconds
    tx.upsert(written, [{"key": key, "owner": quota.counter, "until": until} for key in renewed])
    return over
