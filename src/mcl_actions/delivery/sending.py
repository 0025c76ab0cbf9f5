"""Makes one attempt at one effect."""

import asyncio
import math
import time
from collections.abc import Mapping

import orjson

from mcl_actions.actions.action import Attempt, Performed, Reply, Withheld
from mcl_actions.actions.calling import call
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.delivery.planning import Revisions
from mcl_actions.delivery.retrying import FAILURES
from mcl_actions.errors import Refused, Unavailable
from mcl_actions.pipelines.pipeline import Step
from mcl_actions.secrets import redact
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.work import ClaimedEffect, Outcome

_REPLY_LENGTH = 1000


class Sender:
    def __init__(self, revisions: Revisions, metrics: Metrics) -> None:
        self.metrics, self._revisions, self._destinations = metrics, revisions, revisions.destinations

    async def attempt(self, effect: ClaimedEffect) -> Outcome:
        breaker = self._destinations.breaker(effect.destination)
        now, began = effect.claimed_at, time.perf_counter()
        try:
            step = (await self._revisions.get(effect.revision)).step(effect.step)
            if step.hours and effect.state == E.RETRYING and not step.hours.includes(now):
                streak, delay = effect.streak._replace(failing_since=None), step.hours.opens_after(now) - now
                return Outcome(E.RETRYING, f"waiting for {step.hours}", streak, delay)
            outcome = _outcome(effect, step, await self._perform(effect, step))
            breaker.succeeded(now)
        except FAILURES as error:
            outcome = breaker.judge(effect, error, self._revisions.database.now())
        self.metrics.attempted(effect.destination, outcome.state.status, time.perf_counter() - began)
        return outcome

    async def _perform(self, effect: ClaimedEffect, step: Step) -> Reply:
        payloads = [orjson.loads(each.payload) for each in effect.members]
        attempt = Attempt(
            effect.id,
            step.action.fold(payloads) if effect.folded else payloads[0],
            effect.pipeline,
            effect.execution_id,
            effect.created_at,
            self._destinations.client(step),
            effect.tried,
            orjson.loads(effect.earlier) if effect.earlier and not effect.folded else None,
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


def _outcome(effect: ClaimedEffect, step: Step, reply: Reply) -> Outcome:
    streak = effect.streak._replace(attempts=effect.attempts + 1)
    if isinstance(reply, Withheld):
        return Outcome(E.SKIPPED, redact(reply.reason), streak)
    if not isinstance(reply, Performed):
        reply = Performed("" if reply is None else str(reply), reply if isinstance(reply, Mapping) else {})
    is_needed = step.result_name or (effect.thread and reply.result)
    try:
        result = orjson.dumps(dict(reply.result)) if is_needed else None
    except TypeError as error:
        raise Refused(f"{step.name} was performed, but its result is not JSON: {error}") from None
    folded = f"folded into a summary of {len(effect.folded)}: " if effect.folded else ""
    return Outcome(E.DONE, folded + redact(reply.reply)[:_REPLY_LENGTH], streak, result=result)
