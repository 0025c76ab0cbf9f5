"""Chooses what one worker starts next: fairly, within its memory, and at each destination's pace.

Queues take turns at their destination, the least recently served first. All that a worker has in hand
counts against one budget, of which a queue can take half of what the others leave.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from mcl_actions.delivery import approving, folding, pacing
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.delivery.sending import postponed
from mcl_actions.store import ids, mutes, pauses, queues
from mcl_actions.store.mutes import Mute, mute_of
from mcl_actions.store.queues import Lease, Queue
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import EffectState, ExecutionState
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution, Outcome

_MEMORY_BUDGET = 16 << 20
_LEAST_COST = 8 << 10
_SMALL = 64 << 10
_MOST_PLANNING = 2000
_BURST = 0.05
"""At rates too high for a turn for each request, this many seconds' worth go together."""
_AT_REST = (ExecutionState.PARKED, EffectState.POSTPONED)


def _cost(claimed: Claimed) -> int:
    """An event in hand weighs twice its bytes once it is parsed. A payload stays as it is."""
    size = claimed.size * 2 if isinstance(claimed, ClaimedExecution) else claimed.size
    return max(_LEAST_COST, min(size, _MEMORY_BUDGET // 2))


def _slots(effects: Iterable[ClaimedEffect]) -> int:
    """One execution's writes to one entity go together, so they count as one against `concurrency`."""
    return len({(each.execution, each.key if each.target is None else each.target) for each in effects})


@dataclass
class Claim:
    """Chooses and leases the work that this worker starts next."""

    tx: Transaction
    lease: Lease
    destinations: Destinations
    in_hand: Collection[Claimed]
    last_served: Mapping[tuple[str, str], int]
    executions: list[ClaimedExecution] = field(default_factory=list)
    effects: list[ClaimedEffect] = field(default_factory=list)
    unsent: list[tuple[ClaimedEffect, Outcome]] = field(default_factory=list)
    """Effects that were claimed only to be skipped or postponed."""
    moves_to_make: list[Callable[[Transaction], object]] = field(default_factory=list)
    """They need their lanes' locks, and so each a transaction of its own."""
    scheduled: set[str] = field(default_factory=set)
    """The destinations that have any work with a due time, now or later, that is not parked or postponed."""
    active_mutes: Sequence[Mute] = ()
    next_at: float = math.inf

    @cached_property
    def _bytes(self) -> Counter[str]:
        """What is in hand, by queue."""
        by_queue = Counter[str]()
        for each in self.in_hand:
            by_queue[each.queue] += _cost(each)
        return by_queue

    def take(self, scope: str) -> None:
        found = queues.scan(self.tx, scope)
        self.scheduled = {queue.destination for queue in found if queue.state not in _AT_REST}
        waking = {
            each.name for each in found if each.state is ExecutionState.PARKED and self._has_come(each.due_at)
        }
        due: defaultdict[str, list[Queue]] = defaultdict(list)
        for queue in sorted(found, key=lambda queue: self.last_served.get((queue.name, queue.state), 0)):
            if not self._has_come(queue.due_at):
                continue
            if move := self._move_for(scope, queue):
                self.moves_to_make.append(move)
                self.next_at = self.tx.now
            elif folding.is_gathering(self.tx, queue, found, self.destinations, scope):
                self.next_at = min(self.next_at, queue.due_at + folding.LONGEST_GATHERING)
            elif queue.name not in waking:  # What was parked is older, and goes first.
                due[queue.destination].append(queue)
        if due:
            self.active_mutes = mutes.active(self.tx)
            self._take_executions(due.pop(ids.LOOKUPS, []))
            self._take_effects(due)

    def _has_come(self, moment: float) -> bool:
        """One that has not is noted in `next_at`."""
        if moment > self.tx.now:
            self.next_at = min(self.next_at, moment)
        return moment <= self.tx.now

    def _move_for(self, scope: str, queue: Queue) -> Callable[[Transaction], object] | None:
        """For a queue whose due rows are not to be claimed."""
        if queue.state in (ExecutionState.PLANNING, EffectState.RUNNING):
            return partial(queues.hand_back, scope=scope, ending_by=self.tx.now)
        if queue.state is ExecutionState.PARKED:
            return partial(queues.wake_parked, queue=queue)
        if queue.state is EffectState.POSTPONED:
            return partial(queues.wake_postponed, queue=queue)
        breaker = self.destinations.breaker(queue.destination)
        if queue.state is EffectState.READY and breaker.is_down:
            return partial(queues.fail_fast, queue=queue, reason=str(breaker.error))
        return None

    def _share_out(self, room: int, sharing: Sequence[Queue], *, probing: bool) -> list[Any]:
        """The first rows of each queue in turn. What one leaves of its share goes to those after it."""
        taken: list[Any] = []
        may_have_more = False
        for place, queue in enumerate(sharing):
            share = math.ceil((room - len(taken)) / (len(sharing) - place))
            if share > 0:
                rows = self._take_from(queue, share, probing)
                taken += rows
                may_have_more |= len(rows) == share
        if may_have_more and len(taken) < room:
            self.next_at = self.tx.now
        return taken

    def _take_from(self, queue: Queue, share: int, probing: bool) -> list[Any]:
        """Up to `share` due rows, within half of the memory that is free.

        A queue with nothing in hand may overdraw by one row, or a large event would never run.
        """
        spare = (_MEMORY_BUDGET - self._bytes.total() - self._bytes[queue.name]) // 2
        at_least = 1 if self._bytes[queue.name] == 0 else 0
        most = min(share, max(spare // _LEAST_COST, at_least))
        if most == 0:
            return []
        taken = []
        for row in queues.due(self.tx, queue, most, probing=probing):
            cost = _cost(row)
            is_idle = self._bytes[queue.name] == 0
            may_overdraw = is_idle and (spare > 0 or cost <= _SMALL)
            if cost > spare and not may_overdraw:
                break
            spare -= cost
            self._bytes[queue.name] += cost
            taken.append(row)
        return taken

    def _take_executions(self, due: Sequence[Queue]) -> None:
        """While look-ups fail, those that have failed go one at a time, and the others pass them."""
        breaker = self.destinations.breaker(ids.LOOKUPS)
        fresh = [queue for queue in due if queue.state is ExecutionState.READY]
        failed = [queue for queue in due if queue.state is ExecutionState.REPLANNING]
        if fresh:
            room = _MOST_PLANNING - self._planning_in_hand(ExecutionState.READY)
            self.executions += self._share_out(room, fresh, probing=False)
        if failed and self._has_come(breaker.paused_until):
            room = breaker.width(_MOST_PLANNING) - self._planning_in_hand(ExecutionState.REPLANNING)
            self.executions += self._share_out(room, failed, probing=breaker.is_down)
        queues.claim_executions(self.tx, self.executions, self.lease)

    def _planning_in_hand(self, claimed_from: ExecutionState) -> int:
        return sum(isinstance(each, ClaimedExecution) and each.state == claimed_from for each in self.in_hand)

    def _take_effects(self, due: Mapping[str, list[Queue]]) -> None:
        tx = self.tx
        found = self._due_effects(due)
        paced = pacing.at_their_pace(
            tx, [each for each in found if not self._set_aside(each)], self.destinations
        )
        self.effects = paced.effects
        self.next_at = min(self.next_at, paced.next_at)

        unpaced_writes = [
            each
            for each in self.effects
            if each.target and not self.destinations.limits(each.destination).rate
        ]
        if unpaced_writes:
            self.effects += queues.with_same_target(tx, unpaced_writes)
        taken = {each.key for each in self.effects} | {each.key for each, _ in self.unsent}
        folding.fold(tx, self.effects, taken, self.destinations, self._set_aside)

        queues.claim_effects(tx, [*self.effects, *(each for each, _ in self.unsent)], self.lease)
        approving.remember_messages(tx, self.effects)
        if _slots(self.effects) < len(found):  # Some took no room, which others can have.
            self.next_at = tx.now

    def _due_effects(self, due: Mapping[str, list[Queue]]) -> list[ClaimedEffect]:
        """As many as each destination has room for."""
        keys = {name: pauses.key_of(name) for name in due}
        with_a_rate = [keys[name] for name in due if self.destinations.limits(name).rate]
        paused = pauses.in_force(self.tx, keys.values(), locking=with_a_rate)
        sending = [each for each in self.in_hand if isinstance(each, ClaimedEffect)]
        found = []
        for name, its_queues in due.items():
            breaker = self.destinations.breaker(name)
            limits = self.destinations.limits(name)
            if not self._has_come(max(breaker.paused_until, paused.get(keys[name], 0.0))):
                continue
            room = breaker.width(limits.concurrency) - _slots(
                each for each in sending if each.destination == name
            )
            if limits.rate:
                room = min(room, max(1, int(_BURST / limits.rate.interval)))
            found += self._share_out(room, its_queues, probing=breaker.is_down)
        return found

    def _set_aside(self, effect: ClaimedEffect) -> bool:
        """True if it must not be sent now. A mute skips one event's news, and puts off any other."""
        mute = mute_of(self.active_mutes, effect)
        if effect.is_withdrawn:
            outcome = Outcome(
                EffectState.SKIPPED, "the finding has moved on", effect.streak, was_attempted=False
            )
        elif mute and (effect.finding or not effect.entity):
            outcome = postponed(effect, mute.why, mute.until - self.tx.now)
        elif mute:
            outcome = Outcome(EffectState.SKIPPED, mute.why, effect.streak, was_attempted=False)
        else:
            return False
        self.unsent.append((effect, outcome))
        return True
