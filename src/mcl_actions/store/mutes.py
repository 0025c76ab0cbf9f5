"""Mutes: for a time, a pipeline or an entity fires nothing."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from mcl_actions.datahub.urn import Urn
from mcl_actions.durations import format_duration
from mcl_actions.store import audit, ids
from mcl_actions.store.sql import Transaction
from mcl_actions.store.tables import mutes


class Mute(NamedTuple):
    id: int
    pipeline: str | None
    entity: str | None
    until: float
    reason: str

    def covers_pipeline(self, name: str) -> bool:
        return _matches(self.pipeline, name)

    def covers_entity(self, urn: str) -> bool:
        """`entity` is a glob of the URN or of the name."""
        return _matches(self.entity, urn) or _matches(self.entity, Urn.lenient(urn).name)


def why_muted(active: Sequence[Mute], pipeline: str, urn: str) -> str | None:
    for mute in active:
        if mute.covers_pipeline(pipeline) and mute.covers_entity(urn):
            return f"muted: {mute.reason}" if mute.reason else "muted"
    return None


def _matches(glob: str | None, text: str) -> bool:
    return glob is None or fnmatchcase(text.lower(), glob.lower().replace("[", "[[]"))


_ACTIVE = select(mutes).where(mutes.c.until > bindparam("now")).order_by(mutes.c.id)


def active(tx: Transaction) -> list[Mute]:
    return [Mute(*row) for row in tx.run(_ACTIVE, {"now": tx.now})]


def add(
    tx: Transaction, *, pipeline: str | None, entity: str | None, seconds: float, reason: str = "", who: str
) -> Mute:
    """Muting the same again lengthens the mute that is there."""
    tx.lock([ids.number_of("mutes")])
    values = {"pipeline": pipeline, "entity": entity, "until": tx.now + seconds, "reason": reason}
    statement: Any = insert(mutes)
    for same in (each for each in active(tx) if (each.pipeline, each.entity) == (pipeline, entity)):
        statement = update(mutes).where(mutes.c.id == same.id)
        values |= {"until": max(same.until, tx.now + seconds), "reason": reason or same.reason}
    added = Mute(*tx.execute(statement.values(values).returning(mutes)).one())
    note = f"{pipeline or 'every pipeline'} on {entity or 'every entity'}, for {format_duration(seconds)}"
    audit.record(tx, who, "mute", [f"mute #{added.id}"], f"{note}: {reason}" if reason else note)
    return added


def lift(tx: Transaction, mute_id: int, who: str) -> bool:
    lifted = tx.column(delete(mutes).where(mutes.c.id == mute_id).returning(mutes.c.id))
    return audit.record(tx, who, "unmute", [f"mute #{each}" for each in lifted]) > 0
