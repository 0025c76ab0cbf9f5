"""What a failure means: for the one request, and for its destination."""

import asyncio
import logging
import math

from mcl_actions.delivery.breaker import CircuitBreaker
from mcl_actions.delivery.failures import classified, reason_of
from mcl_actions.errors import Error, Misconfigured, Refused, Unavailable
from mcl_actions.retry import backoff
from mcl_actions.store.states import EffectState
from mcl_actions.store.work import Claimed, Outcome, Streak

LONGEST_DELAY = 60.0
STRIKES_TO_FAIL = 6
TRIES_OF_A_BUG = 3

log = logging.getLogger(__name__)


def after_failure(
    work: Claimed, raised: BaseException, breaker: CircuitBreaker, now: float, retry_for: float
) -> Outcome:
    """Decide between trying again and failing. A cancellation from outside, not a plugin's, is raised."""
    task = asyncio.current_task()
    if isinstance(raised, asyncio.CancelledError) and task and task.cancelling():
        raise raised
    outcome = _outcome(work, raised, breaker, now, retry_for)
    if outcome.state is EffectState.FAILED:
        bug = None if isinstance(raised, Error) else raised
        context = {"pipeline": work.pipeline, "execution": work.execution_id}
        message = "%s: execution %s failed: %s"
        log.error(message, work.pipeline, work.execution_id, outcome.reply, exc_info=bug, extra=context)
    return outcome


def _outcome(
    work: Claimed, raised: BaseException, breaker: CircuitBreaker, now: float, retry_for: float
) -> Outcome:
    error = classified(raised)
    reason = reason_of(error or raised)
    since = work.claimed_at if work.failing_since is None else work.failing_since
    streak = Streak(work.attempts + 1, work.strikes, since)
    delay = backoff(streak.attempts + 1, LONGEST_DELAY)

    if isinstance(error, Refused):
        breaker.reset()
        return Outcome(EffectState.FAILED, reason, streak)
    if error is None:
        streak = streak._replace(strikes=streak.strikes + 1)
        state = EffectState.FAILED if streak.strikes >= TRIES_OF_A_BUG else EffectState.RETRYING
        return Outcome(state, reason, streak, delay)

    was_sent_while_up = not breaker.is_down or work.claimed_at <= breaker.failing_since
    if error.ambiguous and breaker.last_success >= since and was_sent_while_up:
        streak = streak._replace(strikes=streak.strikes + 1)
        if streak.strikes >= STRIKES_TO_FAIL:
            breaker.reset()
            return Outcome(EffectState.FAILED, f"{reason} (again and again, while others succeed)", streak)

    breaker.failed(error, now, f"{work.queue} {work.key}")
    # A finding has one execution for each step, however long the outage, so there is no backlog to bound.
    patience = math.inf if work.finding else retry_for
    if isinstance(error, Unavailable) and now - since >= patience:
        return Outcome(EffectState.FAILED, f"{reason} (gave up after {streak.attempts} attempts)", streak)
    if isinstance(error, Misconfigured) and not error.ambiguous:
        # Time spent on a broken set-up does not count towards giving up.
        streak = streak._replace(failing_since=None)
    if error.retry_after:
        return Outcome(EffectState.THROTTLED, reason, streak, min(error.retry_after, retry_for))
    return Outcome(EffectState.RETRYING, reason, streak, delay)
