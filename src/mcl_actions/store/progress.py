"""How far an execution's effects have got, and what that makes of the execution."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Executable, exists, func

from mcl_actions.store.sql import Transaction, among, one_of, select_fields
from mcl_actions.store.states import EffectState, ExecutionState, Purpose
from mcl_actions.store.tables import effects, executions
from mcl_actions.store.work import ExecutionRef

_execution = executions.c
_effect = effects.c

_FINISHED = frozenset(state.value for state in EffectState if state.is_finished)
_FAILING = (EffectState.RETRYING, EffectState.THROTTLED)
_REF_LENGTH = len(ExecutionRef.__match_args__)


class EffectGroup(NamedTuple):
    """The effects of one step that are in one state."""

    step: int
    state: str
    queue: str
    holds_lane: bool
    reason: str | None


@dataclass(slots=True)
class ExecutionProgress:
    execution: ExecutionRef
    state: str
    reason: str | None
    has_steps_to_plan: bool
    finished: list[EffectGroup] = field(default_factory=list)
    unfinished: list[EffectGroup] = field(default_factory=list)

    def next_state(self) -> tuple[ExecutionState, str | None]:
        """With its reason, if the execution is under way."""
        if self.unfinished:
            return self._while_sending()
        if self.has_steps_to_plan:
            return ExecutionState.READY, None
        if failed := _first_in(self.finished, EffectState.FAILED):
            return ExecutionState.FAILED, failed.reason
        if _first_in(self.finished, EffectState.DONE):
            return ExecutionState.DONE, None
        if self.finished:
            return ExecutionState.SKIPPED, self.finished[0].reason
        return ExecutionState.SKIPPED, "no step had anything to do"

    def _while_sending(self) -> tuple[ExecutionState, str | None]:
        holds_lane = self.has_steps_to_plan or any(group.holds_lane for group in self.unfinished)
        if failing := _first_in(self.unfinished, *_FAILING):
            return ExecutionState.RETRYING if holds_lane else ExecutionState.DRAINING_RETRYING, failing.reason
        postponed = _first_in(self.unfinished, EffectState.POSTPONED)
        reason = postponed.reason if postponed else None
        return ExecutionState.SENDING if holds_lane else ExecutionState.DRAINING, reason

    def has_unblocked_effects(self) -> bool:
        return any(group.state != EffectState.BLOCKED for group in self.unfinished)

    def steps_to_start(self) -> set[int]:
        blocked = (group for group in self.unfinished if group.state == EffectState.BLOCKED)
        return {group.step for group in blocked if self._may_start(group)}

    def _may_start(self, group: EffectGroup) -> bool:
        """A step waits for those before it, but not for one that is failing at another destination."""
        earlier = (other for other in self.unfinished if other.step < group.step)
        return all(other.state == EffectState.RETRYING and other.queue != group.queue for other in earlier)


def _first_in(groups: Sequence[EffectGroup], *states: EffectState) -> EffectGroup | None:
    for group in groups:
        if group.state in states:
            return group
    return None


def _query() -> Executable:
    sibling = effects.alias("siblings").c
    has_more_to_send = exists().where(
        sibling.execution == _execution.seq,
        sibling.purpose == Purpose.STEP.value,
        one_of(sibling.state, [EffectState.READY, EffectState.QUEUED]),
    )
    is_going_well = among(_execution.seq, name="succeeded") & one_of(
        _execution.state, [ExecutionState.SENDING, ExecutionState.DRAINING]
    )
    has_steps_to_plan = ~_execution.is_confirmed | (_execution.next_step < _execution.steps)
    group = (_effect.step, _effect.state, _effect.queue, _effect.holds_lane)
    is_own_step = (_effect.execution == _execution.seq) & (_effect.purpose == Purpose.STEP.value)
    return (
        select_fields(ExecutionRef, executions)
        .add_columns(_execution.state, _execution.reason, has_steps_to_plan, *group, func.min(_effect.reason))
        .outerjoin_from(executions, effects, is_own_step)
        .where(among(_execution.seq, name="seqs"))
        # An execution of ten thousand writes is not looked at again for each one that succeeds.
        .where(~(is_going_well & has_more_to_send))
        .group_by(_execution.seq, *group)
        .order_by(_execution.seq, *group)
    )


_QUERY = _query()


def read(tx: Transaction, touched: set[int], succeeded: set[int]) -> Collection[ExecutionProgress]:
    """Of those that only `succeeded`, it leaves out the ones that still have effects to send."""
    found: dict[int, ExecutionProgress] = {}
    for row in tx.run(_QUERY, {"seqs": touched | succeeded, "succeeded": succeeded - touched}):
        execution = ExecutionRef(*row[:_REF_LENGTH])
        state, reason, has_steps_to_plan, *of_group = row[_REF_LENGTH:]
        if execution.seq not in found:
            found[execution.seq] = ExecutionProgress(execution, state, reason, has_steps_to_plan)
        group = EffectGroup(*of_group)
        if group.state in _FINISHED:
            found[execution.seq].finished.append(group)
        elif group.state is not None:  # An execution without effects has one row of nulls.
            found[execution.seq].unfinished.append(group)
    return found.values()
