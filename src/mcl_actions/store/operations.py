"""Retrying, releasing and discarding stored work: by a person, or because its finding has moved on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import delete, exists, func, select, update

from mcl_actions.store import admission, asking, audit, digests, follow_ups, ids, pauses
from mcl_actions.store.lanes import TAIL, advance_channels, move
from mcl_actions.store.sql import Transaction, among, one_of, unindexed
from mcl_actions.store.states import (
    UNFINISHED,
    WAITING_TO_BE_SENT,
    EffectState,
    ExecutionKind,
    ExecutionState,
    Purpose,
    Status,
)
from mcl_actions.store.tables import digest_members, effects, executions
from mcl_actions.store.transitions import find_and_lock, move_effects, move_executions
from mcl_actions.store.work import ExecutionRef

_execution = executions.c
_effect = effects.c
_member = digest_members.c
_other_effect = effects.alias("other").c
_newer = executions.alias("newer").c

_NO_FAILURES: dict[str, Any] = {"attempts": 0, "strikes": 0, "failing_since": None, "reason": None}
_DOES_A_STEP = _effect.purpose == Purpose.STEP.value
_IS_SUPERSEDED = exists().where(
    _newer.finding == _execution.finding,
    _newer.step_key == _execution.step_key,
    (_newer.seq > _execution.seq) | _newer.finished_at.is_(None),
)
_MAY_START_AGAIN = (
    one_of(_execution.state, [ExecutionState.FAILED, ExecutionState.DISCARDED, ExecutionState.SKIPPED]),
    ~_execution.erased,
    ~_execution.scope.startswith(ids.DRY_RUN),
    ~exists().where(_member.member == _execution.seq),  # A member comes back with its digest.
    ~_IS_SUPERSEDED,
)


class Revision(NamedTuple):
    """A pipeline as it is now."""

    pipeline: str
    id: str
    definition: str
    actions: Sequence[str]
    """The name of each step's action."""


def _step_has(*conditions: Any) -> Any:
    """Whether any effect of an effect's step meets the conditions."""
    return (
        exists()
        .where(_other_effect.execution == _effect.execution, _other_effect.step == _effect.step)
        .where(_other_effect.purpose == Purpose.STEP.value, *conditions)
        .correlate(effects)
    )


def retry(tx: Transaction, seqs: Collection[int], who: str, current: Sequence[Revision] = ()) -> int:
    """An execution that is `retrying` is tried at once. A finished one joins the tail of its lane.

    It keeps the revision that matched, unless it is finished and its pipeline is among `current`.
    """
    audit.settle(tx, seqs)
    misfits = {seq for revision in current for seq in _take_up(tx, seqs, revision)}
    chosen = among(_execution.seq, set(seqs) - misfits)
    retried = [each.id for each in (*_hurry(tx, chosen), *_start_again(tx, chosen))]
    overtaken = select(_execution.seq).where(
        chosen, _execution.state == ExecutionState.FAILED, _IS_SUPERSEDED
    )
    retried += [each.id for each in discard_for(tx, tx.column(overtaken), "the step has run again since")]
    return audit.record(tx, who, "retry", retried, "with the current version" if current else "")


_IS_OF_AN_EVENT = one_of(_execution.kind, [ExecutionKind.EVENT, ExecutionKind.DIGEST])


def revisions_to_retry(tx: Transaction, seqs: Collection[int]) -> Sequence[str]:
    return tx.column(
        select(_execution.revision).where(among(_execution.seq, seqs), _IS_OF_AN_EVENT).distinct()
    )


def revise(tx: Transaction, seqs: Collection[int], old: str, new: str, definition: str) -> None:
    """Before a retry: give those of one revision another, which has the same steps."""
    admission.remember(tx, {new: definition})
    _plan_again(tx, _revisable(tx, seqs, _execution.revision == old), revision=new)


def _take_up(tx: Transaction, seqs: Collection[int], revision: Revision) -> set[int]:
    """Gives the executions that cannot, because a step that has done something is no longer in its place."""
    is_outdated = (unindexed(_execution.pipeline) == revision.pipeline) & (_execution.revision != revision.id)
    chosen = _revisable(tx, seqs, is_outdated)
    done = select(_effect.execution, _effect.step, _effect.action)
    done = done.where(among(_effect.execution, chosen), _DOES_A_STEP, _effect.state == EffectState.DONE)
    places = set(enumerate(revision.actions))
    misfits = {row.execution for row in tx.execute(done) if (row.step, row.action) not in places}
    admission.remember(tx, {revision.id: revision.definition})
    _plan_again(tx, chosen - misfits, revision=revision.id, steps=len(revision.actions))
    return misfits


def _revisable(tx: Transaction, seqs: Collection[int], condition: Any) -> set[int]:
    found = find_and_lock(tx, among(_execution.seq, seqs), condition, _IS_OF_AN_EVENT, *_MAY_START_AGAIN)
    return {each.seq for each in found}


def _plan_again(tx: Transaction, seqs: Collection[int], **values: Any) -> None:
    """What was done stands. The rest of a partly done step is discarded, which has it planned again."""
    own = among(_effect.execution, seqs) & _DOES_A_STEP
    tx.execute(delete(effects).where(own, ~_step_has(_other_effect.state == EffectState.DONE)))
    tx.execute(move(EffectState.DISCARDED, EffectState.FAILED).where(own))
    tx.execute(update(effects).where(own, _effect.state == EffectState.DISCARDED).values(payload=b"", size=0))
    tx.execute(
        update(executions).where(among(_execution.seq, seqs)).values(is_confirmed=True, next_step=0, **values)
    )


def _hurry(tx: Transaction, chosen: Any) -> list[ExecutionRef]:
    hurried = find_and_lock(tx, chosen, unindexed(_execution.status) == Status.RETRYING)
    seqs = [each.seq for each in hurried]
    replanning = among(_execution.seq, seqs) & (_execution.state == ExecutionState.REPLANNING)
    tx.execute(update(executions).where(replanning).values(due_at=tx.now))
    failing = among(_effect.execution, seqs) & one_of(
        _effect.state, [EffectState.RETRYING, EffectState.THROTTLED]
    )
    queues = tx.column(update(effects).where(failing).values(due_at=tx.now).returning(_effect.queue))
    pauses.end(tx, {pauses.key_of(ids.destination_in(queue)) for queue in queues})
    return hurried


def _start_again(tx: Transaction, chosen: Any) -> list[ExecutionRef]:
    found = find_and_lock(tx, chosen, *_MAY_START_AGAIN)
    # Waking locks the findings, so that none starts the same step meanwhile.
    follow_ups.wake(tx, {each.finding for each in found if each.finding})
    again = find_and_lock(tx, among(_execution.seq, [each.seq for each in found]), ~_IS_SUPERSEDED)
    seqs = [each.seq for each in again]

    members = among(_execution.seq, select(_member.member).where(among(_member.digest, seqs)))
    have_ended = _execution.finished_at.is_not(None)
    move_executions(tx, ExecutionState.GATHERED, members, have_ended, reason=digests.GATHERED)
    asking.ask_again(tx, seqs)
    _rewind(tx, seqs)
    for each in again:
        if each.kind == ExecutionKind.DIGEST:  # In its old lane it would wait for the next digest.
            tx.execute(
                update(executions).where(_execution.seq == each.seq).values(lane=ids.number_of(each.id))
            )
    afresh = {"position": TAIL, "not_before": tx.now, "is_withdrawn": False, **_NO_FAILURES}
    return move_executions(tx, ExecutionState.QUEUED, among(_execution.seq, seqs), **afresh)


def _rewind(tx: Transaction, seqs: Collection[int]) -> None:
    """What failed is sent again as it was planned. A step that had nothing to send is planned again."""
    chosen = update(executions).where(among(_execution.seq, seqs))
    own_effects = among(_effect.execution, seqs) & _DOES_A_STEP
    unsent = move(EffectState.BLOCKED, EffectState.FAILED, EffectState.STOPPED, EffectState.DISCARDED)
    tx.execute(unsent.where(own_effects, _effect.size > 0).values(_NO_FAILURES))

    has_kept_any = exists().where(
        _other_effect.execution == _execution.seq,
        _other_effect.size > 0,
        one_of(_other_effect.state, [EffectState.BLOCKED, EffectState.DONE]),
    )
    restarted = tx.column(
        chosen.where(~has_kept_any).values(is_confirmed=False, next_step=0).returning(_execution.seq)
    )
    tx.execute(delete(effects).where(among(_effect.execution, restarted), _DOES_A_STEP))

    is_empty = ~_step_has(_other_effect.size > 0)
    first_empty = select(func.min(_effect.step)).where(
        _effect.execution == _execution.seq, _DOES_A_STEP, is_empty
    )
    tx.execute(chosen.values(next_step=func.coalesce(first_empty.scalar_subquery(), _execution.next_step)))
    tx.execute(delete(effects).where(own_effects, is_empty))
    # Planning asks whether the finding still calls for it.
    tx.execute(chosen.where(_execution.finding.is_not(None)).values(is_confirmed=False, next_step=0))


def release(tx: Transaction, seqs: Collection[int], who: str) -> int:
    """What each was held for no longer applies to it: its pipeline's absence, or else the limit."""
    is_held = _execution.state == ExecutionState.HELD
    is_suspended = _execution.state == ExecutionState.SUSPENDED
    released = move_executions(
        tx,
        ExecutionState.QUEUED,
        among(_execution.seq, seqs),
        is_held | is_suspended,
        ignores_limit=_execution.ignores_limit | is_held,
        ignores_absence=_execution.ignores_absence | is_suspended,
    )
    return audit.record(tx, who, "release", [each.id for each in released])


def discard(tx: Transaction, seqs: Collection[int], who: str) -> int:
    discarded = discard_for(tx, seqs, "discarded by hand")
    return audit.record(tx, who, "discard", [each.id for each in discarded])


def discard_for(tx: Transaction, seqs: Collection[int], reason: str) -> list[ExecutionRef]:
    discarded = move_executions(tx, ExecutionState.DISCARDED, among(_execution.seq, seqs), reason=reason)
    seqs = [each.seq for each in discarded]
    # An attempt in flight keeps its lease, so that history still learns how it went.
    move_effects(tx, move(EffectState.DISCARDED).values(lease=_effect.lease), among(_effect.execution, seqs))
    is_unwritten = exists().where(_execution.seq == _member.digest, ~_execution.is_confirmed)
    tx.execute(delete(digest_members).where(among(_member.member, seqs), is_unwritten))
    return discarded


def withdraw(tx: Transaction, reasons: Mapping[int, str]) -> None:
    """Give up follow-ups that are no longer called for. One with a request in flight ends when that does."""
    if not reasons:
        return
    unfinished = find_and_lock(tx, among(_execution.seq, reasons), _execution.finished_at.is_(None))
    seqs = [each.seq for each in unfinished]
    tx.execute(update(executions).where(among(_execution.seq, seqs)).values(is_withdrawn=True))
    # Effects go first, so that no worker can claim one between our look at them and the end.
    unsent = move(EffectState.DISCARDED, EffectState.BLOCKED, *WAITING_TO_BE_SENT)
    channels = tx.column(unsent.where(among(_effect.execution, seqs)).returning(_effect.channel_lane))
    running = select(_effect.execution).where(among(_effect.execution, seqs), _DOES_A_STEP)
    in_flight = set(tx.column(running.where(_effect.state == EffectState.RUNNING)))

    by_reason = defaultdict(list)
    for seq in seqs:
        if seq not in in_flight:
            by_reason[reasons[seq]].append(seq)
    for reason, alike in by_reason.items():
        discard_for(tx, alike, reason)
    advance_channels(tx, {channel for channel in channels if channel is not None})


class Operation(NamedTuple):
    apply: Callable[..., int]
    statuses: tuple[Status, ...]
    """Those that it applies to."""


OPERATIONS = {
    "retry": Operation(retry, (Status.FAILED, Status.DISCARDED, Status.SKIPPED, Status.RETRYING)),
    "release": Operation(release, (Status.HELD,)),
    "discard": Operation(discard, (*UNFINISHED, Status.FAILED)),
}
