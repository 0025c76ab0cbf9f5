"""How far an execution's effects have got, and what that makes of the execution."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Executable, exists, func

from mcl_actions.store.sql import Transaction, among, one_of, select_fields
from mcl_actions.store.states import EffectState, ExecutionState, Purpose
from mcl_actions.store.tables import effects, executions
from mcl_actions.store.work import ExecutionRef, NewEffect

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
    action: str
    is_write: bool
    always: bool
    reason: str | None

    @property
    def stops_later_steps(self) -> bool:
        return self.state == EffectState.DECLINED or (self.is_write and self.state == EffectState.FAILED)


def why_stopped(step: int, action: str, reason: str | None) -> str:
    """What is said of the steps that follow one which was not done."""
    return f"step {step + 1} ({action}) was not done" + (f": {reason}" if reason else "")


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
        if declined := _first_in(self.finished, EffectState.DECLINED):
            return ExecutionState.SKIPPED, declined.reason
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

    def stop_before(self, step: int) -> str | None:
        """Why this step must not run unless it has `always`, if it must not."""
        for group in self.finished:
            if group.step < step and group.stops_later_steps:
                return why_stopped(group.step, group.action, group.reason)
        return None

    def steps_to_stop(self) -> dict[int, str]:
        """Each with the reason."""
        blocked = [each for each in self.unfinished if each.state == EffectState.BLOCKED and not each.always]
        reasons = {group.step: self.stop_before(group.step) for group in blocked}
        return {step: reason for step, reason in reasons.items() if reason}

    def steps_to_start(self) -> set[int]:
        blocked = (group for group in self.unfinished if group.state == EffectState.BLOCKED)
        return {group.step for group in blocked if self._may_start(group)}

    def _may_start(self, group: EffectGroup) -> bool:
        return all(_may_pass(group, other) for other in self.unfinished if other.step < group.step)


def _may_pass(group: EffectGroup, earlier: EffectGroup) -> bool:
    """Only a step that is failing at another destination is passed, and not if it could yet stop this one."""
    is_failing_elsewhere = earlier.state == EffectState.RETRYING and earlier.queue != group.queue
    return is_failing_elsewhere and (group.always or not earlier.is_write)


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
    group = [_effect[name] for name in EffectGroup._fields if name != "reason"]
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


@dataclass(slots=True)
class StepsSoFar:
    """What planning must know of the effects that an execution has already."""

    results: dict[int, Any] = field(default_factory=dict)
    """For every step that has effects, the first result that any gave, or else None."""
    stop: str | None = None
    """Why no later step may run unless it has `always`."""
    partly_done: set[int] = field(default_factory=set)
    """The steps of which a retry has discarded some effects, so that they are planned again."""
    counts: Counter[int] = field(default_factory=Counter)
    standing: set[tuple[int, str | bytes]] = field(default_factory=set)
    """The other effects, each by its step and by its recipient, thread or summary."""

    def still_to_do(self, planned: Sequence[NewEffect]) -> list[NewEffect]:
        """Without those that are there already, and numbered after them."""
        return [
            each._replace(first_number=self.counts[each.step])
            for each in planned
            if (each.step, each.channel or each.thread or each.summary) not in self.standing
        ]


_SO_FAR = (
    select_fields(EffectGroup, effects)
    .add_columns(_effect.execution, _effect.result, _effect.channel, _effect.thread_name, _effect.summary)
    .where(among(_effect.execution, name="seqs"), _effect.purpose == Purpose.STEP.value)
    .order_by(_effect.step, _effect.id)
)


def steps_so_far(tx: Transaction, cursors: Sequence[tuple[int, int]]) -> list[StepsSoFar]:
    """For each execution's sequence and next step."""
    next_steps = dict(cursors)
    found = {seq: StepsSoFar() for seq in next_steps}
    for *fields, seq, result, channel, thread, summary in tx.run(_SO_FAR, {"seqs": next_steps}):
        effect = EffectGroup(*fields)
        so_far = found[seq]
        so_far.counts[effect.step] += 1
        if so_far.results.get(effect.step) is None:
            so_far.results[effect.step] = result and orjson.loads(result)
        if effect.state == EffectState.DISCARDED:
            so_far.partly_done.add(effect.step)
        else:
            so_far.standing.add((effect.step, channel or thread or summary))
        if effect.step < next_steps[seq] and effect.stops_later_steps and not so_far.stop:
            so_far.stop = why_stopped(effect.step, effect.action, effect.reason)
    return [found[seq] for seq, _ in cursors]
