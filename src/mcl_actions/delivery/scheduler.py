"""Keeps one scope's work moving.

A turn is one transaction: it stores what intake brings and what has ended, then claims what may start.
The scheduler runs what each turn claimed, and takes another as soon as anything ends or comes due.
"""

import asyncio
import itertools
import logging
import math
import time
import uuid
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from mcl_actions.delivery import pacing
from mcl_actions.delivery.claiming import Claim
from mcl_actions.delivery.planning import Planner
from mcl_actions.delivery.sending import Sender
from mcl_actions.store import leases, mutes, outbox, plans, queues
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.mutes import Mute
from mcl_actions.store.plans import Decision
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import EffectState, ExecutionState
from mcl_actions.store.transitions import Transitions, transitions
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution, Outcome

_POLL = 0.25
"""How soon an idle worker notices what another process added or released."""
_WAIT_FOR_INTAKE = 0.01
"""After intake's transaction, wait this long: its next one will record our outcomes too."""
_WAIT_FOR_OTHERS = 0.002
"""After a turn that leaves work in flight, wait this long, so that replies share a transaction."""
_CLOCK_JITTER = 2.0

log = logging.getLogger(__name__)


class Arrivals(Protocol):
    """What intake brings to a turn."""

    @property
    def lanes(self) -> list[int]: ...

    def store(self, moves: Transitions) -> None: ...


class Scheduler:
    def __init__(self, scope: str, planner: Planner, sender: Sender) -> None:
        self.scope = scope
        self.sender = sender
        self.database = planner.database
        self.lease = queues.Lease(uuid.uuid4().hex, planner.destinations.delivery.lease)
        self.store_error: StoreUnavailable | None = None
        self.next_at = math.inf
        """When more comes due, as of the last turn."""
        self.scheduled: set[str] = set()
        """The destinations that had work waiting for them at the last turn."""
        self.on_follow_up: Callable[[], object] = lambda: None
        """Called when a turn has recorded how a finding's step went."""
        self.decisions: list[Decision] = []
        """From planning, and not yet recorded."""
        self._outcomes: list[tuple[ClaimedEffect, Outcome]] = []
        self._planner = planner
        self._destinations = planner.destinations
        self._in_hand: dict[tuple[str, int], Claimed] = {}
        """By queue and key, what is claimed and not yet recorded."""
        self._last_served: dict[tuple[str, str], int] = {}
        """By queue and state, when its work was last started, in a count of all starts."""
        self._starts = itertools.count(1)
        self._mutes_seen: set[int] = set()
        """The ids of the mutes that work in hand may have been put off for."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._turning = asyncio.Lock()
        self._woken = asyncio.Event()
        self._crash: BaseException | None = None
        self._is_stopping = False
        self._last_turn_at = 0.0
        self._renew_at = 0.0
        self._quiet_until = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._in_hand) or (not self._is_stopping and self.next_at <= self.database.now())

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Until `stop`, after which it finishes the work in hand, for a bounded time."""
        while not self._is_stopping:
            await self.try_turn()
            await self.wait()
            while (seconds := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
        deadline = time.monotonic() + self._destinations.delivery.shutdown_timeout
        while self.busy and time.monotonic() < deadline:
            await self.wait()
            await self.try_turn()

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    async def close(self) -> None:
        """Record what has ended, give up whatever has not, and let any worker have that at once."""
        self.stop()
        await self.wait()
        if not self._crash:
            await self.try_turn()
        for task in self._tasks:
            task.cancel()
        with suppress(StoreUnavailable):
            await self.database.write(partial(queues.hand_back, scope=self.scope, token=self.lease.token))
            await self.database.write(partial(leases.give_up, token=self.lease.token))

    async def wait(self) -> None:
        """Until something ends or comes due."""
        if self.store_error:
            await asyncio.sleep(_POLL)
            return
        seconds = _POLL if self._is_stopping else min(_POLL, self.next_at - self.database.now())
        timer = asyncio.get_running_loop().call_later(seconds, self.wake)
        await self._woken.wait()
        timer.cancel()
        await asyncio.sleep(0)  # Answers that came together are stored together.

    async def try_turn(self) -> bool:
        """False if the store is away."""
        with suppress(StoreUnavailable):
            await self.turn()
        return self.store_error is None

    async def turn(self, arrivals: Arrivals | None = None) -> None:
        async with self._turning:
            if self._crash:
                raise self._crash
            try:
                await self.take_turn(arrivals)
            except StoreUnavailable as error:
                if not self.store_error:
                    log.error("%s; nothing new is started until it is back", error)
                self.store_error = error
                self._renew_at = 0.0
                raise
            self.store_error = None

    async def take_turn(self, arrivals: Arrivals | None) -> None:
        self._woken.clear()
        decisions = list(self.decisions)
        outcomes = list(self._outcomes)
        ended = [*(each.execution for each in decisions), *(effect for effect, _ in outcomes)]
        still_in_hand = dict(self._in_hand)
        for each in ended:
            del still_in_hand[each.queue, each.key]

        def record_and_claim(tx: Transaction) -> Claim:
            self._record(tx, arrivals, decisions, outcomes)
            self._keep_time(tx, list(still_in_hand.values()))
            claim = Claim(tx, self.lease, self._destinations, still_in_hand.values(), self._last_served)
            if not self._is_stopping:
                self.choose(claim)
            return claim

        claim = await self.database.write(record_and_claim)
        self._in_hand = still_in_hand
        del self.decisions[: len(decisions)]
        del self._outcomes[: len(outcomes)]
        self.start(claim)
        if any(each.finding for each in ended):
            self.on_follow_up()
        if arrivals:
            self._quiet_until = time.monotonic() + _WAIT_FOR_INTAKE
        else:
            self._quiet_until = time.monotonic() + _WAIT_FOR_OTHERS if still_in_hand else 0.0
        if arrivals and claim.next_at <= claim.tx.now + _POLL:
            self.wake()  # The loop is waiting on what its own last turn saw.
        for move in claim.moves_to_make:
            await self.database.write(move)

    def _record(
        self,
        tx: Transaction,
        arrivals: Arrivals | None,
        decisions: Sequence[Decision],
        outcomes: Sequence[tuple[ClaimedEffect, Outcome]],
    ) -> None:
        is_putting_off = any(outcome.state is EffectState.POSTPONED for _, outcome in outcomes) or any(
            each.state is ExecutionState.PARKED and each.execution.finding for each in decisions
        )
        in_force = (
            {mute.id for mute in mutes.active(tx, locking=True)} if is_putting_off else self._mutes_seen
        )
        lanes = list(arrivals.lanes) if arrivals else []
        lanes += [lock for each in decisions for lock in each.locks]
        lanes += [member.execution_lane for effect, _ in outcomes for member in effect.members]
        with transitions(tx, lanes) as moves:
            if arrivals:
                arrivals.store(moves)
            if decisions:
                plans.record(moves, decisions, self.lease.token)
            outbox.record(moves, outcomes, self.lease.token)
        if self._mutes_seen - in_force:  # One was lifted while this work was in hand, and could not wake it.
            mutes.wake_put_off(tx)
        pacing.slow_down(tx, outcomes)

    def _keep_time(self, tx: Transaction, in_hand: Sequence[Claimed]) -> None:
        """Renew the leases of the work in hand, and notice if the clock has stepped back."""
        was = self._last_turn_at or queues.latest_time(tx)
        has_stepped_back = tx.now < was - _CLOCK_JITTER
        if has_stepped_back:
            log.warning("the clock has stepped back by %.0f s", was - tx.now)
            queues.follow_clock_back(tx, self.scope, was)
            self._destinations.reset_breakers()
        if in_hand and (has_stepped_back or tx.now >= self._renew_at):
            queues.renew(tx, in_hand, self.lease)

    def choose(self, claim: Claim) -> None:
        """Inside the turn's transaction, which may be run again."""
        claim.take(self.scope)

    def start(self, claim: Claim) -> None:
        """Once the turn's transaction has been committed."""
        now = claim.tx.now
        renewal_period = self.lease.seconds / 3
        if not now < self._renew_at <= now + renewal_period:
            self._renew_at = now + renewal_period
        self._last_turn_at = now
        self.next_at = claim.next_at
        self.scheduled = claim.scheduled
        if not self._in_hand:
            self._mutes_seen = set()
        self._mutes_seen.update(mute.id for mute in claim.active_mutes)
        if not (self._is_stopping or self._in_hand):  # What failed elsewhere has been given up or discarded.
            self._destinations.reset_breakers(but=claim.scheduled)

        self.plan_all([each for each in claim.executions if self._take_in_hand(each)], claim.active_mutes)
        for effect in claim.effects:
            if self._take_in_hand(effect):
                self.spawn(self._send(effect))
        for effect, outcome in claim.unsent:
            if self._take_in_hand(effect):
                self._outcomes.append((effect, outcome))
                self.wake()

    def _take_in_hand(self, claimed: Claimed) -> bool:
        """False for one that is in hand already, because its lease ran out while the store was away."""
        claimed.claimed_at = self._last_turn_at
        self._last_served[claimed.queue, claimed.state] = next(self._starts)
        return self._in_hand.setdefault((claimed.queue, claimed.key), claimed) is claimed

    def plan_all(self, executions: Sequence[ClaimedExecution], active_mutes: Sequence[Mute]) -> None:
        fresh_since = time.monotonic()
        for execution in executions:
            self.spawn(self._plan(execution, active_mutes, fresh_since))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._crash = self._crash or task.exception()
        self.wake()

    async def _plan(
        self, execution: ClaimedExecution, active_mutes: Sequence[Mute], fresh_since: float
    ) -> None:
        self.decisions.append(await self._planner.attempt(execution, active_mutes, fresh_since))

    async def _send(self, effect: ClaimedEffect) -> None:
        self._outcomes.append((effect, await self.sender.attempt(effect)))
