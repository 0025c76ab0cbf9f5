"""What a failure means: for the one request, and for its destination."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.errors import DeliveryError, Error, Misconfigured, Refused, Unavailable, http_failure
from mcl_actions.secrets import redact
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.work import ClaimedEffect, ClaimedExecution, Outcome, Streak

Answer = TypeVar("Answer")

FAILURES = (Exception, SystemExit, asyncio.CancelledError)
"""All that a plugin may raise."""
FIRST_DELAY, LONGEST_DELAY, LONGEST_PROBE_DELAY = 1.0, 60.0, 8.0
FAILURES_TO_TRIP = 3
STRIKES_TO_FAIL = 6
TRIES_OF_A_BUG = 3
_REASON_LENGTH = 1000
_OF_FILES = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)

log = logging.getLogger(__name__)


def backoff(failures: int, longest: float = LONGEST_DELAY) -> float:
    """Doubles with each failure. The jitter keeps a backlog from returning all at once."""
    ceiling = min(longest, FIRST_DELAY * 2 ** min(failures, 16))
    return random.uniform(max(FIRST_DELAY, ceiling / 2), ceiling)


class CircuitBreaker:
    """One destination's health, as this worker sees it.

    After a failure it lets one request through at a time. Once several different ones have failed in a row
    it also waits between them. Any answer from the destination resets it.
    """

    def __init__(self, name: str, retry_for: float) -> None:
        self.name, self._retry_for = name, retry_for
        self.failing_since, self._last_success = 0.0, float("-inf")
        self.reset()

    def reset(self) -> None:
        self.error: DeliveryError | None = None
        self.paused_until, self._probes, self._failed = 0.0, 0, set[str]()

    @property
    def is_down(self) -> bool:
        return len(self._failed) >= FAILURES_TO_TRIP

    def width(self, concurrency: int) -> int:
        return 1 if self.error else concurrency

    def succeeded(self, began: float) -> None:
        self._last_success = max(self._last_success, began)
        if self.error:
            log.info("%s answers again", self.name)
            self.reset()

    def judge(self, work: ClaimedExecution | ClaimedEffect, raised: BaseException, now: float) -> Outcome:
        """Decide between trying again and failing. A cancellation from outside, not a plugin's, is raised."""
        task = asyncio.current_task()
        if isinstance(raised, asyncio.CancelledError) and task and task.cancelling():
            raise raised
        state, reason, *_ = outcome = self._judge(work, raised, now)
        if state is E.FAILED:
            where = {"pipeline": work.pipeline, "execution": work.execution_id}
            bug = None if isinstance(raised, Error) else raised
            log.error("%s: execution %s failed: %s", *where.values(), reason, exc_info=bug, extra=where)
        return outcome

    def _judge(self, work: ClaimedExecution | ClaimedEffect, raised: BaseException, now: float) -> Outcome:
        reason = reason_of((error := _classified(raised)) or raised)
        since = work.claimed_at if work.failing_since is None else work.failing_since
        streak = Streak(work.attempts + 1, work.strikes, since)
        if isinstance(error, Refused):
            self.reset()
            return Outcome(E.FAILED, reason, streak)
        if error is None:
            streak = streak._replace(strikes=streak.strikes + 1)
            state = E.FAILED if streak.strikes >= TRIES_OF_A_BUG else E.RETRYING
            return Outcome(state, reason, streak, backoff(streak.attempts))
        sent_while_up = not self.is_down or work.claimed_at <= self.failing_since
        if error.ambiguous and self._last_success >= since and sent_while_up:
            streak = streak._replace(strikes=streak.strikes + 1)
            if streak.strikes >= STRIKES_TO_FAIL:
                self.reset()
                return Outcome(E.FAILED, f"{reason} (again and again, while others succeed)", streak)
        self._note(work.id, error, reason, now)
        if isinstance(error, Unavailable) and now - since >= self._retry_for:
            return Outcome(E.FAILED, f"{reason} (gave up after {streak.attempts} attempts)", streak)
        if isinstance(error, Misconfigured) and not error.ambiguous:
            # Time spent on a broken set-up does not count towards giving up.
            streak = streak._replace(failing_since=None)
        if error.retry_after:
            return Outcome(E.THROTTLED, reason, streak, min(error.retry_after, self._retry_for))
        return Outcome(E.RETRYING, reason, streak, backoff(streak.attempts))

    def _note(self, request: str, error: DeliveryError, reason: str, now: float) -> None:
        if self.error is None:
            log.warning("%s: %s; the work is kept and will be tried again", self.name, reason)
            self.failing_since = now
        self.error = Misconfigured(reason) if isinstance(error, Misconfigured) else Unavailable(reason)
        if not self.is_down and not error.retry_after:  # One that asks for a pause is not down.
            self._failed.add(request)
        if self.is_down and now >= self.paused_until:
            self.paused_until = now + backoff(self._probes, LONGEST_PROBE_DELAY)
            self._probes += 1


class NotAsked(Unavailable):
    """No request was made, because DataHub is known to be down or the caller cannot wait for it."""


@dataclass(slots=True)
class GuardedCatalogue:
    """The catalogue as one execution sees it: behind a breaker, so that an outage is probed, not hammered."""

    _catalogue: Catalogue | None
    _breaker: CircuitBreaker
    _began: float = 0.0
    _is_probe: bool = False
    has_failed: bool = False

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        return await self._ask(lambda catalogue: catalogue.aspects(urn, names))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self._ask(lambda catalogue: catalogue.related(urn, direction, types))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self._ask(lambda catalogue: catalogue.named(entity_type, name))

    async def _ask(self, question: Callable[[Catalogue], Awaitable[Answer]]) -> Answer:
        if self._catalogue is None or (self._breaker.is_down and not self._is_probe):
            raise NotAsked(str(self._breaker.error))
        try:
            answer = await question(self._catalogue)
        except DeliveryError:
            self.has_failed = True
            raise
        self._breaker.succeeded(self._began)
        return answer


def _classified(error: BaseException) -> DeliveryError | None:
    """None for a bug. A plugin's HTTP and network errors are judged as ours, without its author's help."""
    if isinstance(error, Error):
        return error if isinstance(error, DeliveryError) else Refused(str(error))
    response: Any = getattr(error, "response", None)  # As httpx and requests have it.
    if isinstance(status := getattr(response, "status_code", None), int):
        return http_failure("the service", status, "", getattr(response, "headers", {}).get("Retry-After"))
    is_of_network = isinstance(error, OSError) and not isinstance(error, _OF_FILES)
    if is_of_network or any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
        return Unavailable(reason_of(error), ambiguous=True)
    return None


def reason_of(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return redact(text)[:_REASON_LENGTH]
