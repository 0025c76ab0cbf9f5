"""What is done to stored work from outside: by a person, by an edit to the pipelines, or by a run's end."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import case, delete, exists, func, select, update

from mcl_actions.batching import chunks
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import admission, approvals, audit, digests, ids, limits
from mcl_actions.store.queues import scheduled_in
from mcl_actions.store.sql import Transaction, among, one_of, unindexed
from mcl_actions.store.states import UNFINISHED, Status
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import digest_members, effects, executions, paces
from mcl_actions.store.transitions import TAIL, find_and_lock, move, move_effects, move_executions, sources_of
from mcl_actions.store.work import Identity

INGESTION_PATIENCE = 300.0
"""How long an execution waits for DataHub to store what its event refers to."""

_e, _m, _x, _other = effects.c, digest_members.c, executions.c, effects.alias("other").c
_NO_FAILURES: dict[str, Any] = {"attempts": 0, "strikes": 0, "failing_since": None, "reason": None}
_MAY_START_AGAIN = (
    one_of(_x.state, [X.FAILED, X.DISCARDED, X.SKIPPED]),
    ~_x.erased,
    ~_x.scope.startswith(ids.DRY_RUN),
    ~exists().where(_m.member == _x.seq),  # A member comes back with its digest.
)


def _in_its_step(*conditions: Any) -> Any:
    """Whether any effect of an effect's step meets the conditions."""
    same_step = (_other.execution == _e.execution, _other.step == _e.step)
    return exists().where(*same_step, *conditions).correlate(effects)


def retry(tx: Transaction, seqs: Collection[int], who: str, current: Sequence[Pipeline] = ()) -> int:
    """An execution that is `retrying` is tried at once. A finished one joins the tail of its lane.

    It keeps the revision that matched, unless it is finished and its pipeline is among `current`.
    """
    misfits = {seq for pipeline in current for seq in _take_up_revision(tx, seqs, pipeline)}
    chosen = among(_x.seq, set(seqs) - misfits)
    retried = [each.id for each in (*_hurry(tx, chosen), *_start_again(tx, chosen))]
    return audit.record(tx, who, "retry", retried, "with the current version" if current else "")


def _take_up_revision(tx: Transaction, seqs: Collection[int], pipeline: Pipeline) -> set[int]:
    """A step that has done something stands, and the others are planned again.

    Gives the executions for which that cannot work, because such a step's place now has another action.
    """
    outdated = among(_x.seq, seqs), unindexed(_x.pipeline) == pipeline.name, _x.revision != pipeline.revision
    chosen = {each.seq for each in find_and_lock(tx, *outdated, _x.finding_run.is_(None), *_MAY_START_AGAIN)}
    own, stands = (among(_e.execution, chosen), _e.step >= 0), _in_its_step(_other.state == E.DONE)
    places = {(number, step.name) for number, step in enumerate(pipeline.steps)}
    standing = tx.execute(select(_e.execution, _e.step, _e.action).where(*own, stands))
    misfits = {seq for seq, *place in standing if tuple(place) not in places}
    admission.remember(tx, [pipeline])
    tx.execute(delete(effects).where(*own, ~among(_e.execution, misfits), ~stands))
    revised = update(executions).where(among(_x.seq, chosen - misfits))
    tx.execute(revised.values(revision=pipeline.revision, steps=len(pipeline.steps), next_step=0))
    return misfits


def _hurry(tx: Transaction, chosen: Any) -> list[Identity]:
    hurried = find_and_lock(tx, chosen, unindexed(_x.status) == Status.RETRYING)
    seqs = [each.seq for each in hurried]
    tx.execute(update(executions).where(among(_x.seq, seqs), _x.state == X.REPLANNING).values(due_at=tx.now))
    failing = update(effects).where(among(_e.execution, seqs), one_of(_e.state, [E.RETRYING, E.THROTTLED]))
    destinations = set(map(ids.destination_in, tx.column(failing.values(due_at=tx.now).returning(_e.queue))))
    tx.execute(delete(paces).where(among(paces.c.key, map(limits.pace_key, destinations))))
    return hurried


def _start_again(tx: Transaction, chosen: Any) -> list[Identity]:
    again = find_and_lock(tx, chosen, *_MAY_START_AGAIN)
    seqs = [each.seq for each in again]
    members = among(_x.seq, select(_m.member).where(among(_m.digest, seqs)))
    move_executions(tx, X.GATHERED, members, _x.finished_at.is_not(None), reason=digests.GATHERED)
    approvals.ask_again(tx, seqs)
    _rewind(tx, seqs)
    for digest in (it for it in again if it.is_digest):  # In its old lane it would wait for the next digest.
        tx.execute(update(executions).where(_x.seq == digest.seq).values(lane=ids.number_of(digest.id)))
    at_the_tail = {"position": TAIL, "not_before": tx.now, **_NO_FAILURES}
    return move_executions(tx, X.QUEUED, among(_x.seq, seqs), **at_the_tail)


def _rewind(tx: Transaction, seqs: Collection[int]) -> None:
    """What failed is sent again as it was planned. A step that had nothing to send is planned again."""
    chosen, own = among(_x.seq, seqs), among(_e.execution, seqs)
    tx.execute(move(E.BLOCKED, E.FAILED, E.DISCARDED).where(own, _e.size > 0).values(_NO_FAILURES))
    is_kept = (_other.size > 0) & one_of(_other.state, [E.BLOCKED, E.DONE])
    stands = exists().where(_other.execution == _x.seq, is_kept)
    afresh = tx.column(update(executions).where(chosen, ~stands).values(next_step=-1).returning(_x.seq))
    tx.execute(delete(effects).where(among(_e.execution, afresh), _e.step >= 0))
    is_empty = ~_in_its_step(_other.size > 0)
    first = select(func.min(_e.step)).where(_e.execution == _x.seq, is_empty).scalar_subquery()
    tx.execute(update(executions).where(chosen).values(next_step=func.coalesce(first, _x.next_step)))
    tx.execute(delete(effects).where(own, is_empty))


def release(tx: Transaction, seqs: Collection[int], who: str) -> int:
    """What each was held for no longer applies to it: its pipeline's absence, or else the limit."""
    is_held, is_absent = _x.state == X.HELD, _x.state == X.SUSPENDED
    waived: dict[str, Any] = {"ignores_limit": _x.ignores_limit | is_held}
    waived["ignores_absence"] = _x.ignores_absence | is_absent
    released = move_executions(tx, X.QUEUED, among(_x.seq, seqs), is_held | is_absent, **waived)
    return audit.record(tx, who, "release", [each.id for each in released])


def discard(tx: Transaction, seqs: Collection[int], who: str) -> int:
    return audit.record(tx, who, "discard", [each.id for each in discard_for(tx, seqs, "discarded by hand")])


def discard_for(tx: Transaction, seqs: Collection[int], reason: str) -> list[Identity]:
    discarded = move_executions(tx, X.DISCARDED, among(_x.seq, seqs), reason=reason)
    seqs = [each.seq for each in discarded]
    # An attempt in flight keeps its lease, so that history still learns how it went.
    move_effects(tx, E.DISCARDED, among(_e.execution, seqs), lease=_e.lease)
    is_unwritten = exists().where(_x.seq == _m.digest, _x.next_step < 0)
    tx.execute(delete(digest_members).where(among(_m.member, seqs), is_unwritten))
    return discarded


OPERATIONS: dict[str, tuple[Callable[..., int], tuple[Status, ...]]] = {
    "retry": (retry, (Status.FAILED, Status.DISCARDED, Status.SKIPPED, Status.RETRYING)),
    "release": (release, (Status.HELD,)),
    "discard": (discard, (*UNFINISHED, Status.FAILED)),
}
"""By name, with the statuses that each applies to."""


def _unfinished_in(scope: str, *states: Any) -> Any:
    return _x.status.in_(UNFINISHED) & (_x.scope == scope) & (one_of(_x.state, states) if states else True)


def _in_chunks(tx: Transaction, condition: Any) -> Iterator[list[int]]:
    return chunks(tx.column(select(_x.seq).where(condition).order_by(_x.seq)))


def _move_all(tx: Transaction, to: X, condition: Any, **values: Any) -> int:
    chosen = (among(_x.seq, seqs) for seqs in _in_chunks(tx, condition))
    return sum(len(move_executions(tx, to, some, condition, **values)) for some in chosen)


def put_in_line(tx: Transaction, scope: str, *states: X) -> None:
    """For a worker that takes over a scope: all in these states goes back, in order, ahead of later work."""
    if tx.column(select(_x.seq).where(_unfinished_in(scope, *states)).limit(1)):
        _move_all(tx, X.QUEUED, _unfinished_in(scope, X.READY, *states))


def adopt(tx: Transaction, pipelines: Collection[str]) -> None:
    """A backfill or a file's run may end with executions parked. The live worker takes each once due."""
    of_a_run = _x.queue.between(ids.BACKFILL, f"{ids.BACKFILL}~") | _x.queue.between(*ids.queues_of(ids.FILE))
    due = one_of(_x.state, [X.PARKED]) & of_a_run & (_x.due_at <= tx.now) & _x.pipeline.in_(pipelines)
    queue = ids.queue_name(ids.LIVE, ids.LOOKUPS, "") + _x.pipeline
    _move_all(tx, X.QUEUED, due, scope=ids.LIVE, queue=queue, not_before=tx.now)


def abandon(tx: Transaction, scope: str) -> None:
    """Discard what a dry run leaves unfinished, since nothing will ever serve its scope again."""
    for seqs in _in_chunks(tx, _unfinished_in(scope)):
        discard_for(tx, seqs, "the dry run ended first")


def flush(tx: Transaction, scope: str) -> bool:
    """End the waits; then, once no event is left to join them, the digests and the rests between summaries.

    True if anything came due.
    """
    unjudged, has_event = _unfinished_in(scope) & (_x.next_step < 0), _x.event.is_not(None)
    if bring_forward(tx, unjudged, has_event):
        return True
    if tx.column(select(_x.seq).where(unjudged, has_event, _x.due_at.is_not(None)).limit(1)):
        return False
    if bring_forward(tx, unjudged):
        return True
    rests = tx.execute(delete(paces).where(paces.c.owner == limits.REST, paces.c.until > tx.now)).rowcount
    resting = update(effects).where(scheduled_in(_e, scope, E.READY), _e.due_at > tx.now)
    return rests > 0 and tx.execute(resting.values(due_at=tx.now)).rowcount > 0


def bring_forward(tx: Transaction, *chosen: Any) -> bool:
    waiting = (one_of(_x.state, [X.QUEUED, X.READY]), (_x.not_before > tx.now) | (_x.due_at > tx.now))
    times = {"not_before": tx.now - INGESTION_PATIENCE, "due_at": case((_x.due_at.is_not(None), tx.now))}
    return tx.execute(update(executions).where(*chosen, *waiting).values(times)).rowcount > 0


def _at_odds(scope: str, pipelines: Sequence[Pipeline]) -> tuple[Any, Any]:
    """The suspended work of pipelines that run, and the active work of those that do not."""
    live, dry = ([each.name for each in pipelines if each.mode == mode] for mode in ("live", "dry_run"))
    runs = _x.pipeline.in_(live) | (_x.dry_run & _x.pipeline.in_(dry))
    returned = (_x.status == Status.HELD) & (_x.scope == scope) & (_x.state == X.SUSPENDED) & runs
    return returned, _unfinished_in(scope, *sources_of(X.SUSPENDED)) & ~runs & ~_x.ignores_absence


def enforce_pipelines(tx: Transaction, scope: str, pipelines: Sequence[Pipeline]) -> int:
    """Let the work of these pipelines go on, and suspend any other's. Says how much it suspended."""
    returned, absent = _at_odds(scope, pipelines)
    _move_all(tx, X.QUEUED, returned)
    why = "its pipeline was deleted, disabled or put in dry run"
    return _move_all(tx, X.SUSPENDED, absent, reason=why, failing_since=None)


def are_enforced(tx: Transaction, scope: str, pipelines: Sequence[Pipeline]) -> bool:
    return not any(tx.column(select(_x.seq).where(each).limit(1)) for each in _at_odds(scope, pipelines))
