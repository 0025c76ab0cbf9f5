"""How long to wait after a failure, and trying a call again in place, for work that is not stored."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

Result = TypeVar("Result")
Failure = TypeVar("Failure", bound=Exception)


def backoff(failures: int, longest: float, first: float = 1.0) -> float:
    """Doubles with each failure after the first. The jitter keeps a backlog from returning all at once."""
    ceiling = min(longest, first * 2 ** min(failures - 1, 16))
    return random.uniform(max(first, ceiling / 2), ceiling) if ceiling > first else ceiling


async def retry(
    call: Callable[[], Awaitable[Result]],
    *,
    on: type[Failure] | tuple[type[Failure], ...],
    attempts: int | None,
    longest_delay: float,
    first_delay: float = 1.0,
    on_failure: Callable[[Failure, int], object] = lambda error, attempt: None,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> Result:
    """Raises the last failure once `attempts` are spent; None tries for ever.

    Delays double, with jitter, unless the error has a `retry_after`. `on_failure` hears of every failure
    of a kind in `on`, the last included, with the attempt's number from 1.
    """

    def error_of(state: tenacity.RetryCallState) -> Failure:
        assert state.outcome is not None
        error = state.outcome.exception()
        assert isinstance(error, on)
        return error

    async def attempt() -> Result:  # tenacity would not await what a lambda returns.
        return await call()

    def report(state: tenacity.RetryCallState) -> None:
        on_failure(error_of(state), state.attempt_number)

    def delay(state: tenacity.RetryCallState) -> float:
        asked_for: float | None = getattr(error_of(state), "retry_after", None)
        return asked_for or backoff(state.attempt_number, longest_delay, first_delay)

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(on),
        stop=tenacity.stop_never if attempts is None else tenacity.stop_after_attempt(attempts),
        wait=delay,
        after=report,
        sleep=sleep,
        reraise=True,
    )
    return await retrying(attempt)
