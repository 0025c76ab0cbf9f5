"""What has come of an execution so far, or of one of its steps."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select

from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import EffectState, Purpose, Status
from mcl_actions.store.tables import effects, executions

StepOf = tuple[str, int | None]
"""An execution's id, and one of its steps, or None for the whole."""

_execution = executions.c
_effect = effects.c


class Result(NamedTuple):
    status: Status
    reason: str | None = None

    @property
    def sentence(self) -> str:
        return f"{self.status}: {self.reason}" if self.reason else self.status.value


def of_steps(tx: Transaction, steps: Collection[StepOf]) -> dict[StepOf, Result]:
    """Without those whose executions have been pruned."""
    if not steps:
        return {}
    chosen = among(_execution.id, {execution for execution, _ in steps})
    rows = tx.execute(select(_execution.id, _execution.status, _execution.reason).where(chosen))
    whole = {row.id: Result(Status(row.status), row.reason) for row in rows}

    group = (_execution.id, _effect.step, _effect.state, (_effect.size > 0).label("was_to_be_sent"))
    query = select(*group, func.count().label("effects"), func.min(_effect.reason).label("reason"))
    query = query.join_from(executions, effects).where(chosen, _effect.purpose == Purpose.STEP.value)
    groups = defaultdict(list)
    for row in tx.execute(query.group_by(*group)):
        groups[row.id, row.step].append(row)
    return {key: _result(groups[key], whole[key[0]]) for key in steps if key[0] in whole}


def _result(groups: Sequence[Any], of_execution: Result) -> Result:
    """What was never to be sent, such as the part that was rejected, counts only if there is nothing else."""
    groups = [each for each in groups if each.was_to_be_sent] or groups
    if not groups or not all(EffectState(each.state).is_finished for each in groups):
        return of_execution
    undone = [each for each in groups if each.state != EffectState.DONE]
    if not undone:
        return Result(Status.DONE)
    worst = min(undone, key=lambda each: each.state != EffectState.FAILED)
    status = EffectState(worst.state).status
    reason = worst.reason or of_execution.reason
    done = sum(each.effects for each in groups if each.state == EffectState.DONE)
    return Result(status, f"{reason} ({done:,} done besides)" if done else reason)
