"""Makes one attempt at one effect."""

import asyncio
import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import orjson

from mcl_actions.actions.action import Attempt, Performed, Reply, Withheld
from mcl_actions.actions.calling import call
from mcl_actions.delivery.failures import FAILURES
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.delivery.retrying import after_failure
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.errors import Refused, Unavailable
from mcl_actions.pipelines.pipeline import Step
from mcl_actions.secrets import redact
from mcl_actions.store import outbox
from mcl_actions.store.states import EffectState
from mcl_actions.store.work import ClaimedEffect, Outcome

_REPLY_LENGTH = 1000
_LOOK_AGAIN_IN = 1.0


class _CalledOff(Exception):
    """The effect goes back to the store, where the next claim finds out what is to become of it."""


class Sender:
    def __init__(self, revisions: Revisions, metrics: Metrics) -> None:
        self.metrics = metrics
        self._revisions = revisions
        self._destinations = revisions.destinations
        self._may_go_on = revisions.database.batched(outbox.may_go_on)

    async def attempt(self, effect: ClaimedEffect) -> Outcome:
        breaker = self._destinations.breaker(effect.destination)
        now = effect.claimed_at
        began = time.perf_counter()
        try:
            step = await self._revisions.step_of(effect)
            if step.hours and not step.hours.includes(now):
                return postponed(effect, f"waiting for {step.hours}", step.hours.opens_after(now) - now)
            outcome = _outcome(effect, step, await self._perform(effect, step))
            breaker.succeeded(now)
        except _CalledOff:
            return postponed(effect, "it was muted or called off before it was sent", _LOOK_AGAIN_IN)
        except FAILURES as error:
            ended_at = self._revisions.database.now()
            outcome = after_failure(effect, error, breaker, ended_at, self._destinations.delivery.retry_for)
        self.metrics.attempted(effect.destination, outcome.state.status, time.perf_counter() - began)
        return outcome

    async def _checkpoint(self, effect: ClaimedEffect) -> None:
        if not await self._may_go_on.submit(effect):
            raise _CalledOff

    async def _perform(self, effect: ClaimedEffect, step: Step) -> Reply:
        if effect.folded:
            members = [orjson.loads(each.payload) | {"earlier": _earlier(each)} for each in effect.folded]
            payload = step.action.fold(members)
        else:
            payload = orjson.loads(effect.payload)
        attempt = Attempt(
            id=effect.id,
            payload=payload,
            pipeline=effect.pipeline,
            execution_id=effect.execution_id,
            received_at=effect.created_at,
            client=self._destinations.client(step),
            is_repeat=effect.tried,
            earlier=_earlier(effect),
            finding=effect.finding,
            stage=effect.stage,
            original_name=effect.original_name,
            checkpoint=partial(self._checkpoint, effect),
        )
        seconds = self._destinations.timeout(effect.destination)
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds) as timeout:
                return await call(step.action.perform, attempt)
        except TimeoutError:
            if not timeout.expired():
                raise
            message = f"{step.name} gave no answer within {seconds:g} s"
            raise Unavailable(message, ambiguous=step.connection is None) from None


def postponed(effect: ClaimedEffect, reason: str, delay: float) -> Outcome:
    """The wait does not count towards giving up."""
    streak = effect.streak._replace(failing_since=None)
    return Outcome(EffectState.POSTPONED, reason, streak, delay, was_attempted=False)


def _earlier(effect: ClaimedEffect) -> Any:
    return orjson.loads(effect.earlier) if effect.earlier else None


def _outcome(effect: ClaimedEffect, step: Step, reply: Reply) -> Outcome:
    streak = effect.streak._replace(attempts=effect.attempts + 1)
    if isinstance(reply, Withheld):
        return Outcome(EffectState.SKIPPED, redact(reply.reason), streak)
    if not isinstance(reply, Performed):
        text = "" if reply is None else str(reply)
        reply = Performed(text, reply if isinstance(reply, Mapping) else {})
    is_needed = step.result_name or (effect.thread and reply.result)
    try:
        result = orjson.dumps(dict(reply.result)) if is_needed else None
    except TypeError as error:
        raise Refused(f"{step.name} was performed, but its result is not JSON: {error}") from None
    text = redact(reply.reply)[:_REPLY_LENGTH]
    if effect.folded:
        text = f"folded into a summary of {len(effect.folded)}: {text}"
    return Outcome(EffectState.DONE, text, streak, result=result)
