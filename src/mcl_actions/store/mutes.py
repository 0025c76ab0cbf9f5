"""Mutes: for a time, a pipeline or an entity fires nothing, and its findings' steps are put off."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sqlalchemy import delete, insert, select, update

from mcl_actions.datahub.urn import Urn
from mcl_actions.durations import format_duration
from mcl_actions.store import audit, ids
from mcl_actions.store.sql import NOW, Transaction, one_of
from mcl_actions.store.states import EffectState, ExecutionState
from mcl_actions.store.tables import effects, executions, findings, mutes
from mcl_actions.store.work import ClaimedEffect

_LOCK = ids.number_of("mutes")
_ACTIVE = select(mutes).where(mutes.c.until > NOW).order_by(mutes.c.id)


class Mute(NamedTuple):
    id: int
    pipeline: str | None
    entity: str | None
    until: float
    reason: str

    @property
    def why(self) -> str:
        return f"muted: {self.reason}" if self.reason else "muted"

    def covers_pipeline(self, name: str) -> bool:
        return _matches(self.pipeline, name)

    def covers_entity(self, urn: str) -> bool:
        """`entity` is a glob of the URN or of the name."""
        return _matches(self.entity, urn) or _matches(self.entity, Urn.lenient(urn).name)


def _matches(glob: str | None, text: str) -> bool:
    return glob is None or fnmatchcase(text.lower(), glob.lower().replace("[", "[[]"))


def mute_on(active: Sequence[Mute], pipeline: str, urn: str) -> Mute | None:
    """Of those that cover it, the one that ends last."""
    covering = [mute for mute in active if mute.covers_pipeline(pipeline) and mute.covers_entity(urn)]
    return max(covering, key=lambda mute: mute.until, default=None)


def mute_of(active: Sequence[Mute], effect: ClaimedEffect) -> Mute | None:
    """A digest's members were not muted when they joined it, so only its writes obey a mute."""
    if effect.ignores_mutes or not (effect.entity or effect.is_write):
        return None
    return mute_on(active, effect.pipeline, effect.entity)


def active(tx: Transaction, *, locking: bool = False) -> list[Mute]:
    """With `locking`, none is added or lifted until the transaction ends."""
    if locking:
        tx.lock([_LOCK])
    return [Mute(*row) for row in tx.run(_ACTIVE, {"now": tx.now})]


def add(
    tx: Transaction, *, pipeline: str | None, entity: str | None, seconds: float, reason: str = "", who: str
) -> Mute:
    """Muting the same again lengthens the mute that is there."""
    alike = (each for each in active(tx, locking=True) if (each.pipeline, each.entity) == (pipeline, entity))
    same = next(alike, None)
    until = tx.now + seconds
    statement: Any
    if same:
        statement = update(mutes).where(mutes.c.id == same.id)
        statement = statement.values(until=max(same.until, until), reason=reason or same.reason)
    else:
        statement = insert(mutes).values(pipeline=pipeline, entity=entity, until=until, reason=reason)
    added = Mute(*tx.execute(statement.returning(mutes)).one())
    note = f"{pipeline or 'every pipeline'} on {entity or 'every entity'}, for {format_duration(seconds)}"
    _log(tx, who, "mute", added, f"{note}: {reason}" if reason else note)
    return added


def lift(tx: Transaction, mute_id: int, who: str) -> bool:
    tx.lock([_LOCK])
    row = tx.execute(delete(mutes).where(mutes.c.id == mute_id).returning(mutes)).first()
    if row is None:
        return False
    lifted = Mute(*row)
    wake_put_off(tx)
    timers = update(findings).where(findings.c.review_at > tx.now, findings.c.review_at <= lifted.until)
    tx.execute(timers.values(review_at=tx.now))
    _log(tx, who, "unmute", lifted)
    return True


def _log(tx: Transaction, who: str, operation: str, mute: Mute, note: str = "") -> None:
    act = audit.Act(f"mute #{mute.id}", note, mute.entity or "", mute.pipeline or "")
    audit.record_each(tx, who, operation, [act])


def wake_put_off(tx: Transaction) -> None:
    """All work that may be waiting for a mute's end. What waits for anything else goes back to waiting."""
    is_parked = one_of(executions.c.state, [ExecutionState.PARKED]) & executions.c.finding.is_not(None)
    is_postponed = one_of(effects.c.state, [EffectState.POSTPONED])
    for table, is_put_off in ((executions, is_parked), (effects, is_postponed)):
        tx.execute(update(table).where(is_put_off, table.c.due_at > tx.now).values(due_at=tx.now))
