"""Chooses what one worker starts next: fairly, within its memory, and at each destination's pace.

Queues take turns at their destination, the least recently served first. All that a worker has in hand
counts against one budget, of which a queue can take half of what the others leave.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from mcl_actions.actions.connection import Limits
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.store import approvals, ids, limits, mutes, queues
from mcl_actions.store.limits import pace_key
from mcl_actions.store.queues import Lease, Queue
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution, Outcome

_MEMORY_BUDGET, _LEAST_COST, _SMALL = 16 << 20, 8 << 10, 64 << 10
_MOST_PLANNING, _MOST_FOLDED = 2000, 5000
_BURST = 0.05
"""At rates too high for a turn for each request, this many seconds' worth go together."""
_PILE_UP_SECONDS, _SMALLEST_PILE_UP, _LARGEST_PILE_UP = 20, 5, 20
_REST_AFTER_FOLD = 30.0
"""New messages wait this long after a summary, so that a long ingestion gives few summaries."""


def _cost(claimed: Claimed) -> int:
    """An event in hand weighs twice its bytes once it is parsed. A payload stays as it is."""
    size = claimed.size * 2 if isinstance(claimed, ClaimedExecution) else claimed.size
    return _LEAST_COST if size < _LEAST_COST else min(size, _MEMORY_BUDGET // 2)


def _slots(effects: Iterable[Any]) -> int:
    """One execution's writes to one entity go together, so they count as one against `concurrency`."""
    return len({(each.execution, each.key if each.target is None else each.target) for each in effects})


@dataclass
class Claim:
    """The second half of a turn."""

    tx: Transaction
    lease: Lease
    destinations: Destinations
    in_hand: Collection[Claimed]
    served: Mapping[tuple[str, str], int]

    executions: list[ClaimedExecution] = field(default_factory=list)
    effects: list[ClaimedEffect] = field(default_factory=list)
    muted: list[tuple[ClaimedEffect, Outcome]] = field(default_factory=list)
    """Effects that were claimed only to be skipped."""
    chores: list[Callable[[Transaction], object]] = field(default_factory=list)
    """Moves that need their lanes' locks, and so a transaction of their own."""
    scheduled: set[str] = field(default_factory=set)
    """The destinations that have any work with a due time, now or later, that is not parked."""
    active_mutes: Sequence[mutes.Mute] = ()
    next_at: float = math.inf

    @cached_property
    def _bytes(self) -> Counter[str]:
        by_queue = Counter[str]()
        for each in self.in_hand:
            by_queue[each.queue] += _cost(each)
        return by_queue

    def take(self, scope: str) -> None:
        due, found = defaultdict[str, list[Queue]](list), queues.scan(self.tx, scope)
        self.scheduled = {queue.destination for queue in found if queue.state is not X.PARKED}
        for queue in sorted(found, key=lambda queue: self.served.get((queue.name, queue.state), 0)):
            if not self._has_come(queue.due_at):
                continue
            if chore := self._chore_for(scope, queue):
                self.chores.append(chore)
                self.next_at = self.tx.now
            else:
                due[queue.destination].append(queue)
        if due:
            self.active_mutes = mutes.active(self.tx)
            self._take_executions(due.pop(ids.LOOKUPS, []))
            self._take_effects(due)

    def _has_come(self, moment: float) -> bool:
        if moment > self.tx.now:
            self.next_at = min(self.next_at, moment)
        return moment <= self.tx.now

    def _chore_for(self, scope: str, queue: Queue) -> Callable[[Transaction], object] | None:
        if queue.state in (X.PLANNING, E.RUNNING):
            return partial(queues.hand_back, scope=scope, ending_by=self.tx.now)
        if queue.state is E.READY and (breaker := self.destinations.breaker(queue.destination)).is_down:
            return partial(queues.fail_fast, queue=queue, reason=str(breaker.error))
        return partial(queues.wake, queue=queue) if queue.state is X.PARKED else None

    def _share_out(self, room: int, own: Sequence[Queue], *, probing: bool) -> Iterator[Any]:
        """The first rows of each queue in turn. What one leaves of its share goes to those after it."""
        has_more = False
        for number, queue in enumerate(own if room > 0 else ()):
            spare = (_MEMORY_BUDGET - self._bytes.total() - self._bytes[queue.name]) // 2
            share = math.ceil(room / (len(own) - number))
            most = min(share, max(spare // _LEAST_COST, not self._bytes[queue.name]))
            rows = queues.due(self.tx, queue, most, probing=probing) if most > 0 else []
            for row in rows:
                is_first = not self._bytes[queue.name] and (spare > 0 or _cost(row) <= _SMALL)
                if (spare := spare - _cost(row)) < 0 and not is_first:
                    break
                self._bytes[queue.name] += _cost(row)
                room -= 1
                yield row
            else:
                has_more |= len(rows) == share > 0
        if has_more and room > 0:
            self.next_at = self.tx.now

    def _take_executions(self, due: Sequence[Queue]) -> None:
        """While look-ups fail, those that have failed go one at a time, and the others pass them."""
        breaker = self.destinations.breaker(ids.LOOKUPS)
        for state in (X.READY, X.REPLANNING):
            own, is_retry = [queue for queue in due if queue.state is state], state is X.REPLANNING
            if own and (not is_retry or self._has_come(breaker.paused_until)):
                room = breaker.width(_MOST_PLANNING) if is_retry else _MOST_PLANNING
                room -= sum(isinstance(it, ClaimedExecution) and it.state == state for it in self.in_hand)
                self.executions += self._share_out(room, own, probing=is_retry and breaker.is_down)
        queues.claim_executions(self.tx, self.executions, self.lease)

    def _take_effects(self, due: dict[str, list[Queue]]) -> None:
        tx, found = self.tx, list[ClaimedEffect]()
        rates = {name: self.destinations.limits(name).rate for name in due}
        spendable = [pace_key(name) for name, rate in rates.items() if rate]
        closed = limits.closed_paces(tx, [pace_key(name) for name in due], to_spend=spendable)
        sending = [each for each in self.in_hand if isinstance(each, ClaimedEffect)]
        for name, own in due.items():
            breaker, rate = self.destinations.breaker(name), rates[name]
            if self._has_come(max(breaker.paused_until, closed.get(pace_key(name), 0.0))):
                room = breaker.width(self.destinations.limits(name).concurrency)
                room -= _slots(each for each in sending if each.destination == name)
                room = min(room, max(1, int(_BURST / rate.interval))) if rate else room
                found += self._share_out(room, own, probing=breaker.is_down)
        self.effects = chosen = self._at_their_pace([each for each in found if not self._skip_if_muted(each)])
        if writes := [each for each in chosen if each.target is not None and not rates[each.destination]]:
            chosen += queues.with_same_target(tx, writes)
        self._fold(chosen)
        queues.claim_effects(tx, [*chosen, *(effect for effect, _ in self.muted)], self.lease)
        approvals.note_messages(tx, chosen)
        if _slots(chosen) < len(found):  # Some took no room, which others can have.
            self.next_at = tx.now

    def _skip_if_muted(self, effect: ClaimedEffect) -> bool:
        """A digest has no entity, and is sent: its members were not muted when they joined it."""
        can_be_muted = effect.entity and not effect.ignores_mutes
        if why := can_be_muted and mutes.why_muted(self.active_mutes, effect.pipeline, effect.entity):
            self.muted.append((effect, Outcome(E.SKIPPED, why, effect.streak)))
        return bool(why)

    def _at_their_pace(self, effects: Sequence[ClaimedEffect]) -> list[ClaimedEffect]:
        """Those whose channels are open. The others are not due until then."""
        tx, serial = self.tx, [each for each in effects if each.channel_lane is not None]
        paces = {each.key: pace_key(each.destination, each.channel) for each in serial}
        rests = {each.key: pace_key(each.channel_lane, each.step) for each in serial if each.foldable}
        closed = limits.closed_paces(tx, [*paces.values(), *rests.values()], to_spend=paces.values())
        chosen, postponed, spent = [], {}, dict[str, float]()
        for effect in effects:
            pace, rates = paces.get(effect.key, ""), self.destinations.limits(effect.destination)
            if opens_at := max(closed.get(pace, 0.0), closed.get(rests.get(effect.key, ""), 0.0)):
                postponed[effect.key] = opens_at
                continue
            chosen.append(effect)
            if pace and rates.channel_rate:
                closed[pace] = spent[pace] = tx.now + rates.channel_rate.interval
            if rates.rate:
                whole = pace_key(effect.destination)
                spent[whole] = spent.get(whole, tx.now) + rates.rate.interval
        queues.postpone(tx, postponed)
        limits.close_paces(tx, spent)
        self.next_at = min(self.next_at, *spent.values(), math.inf)
        return chosen

    def _fold(self, chosen: list[ClaimedEffect]) -> None:
        """Where messages have piled up for a channel, those like the first go with it, as one summary."""
        foldable = [each for each in chosen if each.foldable]
        sizes = queues.pile_sizes(self.tx, [each.channel_lane for each in foldable])
        taken = {each.key for each in chosen} | {effect.key for effect, _ in self.muted}
        for first in foldable:
            enough = _pile_up(self.destinations.limits(first.destination))
            if sizes.pop(first.channel_lane, 0) < enough:
                continue
            alike, passed_over = [first], set()
            for other in queues.pile(self.tx, first.channel_lane, _MOST_FOLDED):
                is_alike = other.foldable and (other.step, other.revision) == (first.step, first.revision)
                if is_alike and other.key not in taken and other.lane not in passed_over:
                    alike += [] if self._skip_if_muted(other) else [other]
                elif other.key != first.key:
                    passed_over.add(other.lane)
            if len(alike) >= enough:
                first.folded, first.size = sorted(alike, key=lambda it: it.key), sum(it.size for it in alike)


def _pile_up(limits: Limits) -> int:
    """How many waiting messages make a pile-up: fewer where each takes longer."""
    slowest = max((rate.interval for rate in (limits.rate, limits.channel_rate) if rate), default=0.0)
    return max(_SMALLEST_PILE_UP, int(_PILE_UP_SECONDS / max(slowest, _PILE_UP_SECONDS / _LARGEST_PILE_UP)))


def slow_down(tx: Transaction, outcomes: Sequence[tuple[ClaimedEffect, Outcome]]) -> None:
    """`Retry-After` pauses a whole destination, and a summary is followed by a rest."""
    pauses, rests = dict[str, float](), {}
    for effect, outcome in outcomes:
        if outcome.state is E.THROTTLED:
            key = pace_key(effect.destination)
            pauses[key] = max(pauses.get(key, 0.0), tx.now + outcome.delay)
        elif effect.folded and outcome.state is E.DONE:
            rests[pace_key(effect.channel_lane, effect.step)] = tx.now + _REST_AFTER_FOLD
    closed = limits.closed_paces(tx, pauses, to_spend=pauses)
    limits.close_paces(tx, {key: max(until, closed.get(key, 0.0)) for key, until in pauses.items()})
    limits.close_paces(tx, rests, limits.REST)
