"""What rules last made of each entity, and which entities are due to be judged again.

An event makes its entity due. Judging reads DataHub outside any transaction, so its result is stored only
if the row's `version` is still the one that was seen before the read.
"""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Executable, bindparam, delete, func, select, text, update

from mcl_actions.datahub.series import Point, latest_of_each
from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, insert_into
from mcl_actions.store.tables import dependencies, entities

GROUPED_BY = ("type", "platform", "env", "domain", "container", "owners", "tags")
"""The fields that are kept of each entity, for the score."""

RELINKED = "relinked"
"""The key, among an entity's logged points, for when an edge that it depends on last changed."""

_entity = entities.c


class Mark(StrEnum):
    """A verdict as it is stored. An entity's marks are one text, in the order of the rules' numbers."""

    PASSING = "p"
    FAILING = "f"
    UNCOVERED = "-"


class EntityState(NamedTuple):
    """The lists are JSON."""

    verdicts: str = ""
    published: str = ""
    """The marks that DataHub's test results were given."""
    groups: tuple[str, ...] = ("[]",) * len(GROUPED_BY)
    reads: str = "[]"
    """The keys of the other entities that were read to judge it."""
    logged_point: bytes | None = None
    """What DataHub's indexes may still lack: by series the latest logged point, and `RELINKED`."""
    due_at: float | None = None
    run_id: str | None = None
    """The ingestion run that has made it due, if one has."""
    basis: bytes | None = None
    """What its verdicts rest on. A scan passes over it while that is the same."""


class StoredEntity(NamedTuple):
    key: int
    urn: str
    version: int = 0
    state: EntityState = EntityState()
    is_stored: bool = False


def key_of(scope: str, urn: str) -> int:
    return ids.number_of(scope, urn)


def _identity(scope: str, urn: str) -> dict[str, Any]:
    return {"key": key_of(scope, urn), "scope": scope, "urn": urn.encode(errors="replace")}


def _insert_or_make_due() -> Executable:
    insert = insert_into(entities)
    values = {"due_at": insert.excluded.due_at, "run_id": insert.excluded.run_id}
    return insert.on_conflict_do_update(index_elements=["key"], set_=values)


_INSERT_OR_MAKE_DUE = _insert_or_make_due()
_DEPENDENTS = select(dependencies).where(among(dependencies.c.other, name="keys"))
_UPDATE_SOME = update(entities).where(among(_entity.key, name="keys"))
_LOGGED = select(_entity.key, _entity.logged_point).where(among(_entity.key, name="keys"))


@dataclass(slots=True)
class Changed:
    """The entities whose events may bear on a verdict."""

    scope: str
    urns: set[str] = field(default_factory=set)
    covered: set[str] = field(default_factory=set)
    """Those of them that a rule may cover."""
    relinked: set[str] = field(default_factory=set)
    """Those of them that have gained or lost an edge, which DataHub's graph shows only later."""
    points: dict[str, dict[str, Point]] = field(default_factory=dict)
    """By URN and series, the latest point."""
    run_ids: dict[str, str] = field(default_factory=dict)
    """For those of them that an ingestion run has changed."""

    def log(self, urn: str, series: str, point: Point) -> None:
        self.points[urn] = latest_of_each(self.points.get(urn, {}), {series: point})

    def store(self, tx: Transaction) -> None:
        if not self.urns:
            return
        keys = {urn: key_of(self.scope, urn) for urn in self.urns}
        links = tx.execute(_DEPENDENTS, {"keys": list(keys.values())}).all()
        read_by_others = {link.other for link in links}
        with_a_row = self.covered | {urn for urn in self.points if keys[urn] in read_by_others}
        rows = [
            {**_identity(self.scope, urn), "due_at": tx.now, "run_id": self.run_ids.get(urn)}
            for urn in sorted(with_a_row, key=keys.__getitem__)
        ]
        tx.run(_INSERT_OR_MAKE_DUE, *rows)
        make_due(tx, {*keys.values(), *(link.entity for link in links)} - {keys[urn] for urn in with_a_row})

        news = {keys[urn]: points for urn, points in self.points.items()}
        relinked = {keys[urn] for urn in self.relinked}
        for key in relinked | {link.entity for link in links if link.other in relinked}:
            news[key] = {**news.get(key, {}), RELINKED: {"at": tx.now}}
        if news:
            _log(tx, news)


def _log(tx: Transaction, news: Mapping[int, Mapping[str, Point]]) -> None:
    """Connectors report newest first, so a later event must not replace what an earlier one logged."""
    rows = []
    for key, stored in tx.execute(_LOGGED, {"keys": list(news)}).all():
        merged = latest_of_each(orjson.loads(stored or b"{}"), news[key])
        rows.append({"of": key, "logged_point": orjson.dumps(merged)})
    tx.run(_SAVE, *rows)


def logged_points(tx: Transaction, scope: str, urns: Collection[str]) -> dict[str, dict[str, Point]]:
    by_key = {key_of(scope, urn): urn for urn in urns}
    rows = tx.execute(_LOGGED.where(_entity.logged_point.is_not(None)), {"keys": list(by_key)})
    return {by_key[key]: orjson.loads(stored) for key, stored in rows}


def make_due(tx: Transaction, keys: Collection[int]) -> None:
    if keys:
        tx.run(_UPDATE_SOME, {"keys": keys, "due_at": tx.now, "is_claimed": False})


def touch(tx: Transaction, keys: Collection[int]) -> None:
    """A person has changed their findings: they are due, and a judgement that is under way is stale."""
    tx.run(_UPDATE_SOME, {"keys": keys, "due_at": tx.now, "version": _new_version()})


def _new_version() -> int:
    """Not a count, which would start again when a row is deleted and made anew."""
    return random.getrandbits(62)


_BY_KEY = select(entities).where(among(_entity.key, name="keys"))
_LOCKED = _BY_KEY.order_by(_entity.key).with_for_update()
_IS_SCHEDULED = (_entity.scope == bindparam("of")) & _entity.due_at.is_not(None)
_NEXT_DUE = select(func.min(_entity.due_at)).where(_IS_SCHEDULED)
_ANY_CLAIMED = select(_entity.key).where(_entity.scope == bindparam("of"), text("is_claimed")).limit(1)
_CLAIMABLE = (
    select(_entity.key)
    .where(_IS_SCHEDULED, _entity.due_at <= NOW)
    .order_by(_entity.due_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)
_SAVE = update(entities).where(_entity.key == bindparam("of"))


def _read(tx: Transaction, query: Executable, keys: Collection[int]) -> dict[int, StoredEntity]:
    found = {}
    for row in tx.execute(query, {"keys": keys}).all():
        groups = _groups_in(row)
        state = EntityState(
            row.verdicts,
            row.published,
            groups,
            row.reads,
            row.logged_point,
            row.due_at,
            row.run_id,
            row.basis,
        )
        found[row.key] = StoredEntity(row.key, row.urn.decode(), row.version, state, is_stored=True)
    return found


_groups_in = attrgetter(*GROUPED_BY)


def load(tx: Transaction, scope: str, urns: Sequence[str]) -> list[StoredEntity]:
    wanted = {key_of(scope, urn): urn for urn in urns}
    stored = _read(tx, _BY_KEY, wanted)
    return [stored.get(key) or StoredEntity(key, urn) for key, urn in wanted.items()]


def next_due(tx: Transaction, scope: str) -> float | None:
    return tx.execute(_NEXT_DUE, {"of": scope}).scalar()


def any_to_judge(tx: Transaction, scope: str) -> bool:
    """Whether any is due, or being judged."""
    due_at = next_due(tx, scope)
    return (due_at is not None and due_at <= tx.now) or bool(tx.column(_ANY_CLAIMED, {"of": scope}))


def claim_due(tx: Transaction, scope: str, most: int, lease: float) -> list[StoredEntity]:
    """They come due again when the lease ends, unless they have been judged by then."""
    keys = tx.column(_CLAIMABLE, {"of": scope, "now": tx.now, "most": most})
    tx.run(_UPDATE_SOME, {"keys": keys, "due_at": tx.now + lease, "is_claimed": True})
    return list(_read(tx, _BY_KEY, keys).values())


def urns_after(tx: Transaction, scope: str, key: int | None, most: int) -> dict[int, str]:
    query = select(_entity.key, _entity.urn).where(_entity.scope == scope)
    if key is not None:
        query = query.where(_entity.key > key)
    return {row.key: row.urn.decode() for row in tx.execute(query.order_by(_entity.key).limit(most))}


def lock(tx: Transaction, scope: str, seen: Sequence[StoredEntity]) -> dict[int, StoredEntity]:
    """Their rows as they are now. One that has none gets an empty one, so that there is something to lock."""
    tx.insert_new(entities, [_identity(scope, each.urn) for each in sorted(seen)])
    return _read(tx, _LOCKED, [each.key for each in seen])


def save(tx: Transaction, states: Mapping[StoredEntity, EntityState | None]) -> None:
    """From the rows that `lock` gave to their new states. None deletes."""
    rows = []
    gone = []
    new_reads = {}
    for old, new in states.items():
        if new is None:
            gone.append(old.key)
        else:
            rows.append(_row(old.key, new))
        reads = new.reads if new else "[]"
        if reads != old.state.reads:
            new_reads[old.key] = orjson.loads(reads)
    tx.run(_SAVE, *rows)
    if gone:
        tx.execute(delete(entities).where(among(_entity.key, gone)))
    if new_reads:
        tx.execute(delete(dependencies).where(among(dependencies.c.entity, new_reads)))
        links = [{"other": other, "entity": key} for key, others in new_reads.items() for other in others]
        tx.insert_new(dependencies, links)


def _row(key: int, state: EntityState) -> dict[str, Any]:
    return {
        "of": key,
        "version": _new_version(),
        "is_claimed": False,
        "verdicts": state.verdicts,
        "published": state.published,
        "reads": state.reads,
        "logged_point": state.logged_point,
        "due_at": state.due_at,
        "run_id": state.run_id,
        "basis": state.basis,
        **dict(zip(GROUPED_BY, state.groups, strict=True)),
    }
