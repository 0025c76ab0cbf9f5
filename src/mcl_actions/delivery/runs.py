"""Work that must go one at a time is done in short runs, so that it does not take a turn for each item."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

_SECONDS = 0.05
"""How long a run goes on starting items. It bounds what a crash repeats, and how late a discard is heeded."""
_LONGEST = 500


class Runs:
    def __init__(self) -> None:
        self.length = 1
        """How many followers are worth reading: about twice as many as the last run had time for."""

    def begin(self, followers: Sequence[Item]) -> Iterator[Item]:
        """Call it as the first item starts. It gives the next one for as long as there is time."""
        return self._until(time.monotonic() + _SECONDS, followers) if followers else iter(())

    def _until(self, deadline: float, followers: Sequence[Item]) -> Iterator[Item]:
        for started, follower in enumerate(followers):
            if time.monotonic() >= deadline:
                self.length = min(_LONGEST, 2 * started + 1)
                return
            yield follower
        self.length = min(_LONGEST, max(self.length, 2 * len(followers)))
