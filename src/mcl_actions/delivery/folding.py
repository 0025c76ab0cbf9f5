"""Which messages go to their channel together, as one summary, and how long they wait for each other.

Messages about events fold once they pile up. Those about findings fold whenever they are due together.
"""

from collections.abc import Callable, Collection, Sequence

from mcl_actions.actions.connection import Limits
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.store import ids, queues
from mcl_actions.store.findings import schedule
from mcl_actions.store.queues import Queue
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import EffectState, ExecutionState, Purpose
from mcl_actions.store.work import ClaimedEffect

LONGEST_GATHERING = 30.0
"""The longest that findings' messages wait for others that are on their way."""
PAUSE_AFTER_SUMMARY = 30.0
"""A step's new messages wait this long after its summary, so that a long ingestion gives few of them."""

_MOST_FOLDED = 5000
_PILE_UP_SECONDS = 20
_SMALLEST_PILE_UP = 5
_LARGEST_PILE_UP = 20


def is_gathering(
    tx: Transaction, queue: Queue, others: Sequence[Queue], destinations: Destinations, scope: str
) -> bool:
    """Whether a queue of findings' messages should wait, because more of them are about to join it."""
    pipeline = ids.pipeline_in(queue.name)
    ahead = destinations.ahead_of_messages.get((pipeline, queue.destination))
    if ahead is None or queue.state is not EffectState.READY or tx.now >= queue.due_at + LONGEST_GATHERING:
        return False
    for other in others:
        is_upstream = other.destination == ids.LOOKUPS or other.destination in ahead
        if is_upstream and ids.pipeline_in(other.name) == pipeline:
            is_running = other.state in (ExecutionState.PLANNING, EffectState.RUNNING)
            is_next = other.state in (ExecutionState.READY, EffectState.READY) and other.due_at <= tx.now
            # Two queues of messages that each waited for the other would never start.
            is_of_messages = (pipeline, other.destination) in destinations.ahead_of_messages
            if is_running or (is_next and not is_of_messages):
                return True
    return schedule.is_busy(tx, ids.live_scope(scope) or scope)


def fold(
    tx: Transaction,
    leads: Sequence[ClaimedEffect],
    taken: Collection[int],
    destinations: Destinations,
    set_aside: Callable[[ClaimedEffect], bool],
) -> None:
    """Give each lead the messages like it that wait for its channel, if there are enough.

    `taken` are the keys of all that this turn has chosen. `set_aside` is true for one that must not go now.
    """
    foldable = [lead for lead in leads if lead.fold_key]
    waiting = queues.count_waiting(tx, [lead.channel_lane for lead in foldable])
    for lead in foldable:
        enough = _enough_to_fold(lead, destinations.limits(lead.destination))
        if waiting.pop(lead.channel_lane, 0) < enough:
            continue
        members = [lead, *(other for other in _alike(tx, lead, taken) if not set_aside(other))]
        if len(members) >= enough:
            lead.folded = sorted(members, key=lambda member: member.key)
            lead.size = sum(member.size for member in members)


def _alike(tx: Transaction, lead: ClaimedEffect, taken: Collection[int]) -> list[ClaimedEffect]:
    """None that would pass an earlier message of its own lane."""
    alike = []
    lanes_behind = set()
    for other in queues.waiting_for(tx, lead.channel_lane, _MOST_FOLDED):
        if other.key == lead.key:
            continue
        if other.fold_key == lead.fold_key and other.key not in taken and other.lane not in lanes_behind:
            alike.append(other)
        else:
            lanes_behind.add(other.lane)
    return alike


def _enough_to_fold(lead: ClaimedEffect, limits: Limits) -> int:
    """A pile-up is fewer messages where each takes longer."""
    if lead.finding and lead.purpose == Purpose.STEP:
        return 2
    interval = max((rate.interval for rate in (limits.rate, limits.channel_rate) if rate), default=0.0)
    in_time = int(_PILE_UP_SECONDS / interval) if interval else _LARGEST_PILE_UP
    return max(_SMALLEST_PILE_UP, min(in_time, _LARGEST_PILE_UP))
