"""Who follows which entity. `to: followers` tells them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, func, select

from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.tables import followers

_follower = followers.c


class Followed(NamedTuple):
    entity: str
    since: float


def follow(tx: Transaction, user: str, entity: str) -> None:
    row = {"entity_key": ids.number_of(entity), "who": user, "entity": entity, "since": tx.now}
    tx.insert_new(followers, [row])


def unfollow(tx: Transaction, user: str, entity: str) -> None:
    tx.execute(delete(followers).where(_follower.entity_key == ids.number_of(entity), _follower.who == user))


def of_entities(tx: Transaction, entities: Sequence[str]) -> list[list[str]]:
    """The users who follow each."""
    keys = [ids.number_of(entity) for entity in entities]
    query = select(_follower.entity_key, _follower.who).where(among(_follower.entity_key, keys))
    found = defaultdict(list)
    for key, user in tx.execute(query.order_by(_follower.who)):
        found[key].append(user)
    return [found[key] for key in keys]


def followed_by(tx: Transaction, user: str, *, most: int, skip: int) -> tuple[list[Followed], int]:
    """One page, the latest first, and how many there are in all."""
    own = select(_follower.entity, _follower.since).where(_follower.who == user)
    rows = tx.execute(own.order_by(_follower.since.desc(), _follower.entity).limit(most).offset(skip)).all()
    total = tx.execute(select(func.count()).where(_follower.who == user)).scalar_one()
    return [Followed(*row) for row in rows], total
