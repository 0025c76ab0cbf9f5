"""Templates run on the worker's one loop, so one that is slow is stopped before it holds up the rest.

Processor time is what counts: a busy machine must not fail a sound template.
"""

import time
from collections import defaultdict
from contextvars import ContextVar

import jinja2

MOST_SECONDS = 1.0
"""For all of one template's renderings within one `SharedTime`."""

_MOST_SECONDS_ON_PROBATION = 0.1
_PROBATION_SECONDS = 60.0
_FREE_SECONDS = 0.0001
"""Of each rendering, so that a quick template may run for any number of columns."""

_Spent = defaultdict["TimeLimit", float]
_shared: ContextVar[_Spent | None] = ContextVar("spent", default=None)


class TooMuch(jinja2.TemplateRuntimeError):
    """A rendering went past one of its bounds."""


class SharedTime:
    """Within it, the times of a template's renderings add up, as they must where it runs for each change."""

    def __enter__(self) -> None:
        outer = _shared.get()
        self._token = _shared.set(defaultdict(float) if outer is None else outer)

    def __exit__(self, *_: object) -> None:
        _shared.reset(self._token)


class TimeLimit:
    """One template's."""

    def __init__(self) -> None:
        self._tight_until = 0.0

    def start(self) -> "Stopwatch":
        is_tight = time.monotonic() < self._tight_until
        return Stopwatch(self, _MOST_SECONDS_ON_PROBATION if is_tight else MOST_SECONDS)

    def tighten(self) -> None:
        """Wide tables come by the hundred, and each would otherwise take the whole time to fail."""
        if time.monotonic() >= self._tight_until:
            self._tight_until = time.monotonic() + _PROBATION_SECONDS


class Stopwatch:
    """Times one rendering."""

    def __init__(self, limit: TimeLimit, most_seconds: float) -> None:
        shared = _shared.get()
        self._spent: _Spent = defaultdict(float) if shared is None else shared
        self._limit = limit
        self._most_seconds = most_seconds
        self._started_at = time.thread_time()
        self._seconds_left = most_seconds - self._spent[limit]
        # The wall clock is far cheaper to read, and processor time never runs ahead of it.
        self._safe_until = time.monotonic() + self._seconds_left

    def check(self) -> None:
        if time.monotonic() > self._safe_until:
            self._safe_until = time.monotonic() + self._seconds_left - self._seconds_used()

    def stop(self) -> None:
        self._spent[self._limit] += self._seconds_used()

    def _seconds_used(self) -> float:
        """Raises TooMuch if they are more than were left."""
        used = max(0.0, time.thread_time() - self._started_at - _FREE_SECONDS)
        if used > self._seconds_left:
            raise TooMuch(
                f"it takes more than {self._most_seconds:g} s; look for a loop within a loop, "
                "or a filter over a whole list that runs again for each item or change"
            )
        return used
