"""Makes every change of state, and all that follows from one.

A caller moves executions or effects and says which it touched. `Transitions` then starts the steps that
are next, ends the executions that are over, and gives each lane and channel its next head.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Update, bindparam, case, exists, func, literal_column, select, tuple_, update

from mcl_actions.store import ids, limits
from mcl_actions.store.sql import NOW, Row, Transaction, among, each_number, one_of, select_fields
from mcl_actions.store.states import CLOSED, EFFECT_MOVES, EXECUTION_MOVES, LANE_HEAD, UNDER_WAY, State
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import digest_members, effects, executions
from mcl_actions.store.work import Identity

_e, _x = effects.c, executions.c
_lanes, _lane = each_number("lanes")
_IDENTITY = select_fields(Identity, executions, is_digest=_x.event.is_(None)).selected_columns
TAIL = select(func.coalesce(func.max(executions.alias("latest").c.seq), 0)).scalar_subquery()
"""A `position` behind every execution that is stored, and before every later one."""


def sources_of(to: State) -> list[State]:
    moves = EXECUTION_MOVES if isinstance(to, X) else EFFECT_MOVES
    return [source for source, targets in moves.items() if to in targets]


def move(to: State, *sources: State) -> Update:
    """The statement for a move, from these states or else from any that allows it. Other rows are left.

    It clears `due_at` and `lease`; a move into a state that has them sets them with `values`.
    """
    table = executions if isinstance(to, X) else effects
    if forbidden := set(sources) - set(sources_of(to)):
        raise ValueError(f"{table.name} cannot go from {', '.join(forbidden)} to {to}")
    values: dict[str, Any] = {"state": to.value, "due_at": None, "lease": None}
    if table is executions:
        values |= {"status": to.status.value, "finished_at": NOW if to.is_finished else None}
    return update(table).where(one_of(table.c.state, sources or sources_of(to))).values(values)


_WHY_AND_WHEN: dict[str, Any] = {"reason": bindparam("why"), "due_at": bindparam("due")}
_MOVE = {to: move(to).where(among(_x.seq, name="seqs")).values(_WHY_AND_WHEN) for to in X}


class _Group(NamedTuple):
    """The effects of one step that are in one state."""

    step: int
    state: str
    queue: str
    holds_lane: bool
    reason: str | None


_sibling, _grouped = effects.alias("siblings").c, (_e.step, _e.state, _e.queue, _e.holds_lane)
# An execution of ten thousand writes is not looked at again for each one that succeeds.
_has_more = (_sibling.execution == _x.seq, _sibling.step >= 0, one_of(_sibling.state, [E.READY, E.QUEUED]))
_is_well = among(_x.seq, name="succeeded") & one_of(_x.state, [X.SENDING, X.DRAINING])
_PROGRESS = (
    select(*_IDENTITY, _x.state, _x.reason, _x.next_step < _x.steps, *_grouped, func.min(_e.reason))
    .outerjoin_from(executions, effects, (_e.execution == _x.seq) & (_e.step >= 0))
    .where(among(_x.seq, name="seqs"), ~(_is_well & exists().where(*_has_more)))
    .group_by(_x.seq, *_grouped)
    .order_by(_x.seq, *_grouped)
)
_goes_alone = _e.channel_lane.is_(None)
_OPEN = (
    move(E.READY, E.BLOCKED)
    .where(among(_e.execution, name="seqs"), _e.step == bindparam("of"))
    .values(state=case((_goes_alone, E.READY.value), else_=E.QUEUED.value), due_at=case((_goes_alone, NOW)))
    .returning(_e.channel_lane)
)
_BLOCK = (
    move(E.BLOCKED, E.QUEUED, E.READY, E.THROTTLED, E.RETRYING)
    .where(among(_e.execution, name="seqs"), _e.step >= 0)
    .values(failing_since=None)  # Time spent stopped does not count towards giving up.
    .returning(_e.channel_lane)
)
_FINISHED = frozenset(state.value for state in E if state.is_finished)


def _advance_lanes() -> Update:
    """The first queued execution of each lane that has no head. One that is planned starts sending."""
    first, other = executions.alias("first").c, executions.alias("other").c

    def in_lane(row: Any, lane: Any, *states: State) -> Any:
        return (row.lane == lane) & one_of(row.state, states) & row.finished_at.is_(None)

    queued = select(first.seq).where(in_lane(first, _lane, X.QUEUED)).order_by(first.position, first.seq)
    heads = select(queued.limit(literal_column("1")).correlate(_lanes).scalar_subquery()).select_from(_lanes)
    heads = heads.where(~exists().where(in_lane(other, _lane, *LANE_HEAD)).correlate(_lanes))
    is_ahead, is_planned = tuple_(other.position, other.seq) < tuple_(_x.position, _x.seq), _x.next_step >= 0
    return (
        move(X.READY, X.QUEUED)
        .where(among(_x.seq, heads), ~exists().where(in_lane(other, _x.lane, X.SUSPENDED), is_ahead))
        .values(state=case((is_planned, X.SENDING.value), else_=X.READY.value))
        .values(status=case((is_planned, X.SENDING.status.value), else_=X.READY.status.value))
        .values(due_at=case((~is_planned, _x.not_before)))
        .returning(_x.seq, is_planned)
    )


def _advance_channels() -> Update:
    """The oldest queued effect of each idle channel, but none that would pass one of its own lane."""
    first, other = effects.alias("first"), effects.alias("other")

    def in_channel(table: Any, *states: State) -> Any:
        return (table.c.channel_lane == _lane) & one_of(table.c.state, states)

    ahead = (in_channel(other, E.BLOCKED, E.RETRYING), other.c.lane == first.c.lane, other.c.id < first.c.id)
    is_free = ~exists().where(*ahead).correlate(_lanes, first)
    queued = select(first.c.id).where(in_channel(first, E.QUEUED), is_free).order_by(first.c.id)
    heads = select(queued.limit(literal_column("1")).correlate(_lanes).scalar_subquery()).select_from(_lanes)
    is_idle = ~exists().where(in_channel(other, E.READY, E.RUNNING, E.THROTTLED)).correlate(_lanes)
    return move(E.READY, E.QUEUED).where(among(_e.id, heads.where(is_idle))).values(due_at=NOW)


@cache
def _end_members(to: State) -> Update:
    """Members end with the last of their digests. A failed digest keeps them waiting for its retry."""
    other, digest = digest_members.alias("others").c, executions.alias("digests").c
    still_open = (other.member == _x.seq, digest.seq == other.digest, ~one_of(digest.state, CLOSED))
    members = select(digest_members.c.member).where(digest_members.c.digest == bindparam("of"))
    ended = move(to, X.GATHERED).where(among(_x.seq, members), ~exists().where(*still_open))
    return ended.values(reason=bindparam("why")).returning(*_IDENTITY)


_ADVANCE_LANES, _ADVANCE_CHANNELS = _advance_lanes(), _advance_channels()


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
        self._moves = defaultdict[tuple[X, str | None, float | None], list[Identity]](list)

    def move(self, execution: Identity, to: X, why: str | None = None, due_at: float | None = None) -> None:
        """The caller has seen, under the lane's lock, that the execution is in a state that allows it."""
        self._moves[to, why, None if to.is_finished else due_at].append(execution)
        if to not in LANE_HEAD:
            self.lanes.add(execution.lane)

    def settle(self) -> None:
        tx = self.tx
        while self._moves or self.touched or self.succeeded or self.lanes:
            self._make_moves()
            if self.touched or self.succeeded:
                self._follow_effects()
            elif self.lanes:
                heads = tx.run(_ADVANCE_LANES, {"lanes": self.lanes})
                self.touched, self.lanes = {seq for seq, is_planned in heads if is_planned}, set()
        if channels := {channel for channel in self.channels if channel is not None}:
            tx.lock(channels)
            tx.run(_ADVANCE_CHANNELS, {"lanes": channels, "now": tx.now})

    def _follow_effects(self) -> None:
        tx, opening, stopped = self.tx, defaultdict[int, set[int]](set), []
        chosen = {"seqs": self.touched | self.succeeded, "succeeded": self.succeeded - self.touched}
        self.touched, self.succeeded = set(), set()
        for _, grouped in groupby(tx.run(_PROGRESS, chosen), key=itemgetter(0)):
            rows = list(grouped)
            execution, (state, reason, has_steps_left) = Identity(*rows[0][:6]), rows[0][6:9]
            groups = [_Group(*row[9:]) for row in rows if row[9] is not None]
            left = [group for group in groups if group.state not in _FINISHED]
            to, why = _next_state(groups, left, has_steps_left)
            if state not in UNDER_WAY and (state, to) != (X.QUEUED, X.DRAINING):
                stopped += [execution.seq] if any(group.state != E.BLOCKED for group in left) else []
                continue
            for group in left:
                if group.state == E.BLOCKED and _may_start(group, left):
                    opening[group.step].add(execution.seq)
            if (to, why) != (state, reason):
                self.move(execution, to, why, tx.now if to is X.READY else None)
        for step, seqs in opening.items():
            self.channels.update(lane for (lane,) in tx.run(_OPEN, {"seqs": seqs, "of": step, "now": tx.now}))
        if stopped:
            self.channels.update(tx.column(_BLOCK, {"seqs": stopped}))

    def _make_moves(self) -> None:
        tx, rows, ended = self.tx, defaultdict[X, list[Row]](list), []
        for (to, why, due), moved in self._moves.items():
            rows[to].append({"seqs": [each.seq for each in moved], "why": why, "due": due, "now": tx.now})
            ended += [(each, to, why) for each in moved if to.is_finished]
        self._moves.clear()
        for to, its_rows in rows.items():
            tx.run(_MOVE[to], *its_rows)
        digests = [(each, to, why) for each, to, why in ended if each.is_digest and to.status in CLOSED]
        # Two digests that end at once would each see the other as open, and leave their shared members.
        tx.lock([ids.number_of("digests", each.scope, each.pipeline) for each, _, _ in digests])
        for digest, to, why in digests:
            ending = {"of": digest.seq, "why": why or "part of a digest", "now": tx.now}
            ended += [(Identity(*row), to, why) for row in tx.execute(_end_members(to), ending)]
        tx.outcomes.update((int(tx.now // 3600), it.scope, it.pipeline, to.value) for it, to, _ in ended)
        if undelivered := [each.id for each, to, _ in ended if to in (X.FAILED, X.DISCARDED)]:
            limits.forget_repeats(tx, undelivered)


def _next_state(groups: list[_Group], left: list[_Group], has_steps_left: bool) -> tuple[X, str | None]:
    """What an execution that is under way becomes, given its effects and those that are unfinished."""
    if left:
        failing = next((group for group in left if group.state in (E.RETRYING, E.THROTTLED)), None)
        if has_steps_left or any(group.holds_lane for group in left):
            return (X.RETRYING, failing.reason) if failing else (X.SENDING, None)
        return (X.DRAINING_RETRYING, failing.reason) if failing else (X.DRAINING, None)
    if has_steps_left:
        return X.READY, None
    if failed := next((group for group in groups if group.state == E.FAILED), None):
        return X.FAILED, failed.reason
    if any(group.state == E.DONE for group in groups):
        return X.DONE, None
    return X.SKIPPED, groups[0].reason if groups else "no step had anything to do"


def _may_start(group: _Group, left: Sequence[_Group]) -> bool:
    """A step waits for those before it, but not for one that is failing at another destination."""
    return all(it.state == E.RETRYING and it.queue != group.queue for it in left if it.step < group.step)


@contextmanager
def transitions(tx: Transaction, lanes: Collection[int] = ()) -> Iterator[Transitions]:
    """`lanes` are those of every execution that will be moved or touched, with any other lock needed."""
    tx.lock(lanes)
    yield (moves := Transitions(tx))
    moves.settle()


def find_and_lock(tx: Transaction, *conditions: Any) -> list[Identity]:
    """The executions that meet the conditions, still, now that their lanes are locked."""
    found = select(*_IDENTITY).where(*conditions)
    rows = tx.execute(found).all()
    if rows and not tx.is_sqlite:
        tx.lock([row.lane for row in rows])
        rows = tx.execute(found.where(among(_x.seq, [row.seq for row in rows]))).all()
    return [Identity(*row) for row in rows]


def move_executions(tx: Transaction, to: X, *where: Any, reason: str = "", **values: Any) -> list[Identity]:
    """Move those that meet the conditions and whose state allows it, setting `values`."""
    found = find_and_lock(tx, one_of(_x.state, sources_of(to)), *where)
    chosen = among(_x.seq, seqs := [each.seq for each in found])
    were = tx.execute(select(_x.finished_at, _x.scope, _x.pipeline, _x.status).where(chosen))
    tx.outcomes.subtract((int(at // 3600), scope, name, status) for at, scope, name, status in were if at)
    if values:
        tx.execute(update(executions).where(chosen).values(values))
    with transitions(tx) as moves:
        for each in found:
            moves.move(each, to, reason or None)
        moves.touched.update(tx.column(select(_e.execution).where(among(_e.execution, seqs)).distinct()))
    return found


def move_effects(tx: Transaction, to: E, *conditions: Any, **values: Any) -> None:
    """Move the effects that meet the conditions, setting `values`, and settle their executions."""
    seqs = [each.seq for each in find_and_lock(tx, among(_x.seq, select(_e.execution).where(*conditions)))]
    moved = move(to).where(*conditions, among(_e.execution, seqs)).values(**values)
    with transitions(tx) as moves:
        moves.channels.update(tx.column(moved.returning(_e.channel_lane)))
        moves.touched.update(seqs)
