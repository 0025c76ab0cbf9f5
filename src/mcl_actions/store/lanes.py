"""The statements that change a state, and that keep each lane and each channel to one head at a time."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Executable, Update, case, exists, func, literal_column, select, tuple_, update

from mcl_actions.store.sql import NOW, Transaction, among, each_number, one_of
from mcl_actions.store.states import (
    EFFECT_MOVES,
    EXECUTION_MOVES,
    LANE_HEAD,
    EffectState,
    ExecutionState,
    State,
)
from mcl_actions.store.tables import effects, executions

_execution = executions.c
_effect = effects.c

TAIL = select(func.coalesce(func.max(executions.alias("latest").c.seq), 0)).scalar_subquery()
"""A `position` behind every execution that is stored, and before every later one."""


def sources_of(to: State) -> list[State]:
    moves = EXECUTION_MOVES if isinstance(to, ExecutionState) else EFFECT_MOVES
    return [source for source, targets in moves.items() if to in targets]


def move(to: State, *sources: State) -> Update:
    """The statement for a move, from these states or else from any that allows it. Other rows are left.

    It clears `due_at` and `lease`; a move into a state that has them sets them with `values`.
    """
    table = executions if isinstance(to, ExecutionState) else effects
    forbidden = set(sources) - set(sources_of(to))
    if forbidden:
        raise ValueError(f"{table.name} cannot go from {', '.join(forbidden)} to {to}")
    values: dict[str, Any] = {"state": to.value, "due_at": None, "lease": None}
    if table is executions:
        values["status"] = to.status.value
        values["finished_at"] = NOW if to.is_finished else None
    return update(table).where(one_of(table.c.state, sources or sources_of(to))).values(values)


def line_up(source: EffectState) -> Update:
    """Effects become ready, or join the queue of their channel if that takes one at a time."""
    goes_alone = _effect.channel_lane.is_(None)
    state = case((goes_alone, EffectState.READY.value), else_=EffectState.QUEUED.value)
    return move(EffectState.READY, source).values(state=state, due_at=case((goes_alone, NOW)))


def _next_of_each_lane() -> Update:
    lanes, lane = each_number("lanes")
    first = executions.alias("first").c
    other = executions.alias("other").c

    def in_lane(row: Any, which: Any, *states: State) -> Any:
        return (row.lane == which) & one_of(row.state, states) & row.finished_at.is_(None)

    first_queued = (
        select(first.seq)
        .where(in_lane(first, lane, ExecutionState.QUEUED))
        .order_by(first.position, first.seq)
        .limit(literal_column("1"))
        .correlate(lanes)
    )
    has_a_head = exists().where(in_lane(other, lane, *LANE_HEAD)).correlate(lanes)
    new_heads = select(first_queued.scalar_subquery()).select_from(lanes).where(~has_a_head)
    is_behind_a_suspended_one = exists().where(
        in_lane(other, _execution.lane, ExecutionState.SUSPENDED),
        tuple_(other.position, other.seq) < tuple_(_execution.position, _execution.seq),
    )
    sending = ExecutionState.SENDING
    ready = ExecutionState.READY
    return (
        move(ready, ExecutionState.QUEUED)
        .where(among(_execution.seq, new_heads), ~is_behind_a_suspended_one)
        .values(
            state=case((_execution.is_confirmed, sending.value), else_=ready.value),
            status=case((_execution.is_confirmed, sending.status.value), else_=ready.status.value),
            due_at=case((~_execution.is_confirmed, _execution.not_before)),
        )
        .returning(_execution.seq, _execution.is_confirmed)
    )


def _next_of_each_channel() -> Update:
    channels, channel = each_number("lanes")
    first = effects.alias("first")
    other = effects.alias("other")

    def in_channel(table: Any, *states: State) -> Any:
        return (table.c.channel_lane == channel) & one_of(table.c.state, states)

    # Reconciling keeps a finding's steps in order, so a muted one need not hold up a shared ticket.
    may_be_passed = one_of(other.c.state, [EffectState.POSTPONED]) & other.c.follows_up
    would_pass_its_own_lane = (
        exists()
        .where(in_channel(other, EffectState.BLOCKED, EffectState.RETRYING, EffectState.POSTPONED))
        .where(other.c.lane == first.c.lane, other.c.id < first.c.id, ~may_be_passed)
        .correlate(channels, first)
    )
    first_queued = (
        select(first.c.id)
        .where(in_channel(first, EffectState.QUEUED), ~would_pass_its_own_lane)
        .order_by(first.c.id)
        .limit(literal_column("1"))
        .correlate(channels)
    )
    heads = (EffectState.READY, EffectState.RUNNING, EffectState.THROTTLED)
    has_a_head = exists().where(in_channel(other, *heads)).correlate(channels)
    new_heads = select(first_queued.scalar_subquery()).select_from(channels).where(~has_a_head)
    return move(EffectState.READY, EffectState.QUEUED).where(among(_effect.id, new_heads)).values(due_at=NOW)


_NEXT_OF_EACH_LANE = _next_of_each_lane()
_NEXT_OF_EACH_CHANNEL = _next_of_each_channel()


def _idle_lanes() -> Executable:
    lanes, lane = each_number("lanes")
    in_the_way = one_of(_execution.state, [*LANE_HEAD, ExecutionState.QUEUED, ExecutionState.SUSPENDED])
    is_busy = exists().where(_execution.lane == lane, in_the_way, _execution.finished_at.is_(None))
    return select(lane).select_from(lanes).where(~is_busy.correlate(lanes))


_IDLE_LANES = _idle_lanes()


def idle_among(tx: Transaction, lanes: Collection[int]) -> set[int]:
    """Those in which a new execution would be first."""
    return {lane for (lane,) in tx.run(_IDLE_LANES, {"lanes": lanes})}


def advance_lanes(tx: Transaction, lanes: Collection[int]) -> set[int]:
    """Give each lane that lacks a head its first queued execution. Returns those that may send at once."""
    heads = tx.run(_NEXT_OF_EACH_LANE, {"lanes": lanes})
    return {seq for seq, is_confirmed in heads if is_confirmed}


def advance_channels(tx: Transaction, channels: Collection[int]) -> None:
    """Give each idle channel its oldest queued effect."""
    if channels:
        tx.lock(channels)
        tx.run(_NEXT_OF_EACH_CHANNEL, {"lanes": channels, "now": tx.now})
