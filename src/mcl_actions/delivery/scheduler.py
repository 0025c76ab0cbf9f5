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
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mcl_actions.delivery.claiming import Claim, slow_down
from mcl_actions.delivery.planning import Planner
from mcl_actions.delivery.sending import Sender
from mcl_actions.store import leases, outbox, plans, queues
from mcl_actions.store.admission import Admission
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.mutes import Mute
from mcl_actions.store.sql import Transaction
from mcl_actions.store.transitions import transitions
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution, Outcome

_POLL = 0.25
"""How soon an idle worker notices what another process added or released."""
_WAIT_FOR_INTAKE = 0.01
"""While intake takes turns this often, they serve for ours, which would each cost another commit."""
_CLOCK_JITTER = 2.0

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, scope: str, planner: Planner, sender: Sender) -> None:
        self.store_error: StoreUnavailable | None = None
        self.next_at = math.inf
        """When more comes due, as of the last turn."""
        self.scheduled: set[str] = set()
        """The destinations that had work waiting for them at the last turn."""
        self._scope, self._planner, self._sender = scope, planner, sender
        self._database, self._destinations = planner.database, planner.destinations
        self._lease = queues.Lease(uuid.uuid4().hex, self._destinations.delivery.lease)
        self._in_hand: dict[tuple[str, int], Claimed] = {}
        """By queue and key, what is claimed and not yet recorded."""
        self._served: dict[tuple[str, str], int] = {}
        """By queue and state, when its work was last started, in a count of all starts."""
        self._decisions: list[plans.Decision] = []
        self._outcomes: list[tuple[ClaimedEffect, Outcome]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._turning, self._woken = asyncio.Lock(), asyncio.Event()
        self.wake = self._woken.set
        self._crash: BaseException | None = None
        self._stopping, self._starts = False, itertools.count(1)
        self._last_time = self._renew_at = self._intake_until = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._in_hand) or (not self._stopping and self.next_at <= self._database.now())

    async def run(self) -> None:
        """Until `stop`, after which it finishes the work in hand, for a bounded time."""
        while not self._stopping:
            await self.try_turn()
            await self.rest()
            while (seconds := self._intake_until - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
        deadline = time.monotonic() + self._destinations.delivery.shutdown_timeout
        while self.busy and time.monotonic() < deadline:
            await self.rest()
            await self.try_turn()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def close(self) -> None:
        """Record what has ended, give up whatever has not, and let any worker have that at once."""
        self.stop()
        await self.rest()
        if not self._crash:
            await self.try_turn()
        for task in self._tasks:
            task.cancel()
        with suppress(StoreUnavailable):
            await self._database.write(partial(queues.hand_back, scope=self._scope, token=self._lease.token))
            await self._database.write(partial(leases.give_up, token=self._lease.token))

    async def rest(self) -> None:
        """Until something ends or comes due."""
        if self.store_error:
            return await asyncio.sleep(_POLL)
        seconds = _POLL if self._stopping else min(_POLL, self.next_at - self._database.now())
        timer = asyncio.get_running_loop().call_later(seconds, self.wake)
        await self._woken.wait()
        timer.cancel()
        return await asyncio.sleep(0)  # Answers that came together are stored together.

    async def try_turn(self) -> bool:
        """False if the store is away."""
        with suppress(StoreUnavailable):
            await self.turn()
        return self.store_error is None

    async def turn(self, batch: Admission | None = None) -> None:
        async with self._turning:
            if self._crash:
                raise self._crash
            try:
                await self._turn(batch)
            except StoreUnavailable as error:
                if not self.store_error:
                    log.error("%s; nothing new is started until it is back", error)
                self.store_error, self._renew_at = error, 0.0
                raise
            self.store_error = None

    async def _turn(self, batch: Admission | None) -> None:
        self._woken.clear()
        decisions, outcomes, left = self._decisions[:], self._outcomes[:], dict(self._in_hand)
        for ended in (*(each.execution for each in decisions), *(effect for effect, _ in outcomes)):
            del left[ended.queue, ended.key]

        def store(tx: Transaction) -> Claim:
            lanes = [*(batch.lanes if batch else ()), *(lock for each in decisions for lock in each.locks)]
            lanes += [member.execution_lane for effect, _ in outcomes for member in effect.members]
            with transitions(tx, lanes) as moves:
                if batch:
                    batch.store(moves)
                if decisions:
                    plans.record(moves, decisions, self._lease.token)
                outbox.record(moves, outcomes, self._lease.token)
            slow_down(tx, outcomes)
            self._keep_time(tx, list(left.values()))
            claim = Claim(tx, self._lease, self._destinations, left.values(), self._served)
            if not self._stopping:
                self._claim(claim)
            return claim

        claim = await self._database.write(store)
        self._in_hand = left
        del self._decisions[: len(decisions)], self._outcomes[: len(outcomes)]
        self._start(claim)
        self._intake_until = time.monotonic() + _WAIT_FOR_INTAKE if batch else 0.0
        if batch and claim.next_at <= claim.tx.now + _POLL:
            self.wake()  # The loop is resting on what its own last turn saw.
        for chore in claim.chores:
            await self._database.write(chore)

    def _claim(self, claim: Claim) -> None:
        claim.take(self._scope)

    def _keep_time(self, tx: Transaction, in_hand: Sequence[Claimed]) -> None:
        was = self._last_time or queues.latest_time(tx)
        if has_stepped_back := tx.now < was - _CLOCK_JITTER:
            log.warning("the clock has stepped back by %.0f s", was - tx.now)
            queues.follow_clock_back(tx, self._scope, was)
            self._destinations.reset_breakers()
        if in_hand and (has_stepped_back or tx.now >= self._renew_at):
            queues.renew(tx, in_hand, self._lease)

    def _start(self, claim: Claim) -> None:
        now = claim.tx.now
        if not now < self._renew_at <= now + self._lease.seconds / 3:
            self._renew_at = now + self._lease.seconds / 3
        self._last_time, self.next_at, self.scheduled = now, claim.next_at, claim.scheduled
        if not (self._stopping or self._in_hand):  # What failed elsewhere has been given up or discarded.
            self._destinations.reset_breakers(but=claim.scheduled)
        self._plan_all(list(filter(self._hold, claim.executions)), claim.active_mutes)
        for effect in filter(self._hold, claim.effects):
            self._spawn(self._send(effect))
        self._outcomes += [(effect, outcome) for effect, outcome in claim.muted if self._hold(effect)]

    def _hold(self, claimed: Claimed) -> bool:
        """False for one that is in hand already, because its lease ran out while the store was away."""
        claimed.claimed_at, self._served[claimed.queue, claimed.state] = self._last_time, next(self._starts)
        return self._in_hand.setdefault((claimed.queue, claimed.key), claimed) is claimed

    def _plan_all(self, executions: Sequence[ClaimedExecution], mutes: Sequence[Mute]) -> None:
        fresh_since = time.monotonic()
        for execution in executions:
            self._spawn(self._plan(execution, mutes, fresh_since))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._crash = self._crash or (None if task.cancelled() else task.exception())
        self.wake()

    async def _plan(self, execution: ClaimedExecution, mutes: Sequence[Mute], fresh_since: float) -> None:
        self._decisions.append(await self._planner.attempt(execution, mutes, fresh_since))

    async def _send(self, effect: ClaimedEffect) -> None:
        self._outcomes.append((effect, await self._sender.attempt(effect)))
