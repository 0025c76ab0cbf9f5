"""What rules last made of each entity, and which entities are due to be judged again.

An event makes its entity due. Judging reads DataHub outside any transaction, so its result is stored only
if the row's `version` is still the one that was seen before the read.
"""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Executable, bindparam, delete, func, select, update

from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, insert_into
from mcl_actions.store.tables import dependencies, entities

GROUPED_BY = ("type", "platform", "env", "domain", "container", "owners", "tags")
"""The fields that are kept of each entity, for the score."""
PASSING, FAILING, UNCOVERED = "p", "f", "-"
"""The letters in `verdicts`. A capital stands for a verdict that has been published."""

_n = entities.c


class EntityState(NamedTuple):
    """The lists are JSON."""

    verdicts: str = ""
    groups: tuple[str, ...] = ("[]",) * len(GROUPED_BY)
    reads: str = "[]"
    """The keys of the other entities that were read to judge it."""
    logged_point: bytes | None = None
    """The latest event on a time series of it, while DataHub's index may still lack that."""
    due_at: float | None = None


class StoredEntity(NamedTuple):
    key: int
    urn: str
    version: int = 0
    state: EntityState = EntityState()
    is_stored: bool = False


def key_of(scope: str, urn: str) -> int:
    return ids.number_of(scope, urn)


@dataclass(slots=True)
class Changed:
    """The entities whose events may bear on a verdict."""

    scope: str
    urns: set[str] = field(default_factory=set)
    covered: dict[str, bytes | None] = field(default_factory=dict)
    """Those of them that a rule may cover, each with its `logged_point`."""

    def store(self, tx: Transaction) -> None:
        if not self.urns:
            return
        rows = [
            {**_identity(self.scope, urn), "due_at": tx.now, "logged_point": point}
            for urn, point in self.covered.items()
        ]
        tx.run(_MAKE_DUE, *sorted(rows, key=lambda row: int(row["key"])))
        keys = {key_of(self.scope, urn) for urn in self.urns}
        keys.update(tx.execute(_DEPENDENTS, {"keys": keys}).scalars())
        make_due(tx, keys - {row["key"] for row in rows})


def _identity(scope: str, urn: str) -> dict[str, Any]:
    return {"key": key_of(scope, urn), "scope": scope, "urn": urn.encode(errors="replace")}


_insert = insert_into(entities)
_latest = {
    "due_at": _insert.excluded.due_at,
    "logged_point": func.coalesce(_insert.excluded.logged_point, _n.logged_point),
}
_MAKE_DUE = _insert.on_conflict_do_update(index_elements=["key"], set_=_latest)
_DEPENDENTS = select(dependencies.c.entity).where(among(dependencies.c.other, name="keys"))
_SET_DUE = update(entities).where(among(_n.key, name="keys")).values(due_at=bindparam("at"))


def make_due(tx: Transaction, keys: Collection[int], delay: float = 0.0) -> None:
    if keys:
        tx.execute(_SET_DUE, {"keys": keys, "at": tx.now + delay})


_ROWS = select(
    *(_n.key, _n.urn, _n.version, _n.verdicts, _n.reads, _n.logged_point, _n.due_at),
    *(_n[name] for name in GROUPED_BY),
)
_BY_KEY = _ROWS.where(among(_n.key, name="keys"))
_IS_SCHEDULED = (_n.scope == bindparam("of"), _n.due_at.is_not(None))
_NEXT = select(func.min(_n.due_at)).where(*_IS_SCHEDULED)
_DUE = select(_n.key).where(*_IS_SCHEDULED, _n.due_at <= NOW).order_by(_n.due_at).limit(bindparam("most"))
_CLAIMABLE = _DUE.with_for_update(skip_locked=True)


def _read(tx: Transaction, query: Executable, keys: Collection[int]) -> dict[int, StoredEntity]:
    return {
        key: StoredEntity(
            key, urn.decode(), version, EntityState(verdicts, (*groups,), reads, point, due), True
        )
        for key, urn, version, verdicts, reads, point, due, *groups in tx.execute(query, {"keys": keys}).all()
    }


def load(tx: Transaction, scope: str, urns: Sequence[str]) -> list[StoredEntity]:
    wanted = {key_of(scope, urn): urn for urn in urns}
    stored = _read(tx, _BY_KEY, wanted)
    return [stored.get(key) or StoredEntity(key, urn) for key, urn in wanted.items()]


def next_due(tx: Transaction, scope: str) -> float | None:
    return tx.execute(_NEXT, {"of": scope}).scalar()


def claim_due(tx: Transaction, scope: str, most: int, lease: float) -> list[StoredEntity]:
    """They come due again when the lease ends, unless they have been judged by then."""
    keys = tx.execute(_CLAIMABLE, {"of": scope, "now": tx.now, "most": most}).scalars().all()
    make_due(tx, keys, lease)
    return list(_read(tx, _BY_KEY, keys).values())


def urns_after(tx: Transaction, scope: str, key: int | None, most: int) -> dict[int, str]:
    query = select(_n.key, _n.urn).where(_n.scope == scope).order_by(_n.key).limit(most)
    return {key: urn.decode() for key, urn in tx.execute(query if key is None else query.where(_n.key > key))}


_LOCKED = _BY_KEY.order_by(_n.key).with_for_update()
_SAVE = update(entities).where(_n.key == bindparam("of"))


def lock(tx: Transaction, scope: str, seen: Sequence[StoredEntity]) -> dict[int, StoredEntity]:
    """Their rows as they are now. One that has none gets an empty one, so that there is something to lock."""
    tx.insert_new(entities, [_identity(scope, each.urn) for each in sorted(seen)])
    return _read(tx, _LOCKED, [each.key for each in seen])


def save(tx: Transaction, states: Mapping[StoredEntity, EntityState | None]) -> None:
    """From the rows that `lock` gave to their new states. None deletes."""
    rows, rewired = [], {}
    for old, new in states.items():
        if new is not None:
            own = {"verdicts": new.verdicts, "reads": new.reads, "logged_point": new.logged_point}
            own |= dict(zip(GROUPED_BY, new.groups, strict=True))
            rows.append({"of": old.key, "version": random.getrandbits(62), "due_at": new.due_at, **own})
        if (reads := new.reads if new else "[]") != old.state.reads:
            rewired[old.key] = orjson.loads(reads)
    tx.run(_SAVE, *rows)
    if gone := [old.key for old, new in states.items() if new is None]:
        tx.execute(delete(entities).where(among(_n.key, name="keys")), {"keys": gone})
    if rewired:
        tx.execute(delete(dependencies).where(among(dependencies.c.entity, name="keys")), {"keys": rewired})
        links = [{"other": other, "entity": key} for key, others in rewired.items() for other in others]
        tx.insert_new(dependencies, links)


def touch(tx: Transaction, keys: Collection[int]) -> None:
    """A person has changed their findings: they are due, and a judgement that is under way is stale."""
    touched = update(entities).where(among(_n.key, name="keys"))
    tx.execute(touched.values(due_at=tx.now, version=random.getrandbits(62)), {"keys": keys})
