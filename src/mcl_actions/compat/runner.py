"""The scheduler of an official plugin, which takes one call at a time and keeps what it likes in memory.

One worker serves the plugin for as long as it lives. It claims the executions behind the lane's head along
with it, calls the plugin on them for a moment, and records all those calls in one transaction.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import orjson

from mcl_actions.actions.messages.notice import within
from mcl_actions.compat.plugins import DROPPED, STEP, Call, Plugins
from mcl_actions.delivery.claiming import Claim
from mcl_actions.delivery.scheduler import Arrivals, Scheduler
from mcl_actions.store import leases, outbox, queues, scopes
from mcl_actions.store.mutes import Mute, mute_on
from mcl_actions.store.plans import Decision
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.work import ClaimedExecution, NewEffect

_MOST_BYTES = 4 << 20
_DESTINATION = f"action {STEP}"


class WithoutPluginAction(Scheduler):
    """For a file with an action of ours. What a plugin in its place left unacknowledged must not wait on."""

    _has_begun = False

    def choose(self, claim: Claim) -> None:
        if not self._has_begun:
            scopes.put_in_line(claim.tx, self.scope, X.PARKED)
        super().choose(claim)

    def start(self, claim: Claim) -> None:
        self._has_begun = True
        super().start(claim)


class SerialRunner(Scheduler):
    def __init__(self, plugins: Plugins, revision: str, *parts: Any) -> None:
        """Work of any other `revision` was not meant for the plugins, and is planned as usual."""
        super().__init__(*parts)
        self._revision = revision
        self._plugins = plugins
        self._has_lease = False
        """As of the last turn that was committed."""
        self._gets_lease = False
        """In the turn that is under way, which may yet be run again."""
        self._acknowledged: dict[int, NewEffect] = {}

    @property
    def busy(self) -> bool:
        return bool(self._acknowledged) or super().busy

    async def take_turn(self, arrivals: Arrivals | None) -> None:
        # The turn parks these, if no earlier one did. What is acknowledged meanwhile waits for the next.
        done = dict(self._acknowledged)
        await super().take_turn(arrivals)
        if done:
            await self.database.write(partial(outbox.end_parked, done=done))
        for seq in done:
            del self._acknowledged[seq]

    def choose(self, claim: Claim) -> None:
        tx = claim.tx
        self._gets_lease = leases.hold(tx, f"plugins of {self.scope}", self.lease.token, self.lease.seconds)
        if not self._gets_lease:
            return
        if not self._has_lease:
            # What an earlier process was halted on, or never acknowledged, is offered again, in order.
            scopes.put_in_line(tx, self.scope, X.READY, X.PARKED, X.HELD)
        claim.take(self.scope)
        head = next((each for each in claim.executions if each.revision == self._revision), None)
        if head:
            waiting = queues.queued_in(tx, head.lane, self._plugins.batch_length)
            followers = within(waiting, _MOST_BYTES, lambda each: each.size)
            queues.claim_executions(tx, followers, self.lease)
            claim.executions += followers

    def start(self, claim: Claim) -> None:
        self._has_lease = self._gets_lease
        super().start(claim)

    def plan_all(self, executions: Sequence[ClaimedExecution], active_mutes: Sequence[Mute]) -> None:
        super().plan_all([each for each in executions if each.revision != self._revision], active_mutes)
        own = [each for each in executions if each.revision == self._revision]
        if own:
            self.spawn(self._call(own, active_mutes))

    async def _call(self, executions: Sequence[ClaimedExecution], mutes: Sequence[Mute]) -> None:
        decisions, calls = [], []
        for each in executions:
            if mute := mute_on(mutes, each.pipeline, each.entity):
                decisions.append(Decision(each, X.SKIPPED, mute.why))
            else:
                calls.append((each, Call(orjson.loads(each.event))))
        began = time.perf_counter()
        made = await self._plugins.call([call for _, call in calls])
        seconds = (time.perf_counter() - began) / max(made, 1)
        for execution, call in calls[:made]:
            decisions.append(decision := self._decision(execution, call))
            self.sender.metrics.attempted(_DESTINATION, decision.state.status, seconds)
        self.decisions += [*decisions, *(Decision(each, X.QUEUED) for each, _ in calls[made:])]

    def _decision(self, execution: ClaimedExecution, call: Call) -> Decision:
        execution.event = b""
        summary = b'{"event_type":"%s"}' % call.envelope["event_type"].encode()
        record = partial(NewEffect, 0, STEP, _DESTINATION, summary)
        if call.failure and self._plugins.halts:
            return Decision(execution, X.HELD, f"failure_mode is THROW, and {call.failure}")
        if call.failure:
            return Decision(
                execution, X.FAILED, call.failure, effects=[record(state=E.FAILED, reply=call.failure)]
            )
        if call.acknowledged is None:
            return Decision(execution, X.SKIPPED, DROPPED, effects=[record(state=E.SKIPPED, reply=DROPPED)])
        note = partial(
            asyncio.get_running_loop().call_soon_threadsafe, self._acknowledge, execution.seq, record
        )
        if self._plugins.acknowledgements.wait_for(call.acknowledged, note):
            return Decision(execution, X.PARKED, "the plugin has yet to acknowledge it")
        return Decision(execution, X.DONE, effects=[record(state=E.DONE, reply="")])

    def _acknowledge(self, seq: int, record: Callable[..., NewEffect]) -> None:
        self._acknowledged[seq] = record(state=E.DONE, reply="acknowledged later")
        self.wake()
