"""Makes every change of state, and all that follows from one.

A caller moves executions or effects and says which it touched. `Transitions` then starts the steps that
are next, ends the executions that are over, and gives each lane and channel its next head.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Update, bindparam, exists, select, update

from mcl_actions.store import follow_ups, ids, limits, progress
from mcl_actions.store.lanes import advance_channels, advance_lanes, line_up, move, sources_of
from mcl_actions.store.sql import OutcomeKey, Row, Transaction, among, one_of, select_fields
from mcl_actions.store.states import (
    CLOSED,
    LANE_HEAD,
    UNDER_WAY,
    WAITING_TO_BE_SENT,
    EffectState,
    ExecutionKind,
    ExecutionState,
    Purpose,
    State,
)
from mcl_actions.store.tables import digest_members, effects, executions
from mcl_actions.store.work import ExecutionRef, with_reply

_execution = executions.c
_effect = effects.c

_REFS = select_fields(ExecutionRef, executions)
_MOVE = {
    to: move(to)
    .where(among(_execution.seq, name="seqs"))
    .values(reason=bindparam("why"), due_at=bindparam("due"))
    for to in ExecutionState
}
_UNBLOCK = (
    line_up(EffectState.BLOCKED)
    .where(among(_effect.execution, name="seqs"), _effect.step == bindparam("of"))
    .returning(_effect.channel_lane)
)
_BLOCK = (
    move(EffectState.BLOCKED, *WAITING_TO_BE_SENT)
    .where(among(_effect.execution, name="seqs"), _effect.purpose == Purpose.STEP.value)
    .values(failing_since=None)  # Time spent stopped does not count towards giving up.
    .returning(_effect.channel_lane)
)
_STOP = (
    move(EffectState.STOPPED)
    .where(_effect.execution == bindparam("of"), _effect.step == bindparam("stopped"))
    .values(reason=bindparam("why"), replies=bindparam("log"))
)
_LETS_LATER_STEPS_PASS = (ExecutionState.HELD, ExecutionState.RETRYING, ExecutionState.DRAINING_RETRYING)


class _Move(NamedTuple):
    to: ExecutionState
    why: str | None
    due_at: float | None


class Transitions:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.touched: set[int] = set()
        """The executions whose effects, or whose right to send them, have changed."""
        self.succeeded: set[int] = set()
        """The executions of which effects have ended well, and nothing else has changed."""
        self.lanes: set[int] = set()
        """The lanes that may lack a head."""
        self.channels: set[int | None] = set()
        """Likewise, the lanes of channels."""
        self._moves: defaultdict[_Move, list[ExecutionRef]] = defaultdict(list)

    def move(
        self, execution: ExecutionRef, to: ExecutionState, why: str | None = None, due_at: float | None = None
    ) -> None:
        """The caller has seen, under the lane's lock, that the execution is in a state that allows it."""
        self._moves[_Move(to, why, None if to.is_finished else due_at)].append(execution)
        if to not in LANE_HEAD:
            self.lanes.add(execution.lane)

    def settle(self) -> None:
        while self._moves or self.touched or self.succeeded or self.lanes:
            self._make_moves()
            if self.touched or self.succeeded:
                self._follow_effects()
            elif self.lanes:
                self.touched = advance_lanes(self.tx, self.lanes)
                self.lanes = set()
        advance_channels(self.tx, {channel for channel in self.channels if channel is not None})

    def _follow_effects(self) -> None:
        """Give each touched execution the state that its effects call for, and start its next step."""
        tx = self.tx
        touched = progress.read(tx, self.touched, self.succeeded)
        self.touched = set()
        self.succeeded = set()
        starting: defaultdict[int, list[int]] = defaultdict(list)
        stopping = []
        for each in touched:
            to, why = each.next_state()
            # Messages alone need not wait for the lane: their channels keep them in order.
            skips_the_lane = each.state == ExecutionState.QUEUED and to is ExecutionState.DRAINING
            if each.state not in UNDER_WAY and not skips_the_lane:
                if each.has_unblocked_effects():
                    stopping.append(each.execution.seq)
                continue
            if to_stop := each.steps_to_stop():
                self._stop(each.execution.seq, to_stop)
                continue
            for step in each.steps_to_start():
                starting[step].append(each.execution.seq)
            if (to, why) != (each.state, each.reason):
                self.move(each.execution, to, why, tx.now if to is ExecutionState.READY else None)
        for step, seqs in starting.items():
            started = tx.run(_UNBLOCK, {"seqs": seqs, "of": step, "now": tx.now})
            self.channels.update(lane for (lane,) in started)
        if stopping:
            self.channels.update(tx.column(_BLOCK, {"seqs": stopping}))

    def _stop(self, seq: int, reasons: dict[int, str]) -> None:
        for step, why in reasons.items():
            log = with_reply(None, self.tx.now, EffectState.STOPPED, why)
            self.tx.run(_STOP, {"of": seq, "stopped": step, "why": why, "log": log})
        self.touched.add(seq)

    def _make_moves(self) -> None:
        tx = self.tx
        moves = self._moves
        self._moves = defaultdict(list)
        _tell_findings(tx, moves)
        rows: defaultdict[ExecutionState, list[Row]] = defaultdict(list)
        for each, moved in moves.items():
            seqs = [execution.seq for execution in moved]
            rows[each.to].append({"seqs": seqs, "why": each.why, "due": each.due_at, "now": tx.now})
        for to, its_rows in rows.items():
            tx.run(_MOVE[to], *its_rows)

        undelivered = []
        for each, moved in moves.items():
            if each.to.is_finished:
                ended = [*moved, *_end_members(tx, moved, each)]
                hour = int(tx.now // 3600)
                tx.outcomes.update(OutcomeKey(hour, it.scope, it.pipeline, each.to.value) for it in ended)
                undelivered += [it.id for it in ended if not _has_delivered(it, each.to)]
        limits.forget_repeats(tx, undelivered)


def _has_delivered(execution: ExecutionRef, state: ExecutionState) -> bool:
    """As far as `once_per` is concerned. A dry run skips all that it would have delivered."""
    return state is ExecutionState.DONE or (execution.dry_run and state is ExecutionState.SKIPPED)


def _tell_findings(tx: Transaction, moves: dict[_Move, list[ExecutionRef]]) -> None:
    """A finding is reconciled again when one of its steps ends, or stops holding up the others."""
    ended = {}
    findings: set[str] = set()
    for each, moved in moves.items():
        if each.to.is_finished or each.to in _LETS_LATER_STEPS_PASS:
            findings.update(execution.finding for execution in moved if execution.finding)
        if each.to.is_finished:
            ended.update({execution.seq: each.to for execution in moved if execution.finding})
    follow_ups.wake(tx, findings)
    if ended:
        follow_ups.record_endings(tx, ended)


def _end_members(tx: Transaction, ended: Sequence[ExecutionRef], how: _Move) -> list[ExecutionRef]:
    """Members end with the last of their digests. A failed digest keeps them waiting for its retry."""
    if how.to.status not in CLOSED:
        return []
    digests = [each for each in ended if each.kind == ExecutionKind.DIGEST]
    # Two digests that end at once would each see the other as open, and leave their shared members.
    tx.lock([ids.number_of("digests", each.scope, each.pipeline) for each in digests])
    members = []
    for digest in digests:
        params = {"of": digest.seq, "why": how.why or "part of a digest", "now": tx.now}
        members += [ExecutionRef(*row) for row in tx.execute(_ending_of_members(how.to), params)]
    return members


@cache
def _ending_of_members(to: State) -> Update:
    membership = digest_members.alias("others").c
    digest = executions.alias("digests").c
    has_an_open_digest = exists().where(
        membership.member == _execution.seq, digest.seq == membership.digest, ~one_of(digest.state, CLOSED)
    )
    members = select(digest_members.c.member).where(digest_members.c.digest == bindparam("of"))
    return (
        move(to, ExecutionState.GATHERED)
        .where(among(_execution.seq, members), ~has_an_open_digest)
        .values(reason=bindparam("why"))
        .returning(*_REFS.selected_columns)
    )


@contextmanager
def transitions(tx: Transaction, lanes: Collection[int] = ()) -> Iterator[Transitions]:
    """`lanes` are those of every execution that will be moved or touched, with any other lock needed."""
    tx.lock(lanes)
    moves = Transitions(tx)
    yield moves
    moves.settle()


def find_and_lock(tx: Transaction, *conditions: Any) -> list[ExecutionRef]:
    """The executions that meet the conditions, still, now that their lanes are locked."""
    query = _REFS.where(*conditions)
    rows = tx.execute(query).all()
    if rows and not tx.is_sqlite:
        tx.lock([row.lane for row in rows])
        rows = tx.execute(query.where(among(_execution.seq, [row.seq for row in rows]))).all()
    return [ExecutionRef(*row) for row in rows]


def move_executions(
    tx: Transaction, to: ExecutionState, *conditions: Any, reason: str | None = None, **values: Any
) -> list[ExecutionRef]:
    """Move those that meet the conditions and whose state allows it, setting `values`."""
    found = find_and_lock(tx, one_of(_execution.state, sources_of(to)), *conditions)
    if not found:
        return []
    seqs = [each.seq for each in found]
    _uncount_finished(tx, seqs)
    if values:
        tx.execute(update(executions).where(among(_execution.seq, seqs)).values(values))
    with transitions(tx) as moves:
        for each in found:
            moves.move(each, to, reason)
        with_effects = select(_effect.execution).where(among(_effect.execution, seqs)).distinct()
        moves.touched.update(tx.column(with_effects))
    return found


def _uncount_finished(tx: Transaction, seqs: Collection[int]) -> None:
    """One that moves on from an end is taken out of the hour in which it had ended."""
    query = select(_execution.finished_at, _execution.scope, _execution.pipeline, _execution.status)
    for row in tx.execute(query.where(among(_execution.seq, seqs), _execution.finished_at.is_not(None))):
        tx.outcomes[OutcomeKey(int(row.finished_at // 3600), row.scope, row.pipeline, row.status)] -= 1


def move_effects(tx: Transaction, statement: Update, *conditions: Any) -> None:
    """Make a `move` of the effects that meet the conditions, and settle their executions."""
    owners = select(_effect.execution).where(*conditions)
    seqs = [each.seq for each in find_and_lock(tx, among(_execution.seq, owners))]
    if not seqs:
        return
    moved = statement.where(*conditions, among(_effect.execution, seqs)).returning(_effect.channel_lane)
    with transitions(tx) as moves:
        moves.channels.update(tx.column(moved, {"now": tx.now}))
        moves.touched.update(seqs)
