"""Keeps effects to the rates of their destinations and channels, for all workers together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mcl_actions.delivery.destinations import Destinations
from mcl_actions.delivery.folding import PAUSE_AFTER_SUMMARY
from mcl_actions.store import pauses, queues
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import EffectState
from mcl_actions.store.work import ClaimedEffect, Outcome


class Paced(NamedTuple):
    effects: list[ClaimedEffect]
    """Those that may go now."""
    next_at: float
    """When the first of the pauses that they begin is over."""


def at_their_pace(tx: Transaction, effects: Sequence[ClaimedEffect], destinations: Destinations) -> Paced:
    """An effect whose channel is paused is not due until that is over."""
    serial = [effect for effect in effects if effect.channel_lane is not None]
    channel_keys = {effect.key: pauses.key_of(effect.destination, effect.channel) for effect in serial}
    gathering_keys = {effect.key: _gathering_key(effect) for effect in serial if effect.fold_key}
    paused = pauses.in_force(
        tx, [*channel_keys.values(), *gathering_keys.values()], locking=channel_keys.values()
    )

    chosen = []
    delayed = {}
    begun: dict[str, float] = {}
    for effect in effects:
        channel_key = channel_keys.get(effect.key, "")
        until = max(paused.get(channel_key, 0.0), paused.get(gathering_keys.get(effect.key, ""), 0.0))
        if until:
            delayed[effect.key] = until
            continue
        chosen.append(effect)
        limits = destinations.limits(effect.destination)
        if channel_key and limits.channel_rate:
            begun[channel_key] = tx.now + limits.channel_rate.interval
            paused[channel_key] = begun[channel_key]
        if limits.rate:
            key = pauses.key_of(effect.destination)
            begun[key] = begun.get(key, tx.now) + limits.rate.interval
    queues.delay(tx, delayed)
    pauses.begin(tx, begun, pauses.Cause.RATE)
    return Paced(chosen, min(begun.values(), default=math.inf))


def slow_down(tx: Transaction, outcomes: Sequence[tuple[ClaimedEffect, Outcome]]) -> None:
    """`Retry-After` pauses a whole destination, and a summary its step's messages to that channel."""
    asked_for: dict[str, float] = {}
    gathering = {}
    for effect, outcome in outcomes:
        if outcome.state is EffectState.THROTTLED:
            key = pauses.key_of(effect.destination)
            asked_for[key] = max(asked_for.get(key, 0.0), tx.now + outcome.delay)
        elif effect.folded and outcome.state is EffectState.DONE:
            gathering[_gathering_key(effect)] = tx.now + PAUSE_AFTER_SUMMARY
    paused = pauses.in_force(tx, asked_for, locking=asked_for)
    longest = {key: max(until, paused.get(key, 0.0)) for key, until in asked_for.items()}
    pauses.begin(tx, longest, pauses.Cause.RATE)
    pauses.begin(tx, gathering, pauses.Cause.GATHERING)


def _gathering_key(effect: ClaimedEffect) -> str:
    return pauses.key_of(effect.channel_lane, effect.fold_key)
